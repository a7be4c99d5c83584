"""The types and limits that format modules share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ko_edu_dagster.writers.schemas import MAX_NESTING_DEPTH

BATCH_BYTES = 4 << 20
BATCH_ROWS = 8192
MAX_DOCUMENT_BYTES = 32 << 20

# Rejection reasons. One that starts with EMPTY_TEXT does not indicate a corrupt file.
EMPTY_TEXT = "empty text"
TOO_LARGE = f"over the limit of {MAX_DOCUMENT_BYTES >> 20} MB for one document"
TOO_DEEP = f"over the nesting limit of {MAX_NESTING_DEPTH} levels"
INVALID_ENCODING = "not valid text in the file's encoding"


@dataclass(frozen=True)
class Span:
    """A range of a file that can be read independently. The format decides whether it counts bytes or rows."""

    start: int
    stop: int
    size: int
    """The approximate number of bytes that reading it fetches."""
    step: int = 0
    step_count: int = 1
    """A large Parquet row group is `step_count` spans; reading span `step` also decodes the ones before it."""


WHOLE_FILE = Span(0, 1 << 62, 0)


class Record(NamedTuple):
    """One row as Python values."""

    file_name: str
    row_number: int
    """1-based."""
    value: Any
    """A dict of column name to value. Any other value is rejected."""
    size: int = 0
    """The row's approximate size in the file, which bounds the memory of a batch."""
    error: str | None = None
    """The rejection reason, if the row could not be parsed."""
    path_prefix: str = ""
    """The part of a column path that leads from the JSON wrapper to this record, with its final dot."""


@dataclass(frozen=True)
class RowBlock:
    """Consecutive rows as an Arrow table."""

    file_name: str
    table: pa.Table
    """The columns that `Columns.select_columns` chose, under the names that it gave them."""
    row_numbers: NDArray[np.int64]
    column_names: Sequence[str]
    """Every column of the input."""
    errors: Mapping[int, str] = field(default_factory=dict)
    """Rejection reasons by index in `table`."""


Rows = Iterator[Record | RowBlock]
SpanRows = Iterator[tuple[int, Record | RowBlock]]
"""Rows, each with the index of its span among the requested spans."""


def format_position(file_name: str, offset: int) -> str:
    """Return the name under which rows are numbered when reading starts at byte `offset`."""
    return f"{file_name}@{offset}" if offset else file_name


def split_into_byte_spans(size: int, span_bytes: int) -> list[Span]:
    """Divide `size` bytes into consecutive spans of `span_bytes`."""
    starts = range(0, size, span_bytes)
    return [Span(start, min(start + span_bytes, size), min(span_bytes, size - start)) for start in starts]
