"""Markdown helpers that escape arbitrary text."""

import re
from collections.abc import Iterable, Sequence

from ko_edu_dagster.utils.progress import escape_control_characters

# The last three alternatives prevent autolinks.
_MARKUP = re.compile(r"[\\`*\[\]<>|&!#~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@", re.IGNORECASE)


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with Markdown and HTML syntax escaped."""
    return _MARKUP.sub(r"\\\g<0>", escape_control_characters(" ".join(text.split())))


def format_code_block(text: str) -> str:
    """Return a code block that shows `text` verbatim."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{escape_control_characters(text)}\n{fence}"


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int = 1) -> str:
    """Format `header` and `rows` of Markdown cells. Columns after the first `text_columns` are right-aligned."""
    alignments = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, alignments, *rows))
