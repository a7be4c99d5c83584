"""Error messages for a text, id or URL column that an input lacks."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

_MAX_LISTED_COLUMNS = 40
_MAX_LISTED_PATHS = 10


def describe_missing_columns(input_name: str, missing_names: Iterable[str], column_names: Iterable[str]) -> str:
    """Return a sentence that says that `input_name` lacks `missing_names`, and one that lists `column_names`."""
    quoted = [repr(name[:40]) for name in column_names]
    listed = ", ".join(quoted[:_MAX_LISTED_COLUMNS]) + (", ..." if len(quoted) > _MAX_LISTED_COLUMNS else "")
    missing = " or ".join(map(repr, missing_names))
    return f"{input_name} has no column {missing}. Its columns are: {listed or 'none'}."


def suggest_text_paths(sample_rows: Iterable[Any]) -> str:
    """Return the remedy for a missing text column, with the paths to strings in `sample_rows`, longest text first."""
    character_counts: Counter[str] = Counter()
    for row in sample_rows:
        for path, text in _iterate_strings(row):
            character_counts[path] += len(text)
    paths = [path for path, _ in character_counts.most_common(_MAX_LISTED_PATHS) if path]
    # In a table without a header, the first row's sentences pass for column names.
    paths = [] if any(path.count(" ") > 4 or len(path) > 200 for path in paths[:1]) else paths
    remedy = "Name the text column with --text COLUMN, or `text` in ko-edu.toml."
    return (
        f"{remedy} Paths that lead to text, longest first: {', '.join(map(_quote_path, paths))}." if paths else remedy
    )


def _quote_path(path: str) -> str:
    return path if path.replace(".", "").replace("_", "").isalnum() else shlex.quote(path)


def _iterate_strings(row: Any) -> Iterator[tuple[str, str]]:
    pending = [("", row)]
    while pending:
        path, value = pending.pop()
        if isinstance(value, str):
            yield path, value
        elif isinstance(value, list):
            pending += ((path, item) for item in value)
        elif isinstance(value, dict):
            pending += ((f"{path}.{key}" if path else key, item) for key, item in reversed(value.items()))
