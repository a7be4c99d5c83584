"""Column paths and type conversions on Arrow arrays."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ko_edu_dagster.sources.columns import find_column_index
from ko_edu_dagster.sources.types import BATCH_BYTES
from ko_edu_dagster.utils.arrow_buffers import (
    combine_chunks,
    from_numpy,
    make_string_array,
    make_string_scalar,
    to_numpy,
)

STRING_TYPES = (pa.string(), pa.large_string())
_BINARY_TYPES = (pa.binary(), pa.large_binary())
_VIEW_TYPES = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def find_field(table: pa.Table, path: str) -> pa.Array | None:
    """Return the values at `path`; None if it is absent. A path through lists gives each row a flat list."""
    return _find_child(table.column_names, [combine_chunks(column) for column in table.columns], path)


def _find_child(names: list[str], children: list[pa.Array], path: str) -> pa.Array | None:
    if (index := find_column_index(names, path)) is not None:
        return children[index]
    root, _, subpath = path.partition(".")
    index = find_column_index(names, root) if subpath else None
    return None if index is None else _find_nested_field(children[index], subpath)


def _find_nested_field(values: pa.Array, path: str) -> pa.Array | None:
    if pa.types.is_struct(values.type):
        return _find_child(values.type.names, values.flatten(), path)
    leaves = _find_nested_field(values.flatten(), path) if _is_list(values.type) else None
    return None if leaves is None else _regroup_leaves(values, leaves)


def _is_list(data_type: pa.DataType) -> bool:
    return bool(
        pa.types.is_list(data_type) or pa.types.is_large_list(data_type) or pa.types.is_fixed_size_list(data_type)
    )


def _compute_offsets(lengths: pa.Array) -> NDArray[np.int64]:
    zero = from_numpy(np.zeros(1, np.int64))[0]
    return np.concatenate([[0], np.cumsum(to_numpy(pc.coalesce(lengths.cast(pa.int64()), zero)))]).astype(np.int64)


def _regroup_leaves(lists: pa.Array, leaves: pa.Array) -> pa.Array:
    """Group `leaves`, one per element of `lists`, by row, without inner lists and nulls."""
    offsets = _compute_offsets(pc.list_value_length(lists))
    while _is_list(leaves.type):
        offsets, leaves = _compute_offsets(pc.list_value_length(leaves))[offsets], leaves.flatten()
    return pa.LargeListArray.from_arrays(from_numpy(_compute_offsets(leaves.is_valid())[offsets]), leaves.drop_null())


def convert_to_text(values: pa.Array) -> pa.Array | None:
    """Return `values` as large strings, with lists joined into lines; None if their type is not text."""
    if pa.types.is_dictionary(values.type):
        dictionary = convert_to_text(values.dictionary)
        return None if dictionary is None else dictionary.take(values.indices)
    if values.type in (*STRING_TYPES, *_BINARY_TYPES):
        return values.cast(pa.large_binary()).view(pa.large_string())
    if pa.types.is_null(values.type) or 0 < values.null_count == len(values):
        return pa.nulls(len(values), pa.large_string())
    lines = convert_to_text(values.flatten()) if _is_list(values.type) else None
    return None if lines is None else pc.binary_join(_regroup_leaves(values, lines), make_string_scalar("\n"))


def format_label(value: object) -> str | None:
    """Return an id or a URL as a string. 7.0 becomes "7", because pandas and Excel turn one into the other."""
    if isinstance(value, float):
        return None if value != value else str(int(value) if value.is_integer() else value)
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else value.hex() if isinstance(value, bytes) else str(value)


def convert_to_labels(values: pa.Array) -> pa.Array:
    """Return ids or URLs of any type as large strings."""
    if not pa.types.is_floating(values.type) and not isinstance(values.type, pa.BaseExtensionType):
        try:
            return values.cast(pa.large_string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
    return make_string_array([format_label(value) for value in values.to_pylist()])


def find_invalid_utf8(values: pa.Array) -> NDArray[np.bool_]:
    """Return a mask of the strings in `values` that are not UTF-8, which no Arrow reader checks."""
    encoded = values.cast(pa.large_binary())
    try:
        # Polars validates Korean text fifteen times as fast as Arrow's `validate`.
        pl.Series(encoded).cast(pl.String)
    except pl.exceptions.ComputeError:
        return np.array([x is not None and x.decode(errors="ignore").encode() != x for x in encoded.to_pylist()])
    return np.zeros(len(values), bool)


def replace_invalid_utf8(values: pa.Array) -> pa.Array:
    """Return `values` with U+FFFD for each invalid byte sequence, if they are strings."""
    if values.type not in STRING_TYPES or not find_invalid_utf8(values).any():
        return values
    encoded = values.cast(pa.large_binary()).to_pylist()
    return make_string_array([None if value is None else value.decode(errors="replace") for value in encoded])


def replace_view_types(field: pa.Field) -> pa.Field:
    """Return `field` without the string view types that Polars writes, which Arrow cannot filter."""
    data_type = field.type
    if pa.types.is_struct(data_type):
        return field.with_type(pa.struct(map(replace_view_types, data_type.fields)))
    if _is_list(data_type):
        return field.with_type(pa.large_list(replace_view_types(data_type.value_field)))
    if pa.types.is_dictionary(data_type):
        value_type = _VIEW_TYPES.get(data_type.value_type, data_type.value_type)
        return field.with_type(pa.dictionary(data_type.index_type, value_type))
    return field.with_type(_VIEW_TYPES.get(data_type, data_type))


def measure_row_bytes(values: pa.Array) -> NDArray[np.int64]:
    """Return each value's decoded size. `nbytes` counts a string that dictionary indices or views repeat only once."""
    data_type = values.type
    if not len(values):
        return np.zeros(0, np.int64)
    if pa.types.is_dictionary(data_type):
        return np.diff(_compute_offsets(from_numpy(measure_row_bytes(values.dictionary)).take(values.indices)))
    if pa.types.is_struct(data_type):
        return sum(map(measure_row_bytes, values.flatten()), np.zeros(len(values), np.int64))
    if _is_list(data_type):
        element_offsets = _compute_offsets(from_numpy(measure_row_bytes(values.flatten())))
        return np.diff(element_offsets[_compute_offsets(pc.list_value_length(values))])
    if data_type in list(_VIEW_TYPES):
        # A view is 16 bytes, of which the first four are its length.
        lengths = np.frombuffer(values.buffers()[1], np.uint32, 4 * len(values), 16 * values.offset)[::4]
        return lengths.astype(np.int64)
    if data_type in (*STRING_TYPES, *_BINARY_TYPES):
        return np.diff(_compute_offsets(pc.binary_length(values)))
    return np.full(len(values), values.nbytes // len(values))


def split_by_decoded_size(table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    """Yield the offset and the rows of consecutive slices of `table` that decode to about 2 * `BATCH_BYTES` at most."""
    table = table.combine_chunks()
    if not re.search("dictionary|_view", str(table.schema.types)) and table.nbytes <= 2 * BATCH_BYTES:
        yield 0, table
        return
    sizes = sum((measure_row_bytes(combine_chunks(column)) for column in table.columns), np.full(len(table), 16))
    starts = np.flatnonzero(np.diff(np.cumsum(sizes) // (2 * BATCH_BYTES), prepend=-1)).tolist()
    for start, stop in zip(starts, [*starts[1:], len(table)], strict=False):
        yield start, table.slice(start, stop - start)
