"""Normalize Unicode form, width, case, accents, punctuation and, optionally, numbers."""

import threading
import unicodedata

import numpy as np
import pyarrow as pa

from ko_edu_dagster.utils.jit import compile_kernel

SPACE, POINT, ZERO, NINE = map(ord, " .09")
"""Normalized text is letters, ASCII digits and two separators: `POINT` (which may occur in a number) and `SPACE`."""

_CODE_POINT_COUNT = 1 << 21
_BLOCK_SIZE = 256
_ARAEA = "\u119e"  # An obsolete vowel to Unicode, but statutes use it as a middle dot.


def _is_ignorable(character: str) -> bool:
    return unicodedata.category(character) in ("Mn", "Me", "Cf") or unicodedata.combining(character) != 0


def _normalize_character(character: str) -> str:
    decomposed = "".join(part for part in unicodedata.normalize("NFKD", character) if not _is_ignorable(part))
    normalized = ""
    for part in decomposed.casefold():
        if part.isdecimal():
            normalized += str(int(part))
        elif unicodedata.category(part)[0] in "LM" and part != _ARAEA:
            normalized += part
        else:
            normalized += "." if part in ".," else " "
    return normalized


class _CharacterMap:
    """The normalized form of each code point, computed lazily per block: all of Unicode would take seconds.

    An entry of `table` is 0 (not computed), a code point, or the negated offset in `expansions` of a zero-terminated
    sequence of code points.
    """

    def __init__(self) -> None:
        self.table = np.zeros(_CODE_POINT_COUNT, np.int32)
        self.expansions = np.zeros(1 << 16, np.int32)
        self._next_offset = 1
        self._lock = threading.Lock()
        for first, last in ("가힣", "\u4e00\u9fff"):
            self.table[ord(first) : ord(last) + 1] = np.arange(ord(first), ord(last) + 1)

    def load_block(self, block_index: int) -> None:
        start = block_index * _BLOCK_SIZE
        with self._lock:
            for code_point in (np.flatnonzero(self.table[start : start + _BLOCK_SIZE] == 0) + start).tolist():
                expansion = [ord(part) for part in _normalize_character(chr(code_point))]
                if len(expansion) == 1:
                    self.table[code_point] = expansion[0]
                else:
                    self.expansions[self._next_offset : self._next_offset + len(expansion)] = expansion
                    self.table[code_point] = -self._next_offset
                    self._next_offset += len(expansion) + 1


_CHARACTER_MAP = _CharacterMap()


def get_string_buffers(texts: pa.LargeStringArray) -> tuple[np.ndarray, np.ndarray]:
    """Return read-only views of the UTF-8 bytes of `texts` and of their `len(texts) + 1` offsets."""
    _, offset_buffer, data_buffer = texts.buffers()
    offsets = np.frombuffer(memoryview(offset_buffer).toreadonly(), np.int64)[texts.offset :][: len(texts) + 1]
    return np.frombuffer(memoryview(data_buffer or b"").toreadonly(), np.uint8), offsets


def normalize_texts(texts: pa.LargeStringArray, fold_numbers: bool) -> tuple[np.ndarray, np.ndarray]:
    """Normalize a batch of texts.

    Args:
        texts: At least one text, and no null.
        fold_numbers: Replace each number with `0`.

    Returns:
        The code points of all texts, each terminated by a `SPACE`, and each text's end offset in them.
    """
    data, offsets = get_string_buffers(texts)
    ends = np.empty(len(texts), np.int64)
    capacity = int(offsets[-1] - offsets[0]) + len(texts) + 8
    while True:
        output = np.empty(capacity, np.uint32)
        missing_blocks = np.zeros(_CODE_POINT_COUNT // _BLOCK_SIZE, np.bool_)
        fits = _normalize_utf8(
            data, offsets, _CHARACTER_MAP.table, _CHARACTER_MAP.expansions, fold_numbers, output, ends, missing_blocks
        )
        if fits and not missing_blocks.any():
            return output[: ends[-1]], ends
        for block_index in np.flatnonzero(missing_blocks).tolist():
            _CHARACTER_MAP.load_block(block_index)
        if not fits:
            capacity *= 2


@compile_kernel
def _normalize_utf8(
    data: np.ndarray,
    offsets: np.ndarray,
    table: np.ndarray,
    expansions: np.ndarray,
    fold_numbers: bool,
    output: np.ndarray,
    ends: np.ndarray,
    missing_blocks: np.ndarray,
) -> bool:
    """Fill `output` and `ends`, and flag the `missing_blocks` of `table`. Return False if `output` is too small."""
    size, capacity = 0, len(output) - len(ends)
    for text_index in range(len(ends)):
        offset, stop = offsets[text_index], offsets[text_index + 1]
        previous, expansion_offset = SPACE, 0
        while offset < stop or expansion_offset:
            if expansion_offset:
                code = expansions[expansion_offset]
                expansion_offset = expansion_offset + 1 if code else 0
            else:
                lead_byte = data[np.uint64(offset)]
                if lead_byte < 0x80:
                    decoded = lead_byte & 0x7F
                    offset += 1
                elif lead_byte & 0xF0 == 0xE0:
                    decoded = (lead_byte & 15) << 12 | (data[np.uint64(offset + 1)] & 63) << 6
                    decoded |= data[np.uint64(offset + 2)] & 63
                    offset += 3
                elif lead_byte < 0xE0:
                    decoded = (lead_byte & 31) << 6 | data[offset + 1] & 63
                    offset += 2
                else:
                    decoded = (lead_byte & 7) << 18 | (data[offset + 1] & 63) << 12
                    decoded |= (data[offset + 2] & 63) << 6 | data[offset + 3] & 63
                    offset += 4
                code = table[np.uint64(decoded)]
                if code >= 0xAC00 and size < capacity:  # Fast path for Hangul syllables.
                    output[np.uint64(size)] = previous = code
                    size += 1
                    continue
                if code == 0:
                    missing_blocks[decoded // _BLOCK_SIZE] = True
                elif code < 0:
                    expansion_offset = -code
            if code <= 0:
                continue
            if 0x1161 <= code <= 0x11C2:
                # Recompose jamo: MeCab finds no morphemes in decomposed Hangul.
                if code <= 0x1175 and 0x1100 <= previous <= 0x1112:
                    code = 0xAC00 + ((previous - 0x1100) * 21 + code - 0x1161) * 28
                    size -= 1
                elif code >= 0x11A8 and 0xAC00 <= previous <= 0xD7A3 and (previous - 0xAC00) % 28 == 0:
                    code = previous + code - 0x11A7
                    size -= 1
            elif fold_numbers and ZERO <= code <= NINE:
                code = ZERO
                if previous == ZERO:
                    size -= 1
                elif previous == POINT and size > 1 and output[size - 2] == ZERO:
                    size -= 2
            if size >= capacity:
                return False
            output[np.uint64(size)] = previous = code
            size += 1
        output[size] = SPACE
        size += 1
        ends[text_index] = size
    return True
