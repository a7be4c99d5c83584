"""Arrow types that every writer can store, and the union of differing schemas."""

from base64 import b64encode
from collections.abc import Sequence

import orjson
import pyarrow as pa

MAX_NESTING_DEPTH = 48
"""pyarrow opens a Parquet schema of at most 100 levels, and a list takes two."""

JSON_VALUE_TYPE = pa.opaque(pa.large_string(), "json_value", "ko_edu")
"""A serialized JSON value, which the JSON Lines writer copies. A null stands for an absent key."""


def serialize_json(value: object) -> bytes:
    """Return `value` as JSON, with bytes in base64 and other non-JSON types as strings."""
    return orjson.dumps(value, default=lambda item: b64encode(item).decode() if isinstance(item, bytes) else str(item))


def is_parquet_compatible(data_type: pa.DataType, max_depth: int = MAX_NESTING_DEPTH) -> bool:
    """Return whether `data_type` has no empty struct and is nested at most `max_depth` levels."""
    if not data_type.num_fields:
        return not pa.types.is_struct(data_type)
    child_types = (data_type.field(index).type for index in range(data_type.num_fields))
    return max_depth > 0 and all(is_parquet_compatible(child_type, max_depth - 1) for child_type in child_types)


def unify_schemas(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Return every column of `schemas` in its widest type; a string where Parquet has no type for all its values."""
    types: dict[str, pa.DataType] = {}
    for field in (field for schema in schemas for field in schema):
        pair = [pa.schema([("x", types.get(field.name, field.type))]), pa.schema([("x", field.type)])]
        try:
            unified_type = pa.unify_schemas(pair, promote_options="permissive").field(0).type
        except pa.ArrowException:
            unified_type = pa.large_string()
        types[field.name] = unified_type if is_parquet_compatible(unified_type) else pa.large_string()
    return pa.schema(types.items())


def conform_table(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Cast `table` to a result of `unify_schemas`. A column whose values the cast would change becomes a string."""

    def cast_column(field: pa.Field) -> pa.Array | pa.ChunkedArray:
        if field.name not in table.schema.names:
            return pa.nulls(len(table), field.type)
        for data_type in (field.type, pa.large_string()):
            try:
                return table[field.name].cast(data_type)
            except pa.ArrowException:
                continue
        values = table[field.name].to_pylist()
        return pa.array([None if value is None else serialize_json(value) for value in values], pa.large_string())

    return table if table.schema.equals(schema) else pa.table([cast_column(field) for field in schema], schema.names)
