"""Convert values into Dagster's metadata types. Users' text goes only into text and table cells, never Markdown."""

from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from ko_edu_dagster.utils.progress import escape_control_characters

_MAX_CELL_CHARS = 160
_HISTOGRAM_WIDTH = 30


def make_text(text: str) -> dg.MetadataValue[Any]:
    return dg.MetadataValue.text(escape_control_characters(text))


def _format_cell(value: object) -> str | int | float | bool | None:
    if isinstance(value, float):
        return round(value, 4)
    if value is None or isinstance(value, int):
        return value
    text = value[:16].hex() + "…" if isinstance(value, bytes) else str(value)
    ellipsis = "…" if len(text) > _MAX_CELL_CHARS else ""
    return escape_control_characters(" ".join(text[:_MAX_CELL_CHARS].split())) + ellipsis


def make_table(rows: Sequence[Mapping[str, Any]]) -> dg.MetadataValue[Any]:
    """Return a table with the union of the columns of `rows`, whose long cells are truncated."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    records = [dg.TableRecord({name: _format_cell(row.get(name)) for name in names}) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in names]))


def is_counter(value: object) -> bool:
    """Return whether `value` is a dict of integers."""
    return isinstance(value, dict) and all(type(count) is int for count in value.values())


def _convert_value(name: str, value: Any) -> Any:
    if is_counter(value) and name == "scores":
        scale = _HISTOGRAM_WIDTH / max(*value.values(), 1)
        return make_table([{"score": key, "documents": n, "share": "█" * round(scale * n)} for key, n in value.items()])
    if is_counter(value):
        return make_table([{name: key, "count": count} for key, count in value.items()])
    if isinstance(value, list) and all(isinstance(row, dict) for row in value):
        return make_table(value)
    if isinstance(value, dict | list):
        return dg.MetadataValue.json(value)
    return make_text(value) if isinstance(value, str) else _format_cell(value)


def convert_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the metadata entries for the JSON `values` of a manifest, omitting the empty ones."""
    return {name: _convert_value(name, value) for name, value in values.items() if value not in (None, {}, [])}
