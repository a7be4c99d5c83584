"""The Parquet output format."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ko_edu_dagster.utils.atomic_write import make_temporary_path
from ko_edu_dagster.writers.parallel_parquet import ParallelParquetWriter
from ko_edu_dagster.writers.schemas import conform_table, unify_schemas

_ROW_GROUP_BYTES = 16 << 20


@contextmanager
def open_parquet_writer(path: Path, empty_schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    """Yield a function that appends a table to `path`. `empty_schema` is used if no table is appended."""
    with ExitStack() as cleanup:
        writer = _SegmentedWriter(path, cleanup)
        yield writer.write_table
        writer.merge_segments(empty_schema)


class _SegmentedWriter:
    """A Parquet file has one schema, so a table with a wider one starts a new segment file."""

    def __init__(self, path: Path, cleanup: ExitStack) -> None:
        self._path, self._cleanup = path, cleanup
        self._segments: list[tuple[Path, ParallelParquetWriter]] = []
        self._buffered_tables: list[pa.Table] = []
        self._buffered_bytes = 0

    def write_table(self, table: pa.Table) -> None:
        schemas = [writer.schema for _, writer in self._segments[-1:]]
        if not schemas or not schemas[0].equals(table.schema):
            table = conform_table(table, unify_schemas([*schemas, table.schema]))
        if not schemas or not schemas[0].equals(table.schema):
            self._start_segment(table.schema)
        self._buffered_tables.append(table)
        self._buffered_bytes += table.nbytes
        if self._buffered_bytes >= _ROW_GROUP_BYTES:
            self._flush_buffer()

    def merge_segments(self, empty_schema: pa.Schema) -> None:
        if not self._segments:
            self._start_segment(empty_schema)
        # An earlier segment can hold values that widen the schema once more.
        while len(self._segments) > 1:
            segment_paths = [path for path, _ in self._segments]
            self._start_segment(self._segments[-1][1].schema)
            del self._segments[:-1]
            for segment_path in segment_paths:
                with pq.ParquetFile(segment_path) as file:
                    for group_index in range(file.num_row_groups):
                        self.write_table(file.read_row_group(group_index))
        self._close_segment()
        self._segments[-1][0].replace(self._path)

    def _start_segment(self, schema: pa.Schema) -> None:
        if self._segments:
            self._close_segment()
        path = make_temporary_path(self._path)
        self._cleanup.callback(path.unlink, missing_ok=True)
        # Dictionaries and statistics cost time on long text and save nothing.
        names = [name for name in schema.names if name != "text"]
        writer = ParallelParquetWriter(path, schema, compression="zstd", use_dictionary=names, write_statistics=names)
        self._segments.append((path, self._cleanup.enter_context(writer)))

    def _flush_buffer(self) -> None:
        if any(len(table) for table in self._buffered_tables):
            table = pa.concat_tables(self._buffered_tables)
            group_count = max(1, self._buffered_bytes // _ROW_GROUP_BYTES)
            group_size = -(-len(table) // group_count)
            for start in range(0, len(table), group_size):
                self._segments[-1][1].write_row_group(table[start : start + group_size])
        self._buffered_tables, self._buffered_bytes = [], 0

    def _close_segment(self) -> None:
        self._flush_buffer()
        self._segments[-1][1].close()
