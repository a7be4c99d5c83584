"""Arrow IPC files whose record batches, all but the last, have one length: any row is found without an index."""

import mmap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from ko_edu_dagster.utils.arrow_buffers import combine_chunks, from_numpy

BLOCK_ROW_COUNT = 1 << 16

_MAX_PREFETCH_GAP_BYTES = 32 << 10
"""Rows that are this close are requested in one read, which costs less than two."""


def split_into_blocks(tables: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
    """Yield the rows of `tables`, which share a schema, in batches of `BLOCK_ROW_COUNT` and one shorter last batch."""
    pending: list[pa.Table] = []
    pending_row_count = 0
    for table in tables:
        while len(table):
            pending.append(table[: BLOCK_ROW_COUNT - pending_row_count])
            pending_row_count += len(pending[-1])
            table = table[len(pending[-1]) :]
            if pending_row_count == BLOCK_ROW_COUNT:
                block, pending, pending_row_count = _combine_tables(pending), [], 0
                yield block
    if pending:
        yield _combine_tables(pending)


def _combine_tables(tables: Sequence[pa.Table]) -> pa.RecordBatch:
    table = pa.concat_tables(tables)
    return pa.RecordBatch.from_arrays(list(map(combine_chunks, table.columns)), schema=table.schema)


def write_blocks(path: Path, schema: pa.Schema, blocks: Iterable[pa.RecordBatch]) -> int:
    """Write `blocks` to `path`, without syncing it, and return the row count."""
    row_count = 0
    with path.open("wb") as file, pa.ipc.new_file(file, schema) as writer:
        for block in blocks:
            writer.write_batch(block)
            row_count += len(block)
    return row_count


def map_file(path: Path) -> mmap.mmap:
    """Memory-map the non-empty file `path`. Pages that are read stay resident until the last view is released."""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


@contextmanager
def open_block_file(path: Path) -> Iterator[pa.ipc.RecordBatchFileReader]:
    """Yield a reader whose batches are views of `map_file(path)`."""
    with pa.BufferReader(pa.py_buffer(map_file(path))) as file:
        yield pa.ipc.open_file(file)


def read_blocks(path: Path) -> Iterator[pa.RecordBatch]:
    """Yield each block of `path` from a mapping of its own, so that memory does not grow with the file."""
    with open_block_file(path) as reader:
        block_count = reader.num_record_batches
    for block_index in range(block_count):
        with open_block_file(path) as reader:
            yield reader.get_batch(block_index)


def read_rows(path: Path, rows: np.ndarray, columns: Sequence[str]) -> pa.Table:
    """Return a copy of `columns` at the zero-based, ascending `rows`, of which there is at least one."""
    mapping = map_file(path)
    # With read-ahead, a few thousand scattered rows would load the whole file.
    mapping.madvise(mmap.MADV_RANDOM)
    reader = pa.ipc.open_file(pa.py_buffer(mapping))
    first_block, batches = reader.get_batch(0), []
    while len(rows):
        block_index = int(rows[0]) // len(first_block)
        block, start = reader.get_batch(block_index) if block_index else first_block, block_index * len(first_block)
        row_count = int(np.searchsorted(rows, start + len(first_block)))
        block, block_rows, rows = block.select(columns), rows[:row_count] - start, rows[row_count:]
        for column in block.columns:
            _prefetch_rows(mapping, column, block_rows)
        batches.append(block.take(from_numpy(block_rows)))
        mapping.madvise(mmap.MADV_DONTNEED)
    return pa.Table.from_batches(batches)


def _prefetch_rows(mapping: mmap.mmap, column: pa.Array, rows: np.ndarray) -> None:
    """Request the pages of `rows` together. A page fault for each would wait for the disk one read at a time."""

    def prefetch_ranges(buffer: pa.Buffer, starts: np.ndarray, stops: np.ndarray) -> None:
        buffer_offset = buffer.address - pa.py_buffer(mapping).address
        starts, stops = (starts + buffer_offset) // mmap.PAGESIZE * mmap.PAGESIZE, stops + buffer_offset
        has_gap = starts[1:] > stops[:-1] + _MAX_PREFETCH_GAP_BYTES
        starts, stops = starts[np.append(True, has_gap)], stops[np.append(has_gap, True)]
        for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
            mapping.madvise(mmap.MADV_WILLNEED, start, stop - start)

    _, values, *string_data = column.buffers()
    if not string_data:
        prefetch_ranges(values, rows * column.type.byte_width, (rows + 1) * column.type.byte_width)
    elif column.type == pa.large_string() and string_data[0].size:
        offsets = np.frombuffer(values, np.int64)
        prefetch_ranges(values, rows * offsets.itemsize, (rows + 2) * offsets.itemsize)
        prefetch_ranges(string_data[0], offsets[rows], offsets[rows + 1])


class BlockFiles:
    """A sequence of block files whose rows are numbered consecutively, from 0."""

    def __init__(self) -> None:
        self._paths: list[Path] = []
        self._starts = [0]

    @property
    def row_count(self) -> int:
        return self._starts[-1]

    def append_file(self, path: Path, row_count: int) -> None:
        self._paths.append(path)
        self._starts.append(self.row_count + row_count)

    def locate_rows(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the file index, and the row in that file, of each of the global row `indices`."""
        starts = np.array(self._starts)
        file_indices = np.searchsorted(starts, indices, side="right") - 1
        return file_indices, indices - starts[file_indices]

    def read_rows(self, indices: np.ndarray, columns: Sequence[str]) -> pa.Table:
        """Return `columns` at the global row `indices`, of which there is at least one, in any order."""
        unique_indices, inverse = np.unique(indices, return_inverse=True)
        file_indices, rows = self.locate_rows(unique_indices)
        used_files, starts = np.unique(file_indices, return_index=True)
        table = pa.concat_tables(
            read_rows(self._paths[file_index], file_rows, columns)
            for file_index, file_rows in zip(used_files.tolist(), np.split(rows, starts[1:]), strict=True)
        )
        return table if np.array_equal(indices, unique_indices) else table.take(from_numpy(inverse))
