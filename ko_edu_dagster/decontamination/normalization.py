"""Reduce text to its letters and digits, so that spacing, punctuation, case and option marks do not affect a match."""

import unicodedata
from functools import cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ko_edu_dagster.utils.jit import compile_kernel

Codes = NDArray[np.uint16]
"""Normalized text, one code point per element."""

CODES_PER_BYTE = 2
"""An upper bound on the codes that `normalize_utf8` writes per input byte."""

_UNCHANGED_RANGES = [(0x3400, 0x4DC0), (0x4E00, 0xA000), (0xAC00, 0xD7A4)]  # Hanja and Hangul syllables
# Lone consonants (ㄱ, ㄴ) and enclosed or numeral forms (①, ㉠, ⒜, Ⅱ) label options, and differ between copies.
_OPTION_MARK_RANGES = [(0x2160, 0x2180), (0x2460, 0x2500), (0x3130, 0x3190), (0x3200, 0x3300)]
_MAPPED_RANGES = [(0, 0x3400), (0xF900, 0x10000)]


@cache
def get_character_table() -> NDArray[np.uint64]:
    """Return, for each code point below U+10000, up to four 16-bit codes, the first in the lowest bits."""
    table = np.zeros(0x10000, np.uint64)
    for start, end in _MAPPED_RANGES:
        for code_point in range(start, end):
            decomposed = unicodedata.normalize("NFKD", chr(code_point)).casefold()
            codes = [ord(character) & 0xFFFF for character in decomposed if character.isalnum()][:4]
            table[code_point] = sum(code << 16 * index for index, code in enumerate(codes))
    for start, end in _UNCHANGED_RANGES:
        table[start:end] = np.arange(start, end)
    for start, end in _OPTION_MARK_RANGES:
        table[start:end] = 0
    return table


def get_utf8_buffers(texts: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return read-only views of the bytes of `texts`, and of the `len(texts) + 1` offsets into them."""
    texts = texts.cast(pa.large_string())
    _, offset_buffer, data_buffer = texts.buffers()
    data = np.frombuffer(data_buffer or b"", np.uint8)
    offsets = np.frombuffer(offset_buffer, np.int64, len(texts) + 1, 8 * texts.offset)
    data.flags.writeable = offsets.flags.writeable = False
    return data, offsets


@compile_kernel
def normalize_utf8(
    data: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    table: NDArray[np.uint64],
    codes: Codes,
    code_offsets: NDArray[np.int64],
) -> None:
    """Write the codes of each valid UTF-8 text in `data` to `codes`, and their bounds to `code_offsets`."""
    count = 0
    for text in range(len(offsets) - 1):
        code_offsets[text] = first = count
        position, end = offsets[text], offsets[text + 1]
        while position < end:
            index = np.uint64(position)
            lead = np.int64(data[index])
            if lead < 0x80:
                code_point = lead
                position += 1
            elif lead < 0xE0:
                code_point = (lead & 0x1F) << 6 | data[index + np.uint64(1)] & 0x3F
                position += 2
            elif lead < 0xF0:
                code_point = (lead & 0x0F) << 12 | (data[index + np.uint64(1)] & 0x3F) << 6
                code_point |= data[index + np.uint64(2)] & 0x3F
                position += 3
            else:
                position += 4
                continue
            if 0x1161 <= code_point <= 0x11C2 and count > first:
                # Compose decomposed (NFD) Hangul: a vowel with its initial, or a final with its syllable.
                previous = np.int64(codes[count - 1])
                if code_point <= 0x1175 and 0x1100 <= previous <= 0x1112:
                    codes[count - 1] = 0xAC00 + ((previous - 0x1100) * 21 + code_point - 0x1161) * 28
                    continue
                if code_point >= 0x11A8 and 0xAC00 <= previous <= 0xD7A3 and (previous - 0xAC00) % 28 == 0:
                    codes[count - 1] = previous + code_point - 0x11A7
                    continue
            packed = table[np.uint64(code_point)]
            codes[np.uint64(count)] = packed & np.uint64(0xFFFF)
            count += packed != 0
            while packed := packed >> np.uint64(16):
                codes[count] = packed & np.uint64(0xFFFF)
                count += 1
    code_offsets[len(offsets) - 1] = count


def normalize_texts(texts: pa.Array) -> tuple[Codes, NDArray[np.int64]]:
    """Return the codes of all `texts` end to end, and the `len(texts) + 1` offsets that separate them."""
    data, offsets = get_utf8_buffers(texts)
    codes = np.empty(CODES_PER_BYTE * (offsets[-1] - offsets[0]) + 1, np.uint16)
    code_offsets = np.empty(len(offsets), np.int64)
    normalize_utf8(data, offsets, get_character_table(), codes, code_offsets)
    return codes[: code_offsets[-1]], code_offsets
