"""A document per line. Blank lines are skipped, and row numbers count lines."""

from collections.abc import Iterator
from typing import IO

from ko_edu_dagster.sources.columns import Columns
from ko_edu_dagster.sources.source import InputFile
from ko_edu_dagster.sources.streams import open_text, read_head
from ko_edu_dagster.sources.types import MAX_DOCUMENT_BYTES, TOO_LARGE, Record


def read_rows(file: InputFile, columns: Columns) -> Iterator[Record]:
    with open_text(file, read_head(file, allow_markup=True)) as stream:
        for line_number, line in enumerate(read_bounded_lines(stream), 1):
            if line is None:
                yield Record(file.name, line_number, None, error=TOO_LARGE)
            elif text := line.rstrip():
                yield Record(file.name, line_number, {columns.plain_text_name: text})


def read_bounded_lines(stream: IO[str]) -> Iterator[str | None]:
    """Yield the lines of `stream`; None for one over the document size limit, which is skipped without being loaded."""
    while line := stream.readline(MAX_DOCUMENT_BYTES):
        is_too_large = len(line) == MAX_DOCUMENT_BYTES
        while is_too_large and line and not line.endswith("\n"):
            line = stream.readline(1 << 20)
        yield None if is_too_large else line
