"""JSON Lines. A span holds the lines that start in it. Files that hold other JSON go to `json_records`."""

import codecs
import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from ko_edu_dagster.sources.columns import Columns, normalize_column_name
from ko_edu_dagster.sources.formats.json_records import read_json_records
from ko_edu_dagster.sources.formats.json_stream import DECODER
from ko_edu_dagster.sources.formats.registry import get_compression
from ko_edu_dagster.sources.source import InputFile
from ko_edu_dagster.sources.streams import Head, open_bytes, open_text, read_head
from ko_edu_dagster.sources.types import (
    BATCH_BYTES,
    INVALID_ENCODING,
    MAX_DOCUMENT_BYTES,
    TOO_DEEP,
    TOO_LARGE,
    WHOLE_FILE,
    Record,
    RowBlock,
    Span,
    SpanRows,
    format_position,
    split_into_byte_spans,
)
from ko_edu_dagster.writers.schemas import is_parquet_compatible

_SPAN_BYTES = 512 << 10
_BLOCK_BYTES = BATCH_BYTES // 2
# An array, or an object that spans lines.
_MULTILINE_START = re.compile(r'\s*(\[\s*[{\]"]|\{[ \t]*[\r\n])')
_LINE_BOUNDARY = re.compile(r"}[ \t]*[\r\n]\s*{")


def list_spans(file: InputFile, columns: Columns) -> list[Span] | None:
    if file.size <= BATCH_BYTES or get_compression(file.name):
        return None
    head = read_head(file)
    return split_into_byte_spans(file.size, _SPAN_BYTES) if _has_lines(file, head) and _is_utf8_lines(head) else None


