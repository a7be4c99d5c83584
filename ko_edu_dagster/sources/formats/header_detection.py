"""Converting rows of cells to blocks, allowing for a title above the header, blank rows and stray cells."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from ko_edu_dagster.sources.columns import Columns, find_column_index, normalize_column_name
from ko_edu_dagster.sources.types import BATCH_BYTES, BATCH_ROWS, RowBlock
from ko_edu_dagster.utils.arrow_buffers import make_string_array

CellRow = tuple[int, Sequence[str]]
"""A row's number and its cells."""

HEADER_SEARCH_ROWS = 50
_MAX_NAME_LENGTH = 40
_INTEGER_WITH_POINT = re.compile(r"[0-9]+\.0")
_INDEX_NAME = re.compile(r"column_[1-9][0-9]*")


def find_header_index(rows: Sequence[CellRow], columns: Columns) -> int | None:
    """Return the index of the first row that names a text column, skipping a one-cell title above a wider header."""
    candidates = [
        index
        for index, (_, cells) in enumerate(rows)
        if any(find_column_index([cell[:200] for cell in cells], name) is not None for name in columns.text)
        and not _is_data_row(cells, rows[:index])
    ]
    return next((x for x in candidates if count_filled_cells(rows[x][1]) > 1), candidates[0] if candidates else None)


def selects_by_index(columns: Columns) -> bool:
    """Return whether the text columns are named as `column_N`, which means that a table may have no header."""
    return all(map(_INDEX_NAME.fullmatch, columns.text))


def _is_data_row(cells: Sequence[str], previous_rows: Sequence[CellRow]) -> bool:
    """A data cell may say "text" too, as in a column of message types. Its row holds values and follows a header."""
    has_value = any(cell.strip()[:1].isdigit() or len(cell) > _MAX_NAME_LENGTH for cell in cells)
    return has_value and any(count_filled_cells(other) >= count_filled_cells(cells) for _, other in previous_rows)


def count_filled_cells(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def convert_cell_rows(
    file_name: str, rows: Iterable[CellRow], columns: Columns, *, is_delimited: bool
) -> Iterator[RowBlock]:
    """Find the header among `rows`, and yield the rows after it.

    Args:
        file_name: The name for the blocks.
        rows: The rows of a file or sheet.
        columns: The columns to read.
        is_delimited: Reject a row with more cells than the header, which means that a delimiter was not quoted.
    """
    filled_rows = (row for row in rows if any(cell and not cell.isspace() for cell in row[1]))
    if not (first_rows := list(islice(filled_rows, HEADER_SEARCH_ROWS))):
        return
    header, first_data_index = _choose_header(first_rows, columns, is_delimited)
    normalized_header = list(map(normalize_column_name, header))
    pending: list[CellRow] = []
    errors: dict[int, str] = {}
    size = 0
    for row_number, cells in chain(first_rows[first_data_index:], filled_rows):
        starts_like_header = normalize_column_name(cells[0][:200]) == normalized_header[0]
        if starts_like_header and list(map(normalize_column_name, cells)) == normalized_header:
            continue
        if is_delimited and len(cells) > len(header) and count_filled_cells(cells[len(header) :]):
            errors[len(pending)], cells = f"{len(cells)} cells under {len(header)} column names; quote the text", []
        pending.append((row_number, cells))
        size += sum(map(len, cells))
        if size >= BATCH_BYTES // 4 or len(pending) >= BATCH_ROWS:
            yield _make_block(file_name, header, pending, errors, columns)
            pending, errors, size = [], {}, 0
    yield _make_block(file_name, header, pending, errors, columns)


def _choose_header(rows: Sequence[CellRow], columns: Columns, is_delimited: bool) -> tuple[list[str], int]:
    """Return the column names and the index of the first data row."""
    index = find_header_index(rows, columns)
    if index is None and selects_by_index(columns):
        lengths = Counter(len(cells) for _, cells in rows)
        column_count = lengths.most_common(1)[0][0] if is_delimited else max(lengths)
        return [f"column_{number}" for number in range(1, column_count + 1)], 0
    if index is None:
        last_width = count_filled_cells(rows[-1][1])
        index = max(range(min(len(rows), 10)), key=lambda x: min(count_filled_cells(rows[x][1]), last_width))
    return [cell.encode(errors="replace").decode() for cell in rows[index][1]], index + 1


def _make_block(
    file_name: str, header: list[str], rows: list[CellRow], errors: dict[int, str], columns: Columns
) -> RowBlock:
    arrays = {}
    for name, index in columns.select_columns(header).items():
        values = [cells[index] if index < len(cells) else "" for _, cells in rows]
        if name not in columns.text:
            values = [value.strip() for value in values]
        # pandas writes every integer of a column as 7.0 once one is missing.
        if name in columns.id and all(_INTEGER_WITH_POINT.fullmatch(value) for value in values if value):
            values = [value.removesuffix(".0") for value in values]
        # A column with neither a name nor values is padding.
        if header[index].strip() or any(values):
            arrays[name] = make_string_array([value or None for value in values])
    table = pa.Table.from_arrays(list(arrays.values()), list(arrays))
    row_numbers = np.array([row_number for row_number, _ in rows], np.int64)
    return RowBlock(file_name, table, row_numbers, [name for name in header if name.strip()], errors)
