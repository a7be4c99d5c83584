"""Excel workbooks: every visible sheet that has a text column. Row numbers are Excel's."""

import warnings
from array import array
from collections.abc import Iterator
from datetime import datetime
from itertools import chain, islice
from tempfile import TemporaryFile
from typing import IO, Any
from xml.etree.ElementTree import iterparse

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import SHARED_STRINGS

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.arrow_fields import format_label
from ko_edu_dagster.sources.columns import Columns
from ko_edu_dagster.sources.expansion_limit import ExpansionLimit
from ko_edu_dagster.sources.formats import header_detection
from ko_edu_dagster.sources.source import InputFile
from ko_edu_dagster.sources.types import RowBlock

# openpyxl warns of each style and extension that it could not write back.
warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")


class _WorkbookReader(ExcelReader):  # type: ignore[misc]
    """Spills the shared strings to disk. openpyxl and calamine both hold them, the workbook's whole text, in memory."""

    def __init__(self, stream: IO[bytes], spill_file: IO[bytes]) -> None:
        super().__init__(stream, read_only=True, data_only=True, keep_links=False)
        self._spill_file, self._offsets, self.shared_strings = spill_file, array("q", [0]), self

    def read_strings(self) -> None:
        if part := self.package.find(SHARED_STRINGS):
            for _, element in iterparse(self.archive.open(part.PartName[1:])):
                if element.tag.endswith("}si"):
                    runs = chain(element.iterfind("{*}t"), element.iterfind("{*}r/{*}t"))
                    size = self._spill_file.write("".join(run.text or "" for run in runs).encode())
                    self._offsets.append(self._offsets[-1] + size)
                    element.clear()

    def __getitem__(self, index: int) -> str:
        return self._spill_file.read(self._offsets[index + 1] - self._spill_file.seek(self._offsets[index])).decode()


def read_rows(file: InputFile, columns: Columns) -> Iterator[RowBlock]:
    with file.open() as stream, TemporaryFile() as spill_file:
        if stream.read(4) == b"\xd0\xcf\x11\xe0":
            raise KoEduError(f"{file.name} has a password, or is in Excel's old format. Save it as .xlsx without one.")
        try:
            reader = _WorkbookReader(stream, spill_file)
            ExpansionLimit(file.name, file.size).add_bytes(sum(part.file_size for part in reader.archive.infolist()))
            reader.read()
            yield from _read_sheets(file.name, [x for x in reader.wb.worksheets if x.sheet_state == "visible"], columns)
        except (SyntaxError, LookupError, ValueError, TypeError, OverflowError, RuntimeError) as error:
            raise EOFError(str(error)) from error


def _read_sheets(file_name: str, sheets: list[Any], columns: Columns) -> Iterator[RowBlock]:
    is_first, skipped_rows = True, []
    for sheet in sheets:
        # Other programs than Excel write wrong dimensions.
        sheet.reset_dimensions()
        rows = ((number, list(map(_format_cell, cells))) for number, cells in enumerate(sheet.iter_rows(), 1) if cells)
        first_rows = list(islice((row for row in rows if any(row[1])), header_detection.HEADER_SEARCH_ROWS))
        if header_detection.find_header_index(first_rows, columns) is None and not header_detection.selects_by_index(
            columns
        ):
            skipped_rows.append(first_rows)
            continue
        name, is_first = file_name if is_first else f"{file_name}#{sheet.title}", False
        yield from header_detection.convert_cell_rows(name, chain(first_rows, rows), columns, is_delimited=False)
    # With no text column in any sheet, these blocks give the error its column names.
    for first_rows in skipped_rows if is_first else ():
        yield from header_detection.convert_cell_rows(file_name, first_rows, columns, is_delimited=False)


def _format_cell(cell: Any) -> str:
    value = None if cell.data_type == "e" else cell.value
    if isinstance(value, str):
        return str(unescape(value)).replace("\r\n", "\n")
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return format_label(value) or ""
