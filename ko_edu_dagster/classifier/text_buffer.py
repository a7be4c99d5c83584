"""Convert any container of strings to one contiguous UTF-8 buffer with offsets."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from ko_edu_dagster.errors import KoEduError

# Sorting a run of combining marks takes quadratic time, so a text is normalised in chunks. A chunk ends before ASCII or
# a leading jamo, neither of which combines with what precedes it, unless there is none in 1,024 characters.
_NORMALIZATION_CHUNK = re.compile(r".{1,1024}(?=[\x00-\x7f\u1100-\u1112]|\Z)|.{1024}", re.DOTALL)


@dataclass(frozen=True)
class TextBuffer:
    """Text `i` is `data[offsets[i]:offsets[i + 1]]`. Both arrays are read-only, so that kernels compile once."""

    data: np.ndarray
    offsets: np.ndarray

    def __post_init__(self) -> None:
        self.data.flags.writeable = self.offsets.flags.writeable = False

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> str:
        return str(self.data[self.offsets[row] : self.offsets[row + 1]].data, "utf-8", "replace")

    def split_batches(self, batch_size: int) -> list["TextBuffer"]:
        """Return one or more zero-copy slices of at most `batch_size` texts."""
        bounds = [*range(0, max(len(self), 1), batch_size), len(self)]
        return [TextBuffer(self.data, self.offsets[start : stop + 1]) for start, stop in pairwise(bounds)]


def pack_bytes(texts: Sequence[bytes]) -> TextBuffer:
    """Concatenate the UTF-8 encoded `texts` into a buffer."""
    return TextBuffer(np.frombuffer(b"".join(texts), np.uint8), np.cumsum([0, *map(len, texts)], dtype=np.int64))


def pack_texts(texts: Any) -> TextBuffer:
    """Convert `texts` to a buffer.

    Args:
        texts: Any iterable of strings, or an Arrow or Polars column, which is not copied. A null is an empty text.

    Raises:
        KoEduError: `texts` is a table or a single string, or has an item that is not a string.
    """
    if isinstance(texts, TextBuffer):
        return texts
    # Iterating over a table or a mapping yields its column names, which are strings too.
    if isinstance(texts, Mapping) or len(getattr(texts, "shape", ())) > 1:
        raise KoEduError('Pass the classifier one column of texts, such as table["text"], not the whole table.')
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise KoEduError(f"Expected a list or a column of texts, not {type(texts).__name__}. For one, write [text].")
    if hasattr(texts, "to_arrow"):
        texts = texts.to_arrow()
    if isinstance(texts, pa.Array | pa.ChunkedArray):
        return _pack_arrow_column(texts)
    return pack_bytes([_encode_text(text, row) for row, text in enumerate(texts)])


def normalize_nfc(text: str) -> str:
    """Return `text` in Unicode normal form C, in linear time."""
    if len(text) <= 1024:
        return unicodedata.normalize("NFC", text)
    return "".join(unicodedata.normalize("NFC", chunk) for chunk in _NORMALIZATION_CHUNK.findall(text))


def _encode_text(text: object, row: int) -> bytes:
    if isinstance(text, str):
        return text.encode(errors="replace")
    # pandas represents a missing string as NaN or NA.
    if text is None or (isinstance(text, float) and np.isnan(text)) or type(text).__name__ == "NAType":
        return b""
    raise KoEduError(f"texts[{row}] has type {type(text).__name__}; the classifier scores only strings.")


def _pack_arrow_column(column: pa.Array | pa.ChunkedArray) -> TextBuffer:
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks or [pa.nulls(0)])
    if column.type not in (pa.string(), pa.large_string()) or column.null_count or not len(column):
        return pack_texts(column.to_pylist())
    _, offset_buffer, data_buffer = column.buffers()
    offset_type = np.int32 if column.type == pa.string() else np.int64
    offsets = np.frombuffer(offset_buffer, offset_type, column.offset + len(column) + 1)
    return TextBuffer(np.frombuffer(data_buffer or b"", np.uint8), offsets[column.offset :].astype(np.int64))
