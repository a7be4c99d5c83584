"""Reading a subset of a source: selected spans, and selected documents within them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from ko_edu_dagster.sources.batch import Batch
from ko_edu_dagster.sources.columns import Columns
from ko_edu_dagster.sources.file_reader import read_file_spans, read_whole_files
from ko_edu_dagster.sources.row_validation import filter_batch
from ko_edu_dagster.sources.source import InputFile
from ko_edu_dagster.sources.types import WHOLE_FILE, Span
from ko_edu_dagster.utils.arrow_buffers import combine_chunks, to_numpy


@dataclass(frozen=True, slots=True)
class SpanSelection:
    """Some or all of the documents of one span."""

    file: InputFile
    span: Span
    document_count: int = 0
    """The number of documents in the span, if it was counted."""
    indices: NDArray[np.int64] | None = None
    """Ascending indices among those documents; None selects all."""


def count_span_documents(file: InputFile, spans: Sequence[Span], columns: Columns) -> list[SpanSelection]:
    """Read `spans` of `file`, and return a selection of each whole span with its document count."""
    counts = [0] * len(spans)
    for span_index, batch in read_file_spans(file, spans, replace(columns, keep=())):
        counts[span_index] += len(batch.documents)
    return [SpanSelection(file, span, count) for span, count in zip(spans, counts, strict=True)]


def read_selections(selections: Sequence[SpanSelection], columns: Columns) -> Iterator[Batch]:
    """Yield the batches of `selections`, which are in source order."""
    for is_whole_file, group in groupby(selections, lambda x: x.indices is None and x.span.stop == WHOLE_FILE.stop):
        if is_whole_file:
            yield from read_whole_files([selection.file for selection in group], columns)
        else:
            yield from _read_partial_files(group, columns)


def _read_partial_files(selections: Iterable[SpanSelection], columns: Columns) -> Iterator[Batch]:
    for file, group in groupby(selections, lambda selection: selection.file):
        merged = _merge_adjacent_spans(list(group))
        offsets = [0] * len(merged)
        for span_index, batch in read_file_spans(file, [selection.span for selection in merged], columns):
            yield _select_documents(batch, merged[span_index], offsets[span_index])
            offsets[span_index] += len(batch.documents)


def _merge_adjacent_spans(selections: Sequence[SpanSelection]) -> list[SpanSelection]:
    merged = [selections[0]]
    for selection in selections[1:]:
        previous, span = merged[-1].span, selection.span
        if merged[-1].indices is None and selection.indices is None and previous.stop == span.start:
            merged[-1] = SpanSelection(selection.file, Span(previous.start, span.stop, previous.size + span.size))
        else:
            merged.append(selection)
    return merged


def _select_documents(batch: Batch, selection: SpanSelection, offset: int) -> Batch:
    """Filter `batch`, whose first document has index `offset` in the span of `selection`."""
    if selection.indices is None:
        return batch
    document_count = len(batch.documents)
    first, last = np.searchsorted(selection.indices, [offset - 1, offset + document_count + 1])
    indices = selection.indices[first:last]
    # A rejected row belongs to the document after it, so a sample reports its share of them, and parts each one once.
    rows, rejected_rows = (to_numpy(combine_chunks(table["row"])) for table in (batch.documents, batch.rejected))
    owner_indices = np.minimum(offset + np.searchsorted(rows, rejected_rows), selection.document_count - 1)
    return filter_batch(batch, np.isin(offset + np.arange(document_count), indices), np.isin(owner_indices, indices))
