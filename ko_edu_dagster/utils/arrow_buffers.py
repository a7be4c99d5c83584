"""Arrow arrays to and from buffers. `pa.array`, `pa.scalar` and `to_numpy` would each import pandas (0.35 s)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """Convert the numeric or boolean `values` to an Arrow array."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(data)])


def to_numpy(values: pa.Array) -> NDArray[Any]:
    """Convert `values`, which are numeric or boolean and have no nulls, to a NumPy array."""
    if pa.types.is_boolean(values.type):
        return to_numpy(values.cast(pa.uint8())).view(bool)
    return np.from_dlpack(values)


def make_string_array(values: Sequence[str | None]) -> pa.Array:
    """Convert `values` to a large_string array. A lone surrogate becomes invalid UTF-8, which validation detects."""
    encoded = [value.encode(errors="surrogatepass") if value else b"" for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    validity = np.packbits(np.array([value is not None for value in values], bool), bitorder="little")
    buffers = [pa.py_buffer(part) for part in (validity, offsets, b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(values), buffers)


def make_string_scalar(value: str | None) -> pa.Scalar:
    """Convert `value` to a large_string scalar."""
    return make_string_array([value])[0]


def combine_chunks(column: pa.ChunkedArray) -> pa.Array:
    """Return `column` as one array. Unlike Arrow's method, this does not copy a single chunk."""
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays(column.chunks) if column.num_chunks else pa.nulls(0, column.type)
