"""Validate a fastText file before loading it: on a truncated one, fastText loops forever or returns noise."""

import mmap
import struct
from pathlib import Path

from ko_edu_dagster.errors import KoEduError

_HEADER = struct.Struct("<2i12id3i2q")
_SUPERVISED_MODEL_TYPE = 3
_ENTRY_SUFFIX_BYTES = 9
"""A dictionary entry's count (int64) and type (int8), which follow its NUL-terminated word."""


def validate_model_file(path: Path) -> None:
    """Raise a `KoEduError` unless `path` is a complete, supervised fastText model."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            header = _HEADER.unpack_from(data)
            is_supervised, entry_count, pruned_count = header[9] == _SUPERVISED_MODEL_TYPE, header[15], header[19]
            offset = _HEADER.size
            for _ in range(entry_count):
                if (word_end := data.find(b"\0", offset)) < 0:
                    raise IndexError
                offset = word_end + 1 + _ENTRY_SUFFIX_BYTES
            offset += 8 * max(pruned_count, 0)
            is_quantized = bool(data[offset])
            offset = _skip_matrix(data, offset + 1, is_quantized)
            is_complete = _skip_matrix(data, offset + 1, is_quantized and bool(data[offset])) <= len(data)
        except (struct.error, IndexError, OverflowError):
            is_complete = False
    if not is_complete:
        raise KoEduError(f"The fastText model {path} is truncated or corrupt. Download or train it again.")
    if not is_supervised:
        raise KoEduError(f"{path} holds fastText word vectors, not a classifier. Pass a supervised model.")


def _skip_matrix(data: mmap.mmap, offset: int, is_quantized: bool) -> int:
    if not is_quantized:
        row_count, column_count = struct.unpack_from("<2Q", data, offset)
        return int(offset + 16 + 4 * row_count * column_count)
    has_norms, row_count, _, code_bytes = struct.unpack_from("<?2QI", data, offset)
    offset = _skip_codebook(data, offset + 21 + code_bytes)
    return _skip_codebook(data, offset + row_count) if has_norms else offset


def _skip_codebook(data: mmap.mmap, offset: int) -> int:
    return int(offset + 16 + 4 * 256 * struct.unpack_from("<I", data, offset)[0])
