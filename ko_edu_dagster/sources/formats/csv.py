"""CSV and TSV, delimited by commas, tabs, semicolons or bars. Row numbers count lines."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import IO

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.columns import Columns
from ko_edu_dagster.sources.formats.header_detection import (
    CellRow,
    convert_cell_rows,
    count_filled_cells,
    find_header_index,
)
from ko_edu_dagster.sources.source import InputFile
from ko_edu_dagster.sources.streams import open_text, read_head
from ko_edu_dagster.sources.types import MAX_DOCUMENT_BYTES, TOO_LARGE, RowBlock

_NO_DELIMITER = "\x1f"

csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT_BYTES))


def read_rows(file: InputFile, columns: Columns) -> Iterator[RowBlock]:
    head = read_head(file)
    if head.content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise KoEduError(f"{file.name} is a workbook or an archive under another name. Save it as CSV or .xlsx.")
    is_tsv = file.format.name == "tsv"
    delimiter, is_padded = _detect_dialect(io.StringIO(head.text, newline=None).readlines(), is_tsv, columns)
    with open_text(file, head) as stream:
        rows = _parse_rows(file.name, stream, delimiter, is_padded, is_tsv or delimiter == "\t")
        yield from convert_cell_rows(file.name, rows, columns, is_delimited=True)


def _detect_dialect(lines: Sequence[str], is_tsv: bool, columns: Columns) -> tuple[str, bool]:
    """Return the delimiter, and whether a space follows each one.

    It is the one that gives the widest header with a text column; failing that, the most rows of equal length.
    """
    headers, regular_row_counts = {}, {}
    for delimiter in "\t,;|" if is_tsv else ",\t;|":
        rows = list(enumerate(islice(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 200)))
        if (index := find_header_index(rows, columns)) is not None:
            headers[delimiter] = rows[index][1]
        regular_row_counts[delimiter] = max(Counter(len(x) for _, x in rows if len(x) > 1).values(), default=0)
    if not headers:
        return max(regular_row_counts, key=regular_row_counts.__getitem__), False
    delimiter, header = max(headers.items(), key=lambda item: (count_filled_cells(item[1]), len(item[1])))
    if len(header) == 1:
        # Under a single column, a comma can only be text.
        return _NO_DELIMITER, False
    return delimiter, any(line.replace('"', "").rstrip("\n") == f"{delimiter} ".join(header) for line in lines)


def _parse_rows(
    name: str, stream: IO[str], delimiter: str, is_padded: bool, allows_bare_quotes: bool
) -> Iterator[CellRow]:
    """Parse strictly, so that a stray quote cannot absorb the following rows unnoticed."""
    row_lines: list[str] = []
    pushed_back: list[str] = []
    line_number = 1

    def read_lines() -> Iterator[str]:
        while line := pushed_back.pop() if pushed_back else stream.readline(MAX_DOCUMENT_BYTES):
            if len(line) >= MAX_DOCUMENT_BYTES:
                raise KoEduError(f"Line {line_number + len(row_lines):,} of {name} is {TOO_LARGE}. Remove or split it.")
            row_lines.append(line)
            yield line

    while True:
        try:
            for cells in csv.reader(read_lines(), delimiter=delimiter, skipinitialspace=is_padded, strict=True):
                yield line_number, cells
                line_number += len(row_lines)
                row_lines.clear()
            return
        except csv.Error as error:
            if "field limit" in str(error):
                raise KoEduError(
                    f"The cell at line {line_number:,} of {name} is {TOO_LARGE}, or lacks a quote."
                ) from None
            if not allows_bare_quotes and (len(row_lines) > 1 or "end of data" in str(error)):
                raise KoEduError(
                    f"The quoted cell at line {line_number:,} of {name} does not end properly. "
                    'The file is cut off, or a quote inside the cell is not doubled ("").'
                ) from None
        # The quote was part of the text, as in TSV files that quote nothing.
        reader = csv.reader(row_lines[:1], delimiter=delimiter, skipinitialspace=is_padded, quoting=csv.QUOTE_NONE)
        yield line_number, next(reader)
        pushed_back += reversed(row_lines[1:])
        line_number += 1
        row_lines.clear()
