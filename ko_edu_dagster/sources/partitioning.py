"""Dividing a source, or a sample of it, into consecutive parts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from math import ceil

import numpy as np

from ko_edu_dagster.sources.columns import Columns
from ko_edu_dagster.sources.file_reader import list_spans
from ko_edu_dagster.sources.source import InputFile
from ko_edu_dagster.sources.span_selection import SpanSelection, count_span_documents
from ko_edu_dagster.sources.types import WHOLE_FILE

Interval = tuple[Fraction, Fraction]
"""A start and a stop, as fractions of a whole."""

_FULL_INTERVAL = Fraction(0), Fraction(1)


def select_part_of_files(files: Sequence[InputFile], columns: Columns, interval: Interval) -> list[SpanSelection]:
    """Select `interval` of the bytes of `files`. Only the spans at its two boundaries are read, to count them."""
    selections = []
    for file_index, file_interval in _find_overlaps([file.size + 1 for file in files], interval):
        file = files[file_index]
        if file_interval == _FULL_INTERVAL:
            selections.append(SpanSelection(file, WHOLE_FILE))
            continue
        spans = list_spans(file, columns)
        for span_index, span_interval in _find_overlaps([span.size + 1 for span in spans], file_interval):
            if span_interval == _FULL_INTERVAL:
                selections.append(SpanSelection(file, spans[span_index]))
            else:
                selections += _narrow_selection(
                    count_span_documents(file, [spans[span_index]], columns)[0], span_interval
                )
    return selections


def select_part_of_sample(sample: Sequence[SpanSelection], interval: Interval) -> list[SpanSelection]:
    """Select `interval` of the documents of `sample`."""
    sizes = [selection.document_count if selection.indices is None else len(selection.indices) for selection in sample]
    overlaps = _find_overlaps(sizes, interval)
    return [selection for index, overlap in overlaps for selection in _narrow_selection(sample[index], overlap)]


def _find_overlaps(sizes: Sequence[int], interval: Interval) -> Iterator[tuple[int, Interval]]:
    """For consecutive items of `sizes`, yield the index of each that overlaps `interval`, and its own share of it."""
    total = sum(sizes)
    low, high, start = interval[0] * total, interval[1] * total, 0
    for index, size in enumerate(sizes):
        if not size:
            if low <= start < high or (start == total and interval[1] == 1):
                yield index, _FULL_INTERVAL
        elif low <= start and start + size <= high:
            yield index, _FULL_INTERVAL
        elif low < start + size and start < high:
            yield index, (max((low - start) / size, Fraction(0)), min((high - start) / size, Fraction(1)))
        start += size


def _narrow_selection(selection: SpanSelection, interval: Interval) -> list[SpanSelection]:
    if interval == _FULL_INTERVAL or not selection.document_count:
        return [selection] if interval[0] == 0 else []
    indices = np.arange(selection.document_count) if selection.indices is None else selection.indices
    return [replace(selection, indices=indices[ceil(len(indices) * interval[0]) : ceil(len(indices) * interval[1])])]
