"""Converting records to Arrow arrays, where a field may be absent, nested, or of another type in each record."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from ko_edu_dagster.sources.arrow_fields import format_label
from ko_edu_dagster.sources.columns import Columns
from ko_edu_dagster.sources.record_paths import MISSING, get_fields, is_too_deep, join_lines
from ko_edu_dagster.sources.row_validation import DocumentFields, encode_file_names
from ko_edu_dagster.sources.streams import INVALID_BYTE_MARKER
from ko_edu_dagster.sources.types import INVALID_ENCODING, TOO_DEEP, Record
from ko_edu_dagster.utils.arrow_buffers import from_numpy, make_string_array
from ko_edu_dagster.writers.schemas import JSON_VALUE_TYPE, is_parquet_compatible


@dataclass(slots=True)
class ParsedRecord:
    """The requested fields of a `Record`."""

    file_name: str
    row_number: int
    size: int
    fields: dict[str, Any]
    """By column path; a path that the record lacks is absent."""
    texts: dict[str, bytes]
    """UTF-8, by text path."""
    kept_columns: dict[str, Any]
    error: str | None


def parse_record(record: Record, columns: Columns) -> ParsedRecord:
    """Resolve the paths of `columns` in `record`, and determine whether it must be rejected."""
    file_name, row_number, value, size, error, prefix = record
    error = error or ("not a JSON object" if not isinstance(value, dict) else TOO_DEEP if is_too_deep(value) else None)
    if error:
        return ParsedRecord(file_name, row_number, size, {}, {}, {}, error)
    fields = get_fields(value, columns.paths, prefix)
    texts = {}
    for path in columns.text:
        if path not in fields:
            continue
        if (text := join_lines(fields[path])) is None:
            error = f"{path!r} is not a string"
            continue
        try:
            texts[path] = text.encode()
        except UnicodeEncodeError as failure:
            texts[path], error = b"", _describe_surrogate(path, text[failure.start])
    kept_columns = {}
    if columns.keeps_all:
        kept_columns = {name: value[key] for name, key in _select_keys(columns.paths, tuple(value))}
    elif columns.keep:
        kept_columns = {path: fields[path] for path in columns.keep if path in fields}
    return ParsedRecord(file_name, row_number, size, fields, texts, {} if error else kept_columns, error)


def _describe_surrogate(path: str, character: str) -> str:
    if character == INVALID_BYTE_MARKER:
        return INVALID_ENCODING
    return f"{path!r} holds the lone surrogate escape \\u{ord(character):04x}, half of a character such as an emoji"


@lru_cache(maxsize=1024)
def _select_keys(paths: tuple[str, ...], keys: tuple[str, ...]) -> list[tuple[str, str]]:
    """Return the output name of each of `keys`, when all columns are kept."""
    selected = Columns(paths, (), "all", url=()).select_columns(keys)
    return [(name.encode(errors="replace").decode(), keys[index]) for name, index in selected.items()]


def collect_fields(records: Sequence[ParsedRecord], columns: Columns) -> DocumentFields:
    """Transpose `records` into an array for each requested column."""
    texts = {path: _make_text_array([record.texts.get(path, b"") for record in records]) for path in columns.text}
    ids, urls = (
        [_make_label_array([record.fields.get(path) for record in records]) for path in paths]
        for paths in (columns.id, columns.url)
    )
    kept_columns = {}
    for name in dict.fromkeys(name for record in records for name in record.kept_columns):
        values = [record.kept_columns.get(name, MISSING) for record in records]
        is_all_strings = all(type(value) is str or record.error for value, record in zip(values, records, strict=True))
        if name in texts and is_all_strings:
            kept_columns[name] = texts[name]
        elif columns.keep == "all_json":
            kept_columns[name] = _make_json_array(values)
        elif name in texts and columns.keeps_all:
            kept_columns[name] = make_string_array([join_lines(value) for value in values])
        else:
            kept_columns[name] = _make_typed_array([None if value is MISSING else value for value in values])
    file_indices = {name: index for index, name in enumerate({record.file_name: None for record in records})}
    return DocumentFields(
        encode_file_names(list(file_indices)).take(from_numpy(np.array([file_indices[x.file_name] for x in records]))),
        np.array([record.row_number for record in records], np.int64),
        list(texts.values()),
        ids,
        urls,
        kept_columns,
        {index: record.error for index, record in enumerate(records) if record.error},
    )


def _make_label_array(values: list[Any]) -> pa.Array:
    if values.count(None) == len(values):
        return pa.nulls(len(values), pa.large_string())
    return make_string_array([value if type(value) is str else format_label(value) for value in values])


def _make_text_array(texts: Sequence[bytes]) -> pa.Array:
    offsets = np.cumsum([0, *map(len, texts)], dtype=np.int64)
    return pa.LargeStringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(texts)))


def _make_json_array(values: Sequence[Any]) -> pa.Array:
    def serialize_value(value: Any) -> str:
        try:
            return orjson.dumps(value).decode()
        except orjson.JSONEncodeError:  # An integer beyond 64 bits, or a lone surrogate.
            return json.dumps(value)

    storage = make_string_array([None if value is MISSING else serialize_value(value) for value in values])
    return pa.ExtensionArray.from_storage(JSON_VALUE_TYPE, storage)


def _make_typed_array(values: Sequence[Any]) -> pa.Array:
    """Return `values` in the Arrow type that holds them all, or else as strings of JSON."""
    value_types = set(map(type, values))
    try:
        if value_types == {int}:
            return from_numpy(np.array(values, np.int64))
        if value_types == {type(None)}:
            return pa.nulls(len(values))
        if str not in value_types and (bool not in value_types or value_types <= {bool, type(None)}):
            array = pa.array(values)
            if is_parquet_compatible(array.type):
                return array
    except (pa.ArrowException, OverflowError, UnicodeError):
        pass
    return make_string_array([x if x is None or type(x) is str else json.dumps(x, ensure_ascii=False) for x in values])
