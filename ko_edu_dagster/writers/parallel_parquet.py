"""Write a Parquet file with its row groups encoded in parallel: one thread compresses only 230 MB of text a second.

pyarrow encodes each row group as a file of its own, in memory. Their pages are concatenated, and their footers are
merged once the file offsets in them are shifted. The result is what `pq.ParquetWriter` would have written.
"""

import io
import struct
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from ko_edu_dagster.utils.parallel import get_cpu_count, wait_for_result

_MAGIC = b"PAR1"
_TRAILER = struct.Struct("<I4s")
_MAX_THREAD_COUNT = 8  # Each holds a row group in memory.

# Paths of field ids in parquet.thrift, from FileMetaData (4: row_groups) through RowGroup (1: columns) and ColumnChunk.
_OFFSET_FIELDS = {
    (4, 5): "RowGroup.file_offset",
    (4, 1, 2): "ColumnChunk.file_offset",
    (4, 1, 3, 9): "ColumnMetaData.data_page_offset",
    (4, 1, 3, 11): "ColumnMetaData.dictionary_page_offset",
}
_ORDINAL_FIELD = (4, 7)
# Type codes of Thrift's compact protocol.
_BOOLEANS, _INTEGERS, _BINARY, _LIST, _STRUCT = (1, 2), (4, 5, 6), 8, 9, 12
_FIXED_SIZES = {1: 1, 2: 1, 3: 1, 7: 8}  # A Boolean in a list, a byte and a double.


class ParallelParquetWriter:
    """A replacement for `pq.ParquetWriter` that takes one row group at a time.

    Args:
        path: The file to create.
        schema: The schema of every row group.
        options: Passed to `pq.ParquetWriter`. Page indexes, Bloom filters and encryption are not supported.
    """

    def __init__(self, path: Path, schema: pa.Schema, **options: Any) -> None:
        self.schema, self._options = schema, options
        # Also raises now if Parquet cannot store `schema`.
        self._metadata = pq.read_metadata(pa.BufferReader(self._encode_file(None)))
        self._thread_count = min(get_cpu_count(), _MAX_THREAD_COUNT)
        self._executor = ThreadPoolExecutor(self._thread_count)
        self._pending: deque[Future[pa.Buffer]] = deque()
        self._file = path.open("wb")
        self._file.write(_MAGIC)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Release the file and the threads. The file is valid only if `close` was called."""
        self._executor.shutdown(cancel_futures=True)
        self._file.close()

    def write_row_group(self, table: pa.Table) -> None:
        """Append the non-empty `table`. An encoding error may be raised by a later call."""
        self._pending.append(self._executor.submit(self._encode_file, table))
        while self._pending and (len(self._pending) > self._thread_count or self._pending[0].done()):
            self._append_encoded_file(wait_for_result(self._pending.popleft()))

    def close(self) -> None:
        """Write the pending row groups and the footer."""
        with self:
            while self._pending:
                self._append_encoded_file(wait_for_result(self._pending.popleft()))
            sink = pa.BufferOutputStream()
            self._metadata.write_metadata_file(sink)
            self._file.write(sink.getvalue()[len(_MAGIC) :])

    def _encode_file(self, table: pa.Table | None) -> pa.Buffer:
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(sink, self.schema, **self._options) as writer:
            if table is not None:
                writer.write_table(table, row_group_size=len(table))
        return sink.getvalue()

    def _append_encoded_file(self, encoded: pa.Buffer) -> None:
        footer_size, _ = _TRAILER.unpack(encoded[-_TRAILER.size :])
        footer_start = len(encoded) - _TRAILER.size - footer_size
        shifter = _FooterShifter(encoded[footer_start:], self._file.tell() - len(_MAGIC), self._metadata.num_row_groups)
        shifter.copy_struct(())
        footer = _MAGIC + shifter.output + _TRAILER.pack(len(shifter.output), _MAGIC)
        self._metadata.append_row_groups(pq.read_metadata(pa.BufferReader(footer)))
        self._file.write(encoded[len(_MAGIC) : footer_start])


class _FooterShifter:
    """Copies a Thrift-encoded `footer`, adding `byte_count` to its offsets and `row_group_count` to its ordinals."""

    def __init__(self, footer: pa.Buffer, byte_count: int, row_group_count: int) -> None:
        self._input, self.output = io.BytesIO(footer), bytearray()
        self._byte_count, self._row_group_count = byte_count, row_group_count

    def copy_struct(self, path: tuple[int, ...]) -> None:
        field_id = 0
        while header := self._copy_bytes(1)[0]:
            field_id = field_id + (header >> 4) if header >> 4 else self._copy_varint() >> 1
            if header & 15 not in _BOOLEANS:
                self._copy_value(header & 15, (*path, field_id))

    def _copy_value(self, type_code: int, path: tuple[int, ...]) -> None:
        if type_code in _INTEGERS:
            self._copy_varint(path)
        elif type_code == _BINARY:
            self._copy_bytes(self._copy_varint())
        elif type_code == _LIST:
            header = self._copy_bytes(1)[0]
            for _ in range(self._copy_varint() if header >> 4 == 15 else header >> 4):
                self._copy_value(header & 15, path)
        elif type_code == _STRUCT:
            self.copy_struct(path)
        else:
            self._copy_bytes(_FIXED_SIZES[type_code])

    def _copy_bytes(self, count: int) -> bytes:
        self.output += (data := self._input.read(count))
        return data

    def _copy_varint(self, path: tuple[int, ...] = ()) -> int:
        """Return the varint as stored. A signed integer is zigzag-encoded, which doubles a non-negative one."""
        value = shift = 0
        while (byte := self._input.read(1)[0]) & 128:
            value, shift = value | (byte & 127) << shift, shift + 7
        remaining = value = value | byte << shift
        if path in _OFFSET_FIELDS and value:  # 0 means unset.
            remaining += 2 * self._byte_count
        elif path == _ORDINAL_FIELD:
            remaining += 2 * self._row_group_count
        while remaining > 127:
            self.output.append(remaining & 127 | 128)
            remaining >>= 7
        self.output.append(remaining)
        return value
