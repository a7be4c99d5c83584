"""Column paths in records, that is, in nested dicts and lists."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from ko_edu_dagster.sources.columns import find_column_index
from ko_edu_dagster.writers.schemas import MAX_NESTING_DEPTH

MISSING: Any = object()
_CONTAINER_TYPES = frozenset([dict, list])


def get_field(value: Any, path: str) -> Any:
    """Return the value at `path` in `value`, or `MISSING`. A path through lists gives a flat list."""
    if isinstance(value, dict):
        if path in value:
            return value[path]
        return get_fields(value, (path,)).get(path, MISSING)
    if isinstance(value, list):
        found = [field for item in value if (field := get_field(item, path)) is not MISSING]
        return list(_flatten_lists(found)) if found or not value else MISSING
    return MISSING


def get_fields(record: dict[str, Any], paths: tuple[str, ...], prefix: str = "") -> dict[str, Any]:
    """Return the value of each of `paths` that `record` has, ignoring `prefix` at the start of a path."""
    fields = {}
    for path, key, subpath in _resolve_keys(tuple(record), paths, prefix):
        if (field := get_field(record[key], subpath) if subpath else record[key]) is not MISSING:
            fields[path] = field
    return fields


@lru_cache(maxsize=1024)
def _resolve_keys(keys: tuple[str, ...], paths: tuple[str, ...], prefix: str) -> list[tuple[str, str, str]]:
    """Return each path that starts at one of `keys`, with that key and the rest. Records repeat their keys."""
    resolved = []
    for path in paths:
        root, _, subpath = (relative_path := path.removeprefix(prefix)).partition(".")
        if (index := find_column_index(keys, relative_path)) is not None:
            resolved.append((path, keys[index], ""))
        elif subpath and (index := find_column_index(keys, root)) is not None:
            resolved.append((path, keys[index], subpath))
    return resolved


def _flatten_lists(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list):
            yield from _flatten_lists(value)
        elif value is not None:
            yield value


def join_lines(field: Any) -> str | None:
    """Return the text of `field`: "" for null and NaN, a line for each string of a list, None for any other type."""
    if isinstance(field, str):
        return field
    if isinstance(field, list):
        lines = list(_flatten_lists(field))
        return "\n".join(lines) if all(isinstance(line, str) for line in lines) else None
    return "" if field is None or field != field else None


def is_too_deep(record: dict[str, Any]) -> bool:
    """Return whether a value of `record` is nested more than `MAX_NESTING_DEPTH` levels."""
    if _CONTAINER_TYPES.isdisjoint(map(type, record.values())):
        return False
    level: list[Any] = [record]
    for _ in range(MAX_NESTING_DEPTH + 1):
        groups = [container.values() if type(container) is dict else container for container in level]
        level = [child for children in groups for child in children if type(child) in _CONTAINER_TYPES]
        if not level:
            return False
    return True
