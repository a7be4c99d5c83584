"""Console output. Control characters are escaped, so a document or file name reaches the terminal as plain text."""

import io
import logging
import sys
from collections.abc import Sequence

from ko_edu_dagster.utils.progress import escape_control_characters, log


def print_line(text: str = "") -> None:
    print(escape_control_characters(text), flush=True)


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print `rows` of a name followed by counts; None is a count that is not known yet."""
    cells = [header, *([row[0], *("-" if count is None else f"{count:,}" for count in row[1:])] for row in rows)]
    widths = [max(len(str(cell)) for cell in column) for column in zip(*cells, strict=True)]
    for name, *counts in cells:
        print_line(
            f"{name:<{widths[0]}}" + "".join(f"  {n:>{width}}" for n, width in zip(counts, widths[1:], strict=True))
        )


def print_error(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr, flush=True)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_error(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def enable_console_logging() -> None:
    # On a terminal that cannot encode Korean, print escapes instead of raising.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    log.addHandler(_ConsoleHandler())
    log.propagate = False
