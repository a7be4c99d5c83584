"""Parquet, streamed in batches of a few MB regardless of the row group size. Spans count rows."""

import io
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ko_edu_dagster.sources.arrow_fields import split_by_decoded_size
from ko_edu_dagster.sources.columns import Columns
from ko_edu_dagster.sources.source import InputFile
from ko_edu_dagster.sources.types import BATCH_BYTES, BATCH_ROWS, WHOLE_FILE, RowBlock, Span, SpanRows
from ko_edu_dagster.utils.parallel import get_cpu_count, map_ordered

_STEP_BYTES = 4 << 20
_BUFFER_BYTES = 256 << 10
_MAX_DECODED_ROWS = 1024
_MAX_READ_AHEAD_GROUPS = 6
_READ_AHEAD_BYTES = 32 << 20
"""How much of a row group a worker thread decodes. The consumer decodes the rest."""


class _RowGroup(NamedTuple):
    group_index: int
    start: int
    stop: int
    size: int


def list_spans(file: InputFile, columns: Columns) -> list[Span]:
    spans = []
    with file.open() as stream:
        for group in _list_row_groups(pq.ParquetFile(stream), file.size):
            row_count = group.stop - group.start
            step_count = min(max(group.size // _STEP_BYTES, 1), row_count)
            bounds = [group.start + row_count * step // step_count for step in range(step_count + 1)]
            size = group.size // step_count
            spans += [Span(bounds[step], bounds[step + 1], size, step, step_count) for step in range(step_count)]
    return spans


def read_spans(file: InputFile, spans: Sequence[Span], columns: Columns) -> SpanRows:
    starts, stops = [span.start for span in spans], [span.stop for span in spans]
    with file.open() as stream:
        # With a buffer, pyarrow streams pages instead of loading whole column chunks.
        buffer_size = BATCH_BYTES if spans[0].stop == WHOLE_FILE.stop else _BUFFER_BYTES
        parquet = _open_parquet(stream, buffer_size)
        schema = parquet.schema_arrow
        selected = columns.select_columns(schema.names)
        indices = sorted(set(selected.values()))
        names = {schema.names[index] for index in indices}
        leaves = [leaf for leaf, path in enumerate(parquet.reader.column_paths) if path[0] in names]

        def make_block(table: pa.Table, start: int) -> RowBlock:
            table = pa.Table.from_arrays([table.column(indices.index(x)) for x in selected.values()], list(selected))
            return RowBlock(file.name, table, np.arange(start + 1, start + 1 + len(table)), schema.names)

        yield 0, make_block(pa.table({str(index): pa.nulls(0, schema.types[index]) for index in indices}), 0)
        groups = list(_list_row_groups(parquet, file.size))
        is_local = isinstance(getattr(stream, "raw", None), io.FileIO) and stream.name == file.name
        read_ahead = _decode_in_parallel(file, parquet.metadata, groups[1:], leaves)
        for group in groups:
            start, last_span = group.start, spans[max(bisect_left(starts, group.stop) - 1, 0)]
            # Threads start with the second row group, so a caller that inspects the first rows pays for no others.
            if start and is_local and spans[0].stop == WHOLE_FILE.stop:
                tables = next(read_ahead)
            else:
                tables = _decode_row_group(parquet, group, leaves, last_span.stop - start)
            while (index := bisect_right(stops, start)) < len(spans) and max(spans[index].start, start) < group.stop:
                if (table := next(tables, None)) is None:
                    raise EOFError("a row group holds fewer rows than the footer says")
                stop = start + len(table)
                while index < len(spans) and spans[index].start < stop:
                    first, last = max(spans[index].start, start), min(spans[index].stop, stop)
                    yield index, make_block(table.slice(first - start, last - first), first)
                    index += 1
                start = stop


def _open_parquet(stream: IO[bytes], buffer_size: int, metadata: pq.FileMetaData | None = None) -> pq.ParquetFile:
    return pq.ParquetFile(
        stream, metadata=metadata, buffer_size=buffer_size, pre_buffer=False, page_checksum_verification=True
    )


def _decode_in_parallel(
    file: InputFile, metadata: pq.FileMetaData, groups: list[_RowGroup], leaves: list[int]
) -> Iterator[Iterator[pa.Table]]:
    """Yield the tables of each of `groups`, which worker threads decode ahead of the consumer."""

    def decode_group(group: _RowGroup) -> Iterator[pa.Table]:
        with file.open() as stream:
            parquet = _open_parquet(stream, _BUFFER_BYTES, metadata)
            yield from _decode_row_group(parquet, group, leaves, group.stop - group.start)

    def prefetch_group(group: _RowGroup) -> Iterator[pa.Table]:
        tables, prefetched, size = decode_group(group), [], 0
        while size < _READ_AHEAD_BYTES and (table := next(tables, None)) is not None:
            prefetched.append(table)
            size += table.get_total_buffer_size()
        return chain(prefetched, tables)

    return map_ordered(prefetch_group, groups, ahead=min(get_cpu_count(), _MAX_READ_AHEAD_GROUPS))


def _decode_row_group(
    parquet: pq.ParquetFile, group: _RowGroup, leaves: list[int], max_rows: int
) -> Iterator[pa.Table]:
    """Yield tables of about `BATCH_BYTES`, up to `max_rows` rows in all: a surplus row can fetch another page.

    The footer has only encoded sizes, and dictionary or delta encoding stores a repeated string once. So rows are
    decoded a few at a time, and each step is sized from the decoded size of the previous one.
    """
    batches: list[pa.RecordBatch] = []
    size = row_count = 0
    for batch in parquet.reader.iter_batches(1, [group.group_index], leaves, use_threads=False):
        batch_size = batch.get_total_buffer_size()
        next_row_count = min(BATCH_BYTES * len(batch) // (batch_size + 1), 16 * len(batch), _MAX_DECODED_ROWS)
        batches.append(batch)
        if (max_rows := max_rows - len(batch)) <= 0:
            break
        parquet.reader.set_batch_size(min(max(next_row_count, 1), max_rows))
        size, row_count = size + batch_size, row_count + len(batch)
        if size >= BATCH_BYTES // 4 or row_count >= BATCH_ROWS:
            yield from _split_batches(batches)
            batches, size, row_count = [], 0, 0
    yield from _split_batches(batches)


def _split_batches(batches: list[pa.RecordBatch]) -> Iterator[pa.Table]:
    if batches:
        yield from (table for _, table in split_by_decoded_size(pa.Table.from_batches(batches)))


def _list_row_groups(parquet: pq.ParquetFile, file_size: int) -> Iterator[_RowGroup]:
    """Sizes are estimated, because pyarrow aborts the process when asked about a column whose metadata is corrupt."""
    groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
    weights = [max(group.total_byte_size, group.num_rows, 1) for group in groups]
    start, total_weight = 0, sum(weights)
    for index, (group, weight) in enumerate(zip(groups, weights, strict=True)):
        if group.num_rows > 0:
            yield _RowGroup(index, start, start + group.num_rows, file_size * weight // total_weight)
            start += group.num_rows