def read_spans(file: InputFile, spans: Sequence[Span], columns: Columns) -> SpanRows:
    head = read_head(file)
    if not _has_lines(file, head):
        yield from zip(repeat(0), read_json_records(file, head, columns))
        return
    # Records of small files share a batch, which is cheaper than a table for each.
    use_arrow = not head.is_whole_file or bool(columns.keep)
    if _is_utf8_lines(head):
        with open_bytes(file) as raw:
            # One request fetches a span and the end of its last line.
            stream = io.BufferedReader(raw, _SPAN_BYTES * 17 // 16 if spans[0].size else 8192)  # type: ignore[type-var]
            yield from _parse_blocks(file.name, _read_span_blocks(stream, spans), columns, use_arrow)
        return
    with open_text(file, head) as text:
        blocks = read_line_blocks(
            lambda size: text.read(size // 2).encode(errors="surrogatepass"),
            lambda size: text.readline(size).encode(errors="surrogatepass"),
        )
        yield from _parse_blocks(file.name, ((0, 0, block) for block in blocks), columns, use_arrow)


def _has_lines(file: InputFile, head: Head) -> bool:
    # A `.json` file of lines whose first exceeds the head reads just as well as a sequence of values.
    is_declared_lines = file.format.name != "json"
    return not _MULTILINE_START.match(head.text) and (is_declared_lines or bool(_LINE_BOUNDARY.search(head.text)))


def _is_utf8_lines(head: Head) -> bool:
    return head.encoding.startswith("utf_8") and ("\n" in head.text or "\r" not in head.text)


def _read_span_blocks(stream: IO[bytes], spans: Sequence[Span]) -> Iterator[tuple[int, int, bytes | None]]:
    """Yield each block with the index of its span, and the offset from which its lines are numbered."""
    origin = previous_stop = 0
    for span_index, span in enumerate(spans):
        start = stream.seek(span.start - 1) if span.start else 0
        while span.start and start < span.stop and (line := stream.readline(span.stop - start)):
            start += len(line)
            if line.endswith(b"\n"):
                break
        origin = origin if span.start == previous_stop else start
        for block in read_line_blocks(stream.read, stream.readline, span.stop - start):
            yield span_index, origin, block
        previous_stop = span.stop if origin < span.stop else previous_stop


def read_line_blocks(
    read: Callable[[int], bytes], readline: Callable[[int], bytes], length: int = WHOLE_FILE.stop
) -> Iterator[bytes | None]:
    """Yield the whole lines that start in the next `length` bytes, in blocks; None for a line over the size limit."""
    while length > 0 and (block := read(min(length, _BLOCK_BYTES))):
        last_line_start = block.rfind(b"\n") + 1
        tail = b"" if last_line_start == len(block) else readline(MAX_DOCUMENT_BYTES)
        length -= len(block) + len(tail)
        if len(block) - last_line_start + len(tail) <= MAX_DOCUMENT_BYTES:
            yield b"".join([block, tail, b"" if (tail or block).endswith(b"\n") else b"\n"])
            continue
        while tail and not tail.endswith(b"\n"):
            length -= len(tail := readline(_BLOCK_BYTES))
        yield from [block[:last_line_start], None] if last_line_start else [None]


def _parse_blocks(
    name: str, blocks: Iterator[tuple[int, int, bytes | None]], columns: Columns, use_arrow: bool
) -> SpanRows:
    current_origin, line_number = 0, 1
    for span_index, origin, block in blocks:
        if origin != current_origin:
            current_origin, line_number = origin, 1
        file_name = format_position(name, origin)
        if block is None:
            yield span_index, Record(file_name, line_number, None, error=TOO_LARGE)
            line_number += 1
        elif use_arrow and (rows := _parse_block_with_arrow(file_name, block, line_number, columns)):
            yield span_index, rows
            line_number += len(rows.row_numbers)
        else:
            for line in block.split(b"\n")[:-1]:
                if line.strip(b" \t\r\x1a" + codecs.BOM_UTF8):
                    yield span_index, parse_line(file_name, line_number, line)
                line_number += 1


def parse_line(file_name: str, line_number: int, line: bytes) -> Record:
    """Return the record that the UTF-8 `line` holds, or one with the reason why it is rejected."""
    try:
        return Record(file_name, line_number, DECODER.decode(line.decode().removeprefix("\ufeff")), len(line))
    except UnicodeDecodeError:
        reason = INVALID_ENCODING
    except RecursionError:
        reason = TOO_DEEP
    except ValueError as error:
        reason = f"not valid JSON: {getattr(error, 'msg', 'too large a value').removesuffix(' at')}"
    return Record(file_name, line_number, None, error=reason)


def _parse_block_with_arrow(file_name: str, block: bytes, line_number: int, columns: Columns) -> RowBlock | None:
    """Parse `block` with Arrow; return None unless the result is that of `parse_line`.

    Arrow fails a whole block on one invalid line, and orjson alone is too slow to replace both parsers.
    """
    block = block.removeprefix(codecs.BOM_UTF8)
    data = np.frombuffer(block, np.uint8)
    line_ends = np.flatnonzero(data == ord("\n"))
    if columns.keep == "all_json" or data[0] != ord("{") or (data[line_ends[:-1] + 1] != ord("{")).any():
        return None
    first_record = parse_line(file_name, line_number, block[: line_ends[0]]).value
    if not first_record or any("." in path for path in columns.paths if path not in columns.url):
        return None
    try:
        # Without a schema, Arrow converts strings that look like dates to timestamps.
        schema = pa.schema([(key, pa.large_string()) for key, value in first_record.items() if isinstance(value, str)])
        read_options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
        table = pyarrow.json.read_json(pa.BufferReader(block), read_options, pyarrow.json.ParseOptions(schema))
        names = list(dict.fromkeys([*first_record, *table.column_names]))
        if len(table) != len(line_ends) or len(set(map(normalize_column_name, names))) < len(names):
            return None
        if not all(map(is_parquet_compatible, table.schema.types)):
            return None
        selected = columns.select_columns(names)
        table = pa.Table.from_arrays([table[names[index]] for index in selected.values()], list(selected))
        # The text is validated later, row by row.
        table.drop_columns([name for name in columns.text if name in selected]).validate(full=True)
    except (pa.ArrowException, UnicodeError):
        return None
    if not all(_is_exact(table[x], x in columns.text) for x in selected if columns.keeps_all or x in columns.paths):
        return None
    return RowBlock(file_name, table, np.arange(line_number, line_number + len(table)), names)


def _is_exact(values: pa.ChunkedArray, is_text: bool) -> bool:
    if is_text:
        return values.type in (pa.large_string(), pa.string(), pa.null())
    if pa.types.is_floating(values.type):
        return not (pc.max(pc.abs(values)).as_py() or 0) >= 2**53
    return "timestamp[" not in str(values.type)
