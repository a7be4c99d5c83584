"""`take`: a seeded sample, spread over the whole source, that fetches little more than it keeps.

The seed puts a source's spans in an order of which every prefix is evenly spread. The documents of the first spans
form one pool, so that a small sample is spread too; later spans are taken whole, one by one. The order does not
depend on `take`, so a larger sample contains a smaller one.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import xxhash
from numpy.typing import NDArray

from ko_edu_dagster.sources.columns import Columns
from ko_edu_dagster.sources.file_reader import inspect_file_head, list_spans
from ko_edu_dagster.sources.source import InputFile, Source
from ko_edu_dagster.sources.span_selection import SpanSelection, count_span_documents
from ko_edu_dagster.sources.types import Span
from ko_edu_dagster.utils.atomic_write import write_json
from ko_edu_dagster.utils.hashing import hash_json
from ko_edu_dagster.utils.parallel import map_ordered
from ko_edu_dagster.utils.progress import Progress, log

T = TypeVar("T")
R = TypeVar("R")

_POOL_MAX_SPANS = 128
_POOL_MAX_BYTES = 128 << 20
_POOL_MIN_REMOTE_SPANS = 8
_POOL_MIN_LOCAL_SPANS = 16
_CONNECTION_COUNT = 8
# Part of the cache key of document counts.
_COUNTS_VERSION = 1


class _FileSpan(NamedTuple):
    file_index: int
    span: Span

    @property
    def position(self) -> tuple[int, int]:
        return self.file_index, self.span.start


_CountedSpan = tuple[_FileSpan, SpanSelection]


def compute_spread_order(total: int, count: int, seed: int) -> NDArray[np.int64]:
    """Return the first `count` of a seeded permutation of `range(total)` of which every prefix is evenly spread.

    This is the van der Corput sequence under an Owen scramble: each bit is flipped by a hash of the bits above it.
    """
    bit_count = (total - 1).bit_length()
    steps = np.arange(min(2 * count + 2 * bit_count + 2, 1 << bit_count), dtype=np.uint64)
    values = np.zeros_like(steps)
    for bit in range(bit_count):
        mixed = (values + np.uint64(xxhash.xxh3_64_intdigest(f"{seed} {bit}".encode()))) * np.uint64(0x9E3779B97F4A7C15)
        flips = ((mixed ^ (mixed >> 32)) * np.uint64(0xD6E8FEB86659FD93)) >> 63
        values = (values << 1) | (((steps >> bit) & 1) ^ flips)
    return values[values < total][:count].astype(np.int64)


def sample_spans(
    files: Sequence[InputFile], columns: Columns, source: Source, counts_directory: Path | None = None
) -> list[SpanSelection]:
    """Count the documents of as many spans as are needed, and select `source.take` of them, in source order.

    Args:
        files: The files of `source`.
        columns: The columns to read.
        source: Gives `take` and `seed`.
        counts_directory: Caches the counts, so that only the first of a source's parts computes them.
    """
    take, seed, worker_count = source.take or 0, source.seed, _CONNECTION_COUNT if source.is_remote else 1
    spans_by_file = _map_on_threads(lambda file: list_spans(file, columns), files, worker_count)
    file_spans = [_FileSpan(index, span) for index, spans in enumerate(spans_by_file) for span in spans]
    order = _order_spans(file_spans, seed, source.is_remote)
    pool_size = _compute_pool_size(order, source.is_remote)
    if source.is_remote and (pool_bytes := sum(span.size for _, span in order[:pool_size])) > 2 * _POOL_MAX_BYTES:
        log.info(
            f"{source.path} cannot be read in small ranges, so a spread sample fetches {pool_bytes / 1e6:,.0f} MB."
        )

    pool = [(files[index].name, files[index].size, span.start, span.stop) for index, span in order[:pool_size]]
    cache_key = hash_json([_COUNTS_VERSION, pool, columns.text, source.revision, take, seed])
    cache_path = counts_directory and counts_directory / f"{cache_key}.json"
    if cache_path and cache_path.exists():
        counts = zip(order, json.loads(cache_path.read_bytes()), strict=False)
        selections = [SpanSelection(files[index], span, count) for (index, span), count in counts]
    else:
        selections = _count_until_take(files, order, pool_size, take, columns, worker_count)
        if cache_path:
            write_json(cache_path, [selection.document_count for selection in selections])

    counted_spans = list(zip(order, selections, strict=False))
    sample = _draw_documents(sorted(counted_spans[:pool_size], key=lambda entry: entry[0].position), take, seed)
    remaining_count = take - sum(selection.document_count for selection in selections[:pool_size])
    for entry in counted_spans[pool_size:]:
        if remaining_count > 0:
            sample += _draw_documents([entry], remaining_count, seed)
            remaining_count -= entry[1].document_count
    return [selection for _, selection in sorted(sample, key=lambda entry: entry[0].position)]


def _map_on_threads(function: Callable[[T], R], items: Iterable[T], worker_count: int) -> Iterator[R]:
    if worker_count == 1:
        return map(function, items)
    return map_ordered(function, items, ThreadPoolExecutor(worker_count), 2 * worker_count)


def _order_spans(file_spans: Sequence[_FileSpan], seed: int, is_remote: bool) -> list[_FileSpan]:
    """Permute the row groups, and interleave the steps of large ones in proportion to their step counts."""
    group_starts = [index for index, (_, span) in enumerate(file_spans) if span.step == 0]
    is_small = sum(span.size for _, span in file_spans) <= 2 * _POOL_MAX_BYTES
    # Reading only a prefix of each row group trades spread for bytes, which pays only for many remote groups.
    if not is_remote or len(group_starts) < _POOL_MIN_REMOTE_SPANS or is_small:
        file_spans = [_merge_steps(file_spans[x : x + file_spans[x].span.step_count]) for x in group_starts]
    ranks = np.argsort(compute_spread_order(len(group_starts), len(group_starts), seed))
    group_indices = np.cumsum([span.step == 0 for _, span in file_spans]) - 1
    steps, step_counts = np.array([(span.step, span.step_count) for _, span in file_spans]).T
    sort_keys = (steps + (ranks[group_indices] + 0.5) / len(group_starts)) / step_counts
    return [file_spans[index] for index in np.argsort(sort_keys, kind="stable").tolist()]


def _merge_steps(steps: Sequence[_FileSpan]) -> _FileSpan:
    size = sum(span.size for _, span in steps)
    return _FileSpan(steps[0].file_index, Span(steps[0].span.start, steps[-1].span.stop, size))


def _compute_pool_size(order: Sequence[_FileSpan], is_remote: bool) -> int:
    cumulative_sizes = accumulate(span.size for _, span in order[:_POOL_MAX_SPANS])
    min_span_count = _POOL_MIN_REMOTE_SPANS if is_remote else _POOL_MIN_LOCAL_SPANS
    return max(sum(size <= _POOL_MAX_BYTES for size in cumulative_sizes), min(min_span_count, len(order)))


def _count_until_take(
    files: Sequence[InputFile],
    order: Sequence[_FileSpan],
    pool_size: int,
    take: int,
    columns: Columns,
    worker_count: int,
) -> list[SpanSelection]:
    """Count a prefix of `order` that includes the pool and holds at least `take` documents."""
    selections: list[SpanSelection] = []
    progress, span_count = Progress("Sampling", take), pool_size
    while span_count and progress.done < take:
        next_spans = order[len(selections) : len(selections) + span_count]
        selections += _count_spans(files, next_spans, columns, worker_count, progress)
        if not (document_count := progress.done):
            # Raises if the text column is misnamed, before the whole source is searched for it.
            inspect_file_head(selections[-1].file, columns, set())
        # Count 90% of what the rate so far suggests, because a surplus span is fetched for nothing.
        counted = len(selections)
        estimate = 9 * (take - document_count) * counted // (10 * document_count) if document_count else counted
        span_count = min(max(estimate, 1), 4 * counted, len(order) - counted)
    return selections


def _count_spans(
    files: Sequence[InputFile], file_spans: Sequence[_FileSpan], columns: Columns, worker_count: int, progress: Progress
) -> list[SpanSelection]:
    """Count `file_spans`, with one pass over consecutive steps of a row group."""
    sorted_spans = sorted(file_spans, key=lambda file_span: file_span.position)
    tasks: list[tuple[int, list[Span]]] = []
    for file_index, span in sorted_spans:
        is_same_file = bool(tasks) and tasks[-1][0] == file_index
        if is_same_file and (worker_count == 1 or (span.step and tasks[-1][1][-1].stop == span.start)):
            tasks[-1][1].append(span)
        else:
            tasks.append((file_index, [span]))
    selections: list[SpanSelection] = []
    for result in _map_on_threads(
        lambda task: count_span_documents(files[task[0]], task[1], columns), tasks, worker_count
    ):
        selections += result
        progress.advance(sum(selection.document_count for selection in result))
    selections_by_span = dict(zip(sorted_spans, selections, strict=True))
    return [selections_by_span[file_span] for file_span in file_spans]


def _draw_documents(counted_spans: Sequence[_CountedSpan], count: int, seed: int) -> list[_CountedSpan]:
    """Select `count` documents, spread over `counted_spans` together."""
    stops = np.cumsum([selection.document_count for _, selection in counted_spans])
    if count >= stops[-1]:
        return list(counted_spans)
    indices = np.sort(compute_spread_order(int(stops[-1]), count, seed))
    indices_by_span = np.split(indices, np.searchsorted(indices, stops[:-1]))
    return [
        (file_span, replace(selection, indices=span_indices - (stop - selection.document_count)))
        for (file_span, selection), span_indices, stop in zip(counted_spans, indices_by_span, stops, strict=True)
    ]
