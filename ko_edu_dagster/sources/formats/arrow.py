"""Arrow IPC streams, as `save_to_disk` writes, and IPC files. A span holds the record batches that start in it."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO

import numpy as np
import pyarrow as pa

from ko_edu_dagster.sources.columns import Columns
from ko_edu_dagster.sources.formats.table import make_row_blocks
from ko_edu_dagster.sources.source import InputFile
from ko_edu_dagster.sources.types import Span, SpanRows, format_position, split_into_byte_spans

_SPAN_BYTES = 4 << 20
_SCAN_BYTES = 1 << 20
_BINARY_TYPES = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}


class _BoundedReader(io.BufferedReader):
    """pyarrow requests as many bytes as a corrupt header says, and Python allocates them before it reads any."""

    def __init__(self, file: InputFile) -> None:
        super().__init__(file.open(), 16 << 10)  # type: ignore[arg-type]
        self._size = file.size

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > _SCAN_BYTES and size > self._size - self.tell():
            raise EOFError("a message runs past the end of the file")
        return super().read(size)


def list_spans(file: InputFile, columns: Columns) -> list[Span]:
    # The search for a span's first record batch fetches about half as much again.
    return [replace(span, size=span.size * 3 // 2) for span in split_into_byte_spans(file.size, _SPAN_BYTES)]


def read_spans(file: InputFile, spans: Sequence[Span], columns: Columns) -> SpanRows:
    with _BoundedReader(file) as stream:
        has_footer = stream.read(6) == b"ARROW1"
        stream.seek(0)
        reader = pa.ipc.open_file(stream) if has_footer else pa.ipc.open_stream(stream)
        yield 0, next(make_row_blocks(file.name, pa.Table.from_batches([], reader.schema), 0, columns))
        name: str | None = file.name
        row_count = previous_stop = 0
        for span_index, span in enumerate(spans):
            if span.start != previous_stop:
                name, row_count = None, 0
            batches = _read_file_batches(reader, span, file.size) if has_footer else _read_stream(reader, stream, span)
            for offset, batch in batches:
                _validate_offsets(batch)
                name = name or (f"{file.name}@batch{offset}" if has_footer else format_position(file.name, offset))
                yield from ((span_index, block) for block in make_row_blocks(name, batch, row_count, columns))
                row_count += len(batch)
            previous_stop = span.stop


def _validate_offsets(batch: pa.RecordBatch) -> None:
    """pyarrow trusts a file's offsets, and crashes on corrupt ones. Invalid UTF-8 is rejected later, row by row."""
    batch.validate()
    for values in batch.columns:
        (values.view(_BINARY_TYPES[values.type]) if values.type in list(_BINARY_TYPES) else values).validate(full=True)


def _read_file_batches(
    reader: pa.ipc.RecordBatchFileReader, span: Span, size: int
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield batches with their indices. pyarrow hides the footer's offsets, so batches count as evenly spaced."""
    batch_count = reader.num_record_batches
    for index in range(-(-span.start * batch_count // size), min(-(-span.stop * batch_count // size), batch_count)):
        yield index, reader.get_batch(index)


def _read_stream(
    reader: pa.ipc.RecordBatchStreamReader, stream: IO[bytes], span: Span
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield batches with their byte offsets."""
    # Dictionaries may change along a stream, so no message of a stream that has them is skipped.
    if stream.tell() < span.start and "dictionary<" not in str(reader.schema.types):
        previous_offset, offset = stream.tell(), _find_next_batch(stream, span)
        stream.seek(previous_offset if offset is None else offset)
        if offset is None:
            return
    while (offset := stream.tell()) < span.stop and (batch := next(iter(reader), None)) is not None:
        if offset >= span.start:
            yield offset, batch


def _find_next_batch(stream: IO[bytes], span: Span) -> int | None:
    """A stream has no index: scan for the continuation marker, which UTF-8 cannot hold, and let pyarrow confirm it."""
    for start in range(span.start, span.stop, _SCAN_BYTES):
        stream.seek(start)
        if not (block := stream.read(min(_SCAN_BYTES, span.stop - start))):
            break
        markers, lengths = np.frombuffer(block, "<u4", len(block) // 8 * 2).reshape(-1, 2).T
        is_candidate = (markers == 0xFFFFFFFF) & (lengths % 8 == 0) & (lengths > 0) & (lengths < _SCAN_BYTES)
        for offset in (start + 8 * np.flatnonzero(is_candidate)).tolist():
            if _is_record_batch(stream, offset):
                return int(offset)
    return None


def _is_record_batch(stream: IO[bytes], offset: int) -> bool:
    stream.seek(offset)
    try:
        return bool(pa.ipc.read_message(stream).type == "record batch")
    except (pa.ArrowInvalid, OSError) as error:
        # A valid header with too short a body means that the file is truncated.
        if "message body" in str(error) or getattr(error, "errno", None):
            raise
        return False
