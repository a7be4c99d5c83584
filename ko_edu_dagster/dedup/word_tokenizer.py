"""Split normalized text into words, the unit that MeCab analyses and the cache stores. A suffix counts as a word."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ko_edu_dagster.dedup.normalization import POINT, normalize_texts
from ko_edu_dagster.dedup.suffixes import CODE_POINT_BITS, MAX_SUFFIX_LENGTH, MIN_STEM_LENGTH, SLOT_SHIFT, SUFFIX_TABLE
from ko_edu_dagster.utils.jit import HASH_MULTIPLIER, compile_kernel

# MeCab's time can be quadratic in a word's length, so text without spaces is chunked. Boundaries after
# `_MIN_CHUNK_LENGTH` are content-defined, so that they resynchronize after an insertion.
_MIN_CHUNK_LENGTH = 64
MAX_WORD_LENGTH = 512


@dataclass(frozen=True)
class WordBatch:
    texts: pa.LargeStringArray
    code_points: np.ndarray
    """The normalized code points of all the texts."""
    keys: np.ndarray
    """A non-zero 64-bit hash of each word."""
    spans: np.ndarray
    """Each word's start and stop offset in `code_points`."""
    ends: np.ndarray
    """For each text, the cumulative word count."""


def split_words(texts: pa.LargeStringArray, fold_numbers: bool) -> WordBatch:
    """Normalize `texts`, with each number replaced by `0` if `fold_numbers`, and split them into stems and suffixes."""
    code_points, ends = normalize_texts(texts, fold_numbers)
    max_word_count = len(code_points) // 2 + 2
    keys, spans = np.empty(max_word_count, np.uint64), np.empty((max_word_count, 2), np.int64)
    _find_words(code_points, ends, SUFFIX_TABLE, np.empty(MAX_WORD_LENGTH + 1, np.uint64), keys, spans)
    return WordBatch(texts, code_points, keys[: ends[-1]], spans[: ends[-1]], ends)


@compile_kernel
def _find_words(
    code_points: np.ndarray,
    ends: np.ndarray,
    suffix_table: np.ndarray,
    prefix_keys: np.ndarray,
    keys: np.ndarray,
    spans: np.ndarray,
) -> None:
    """Fill `keys` and `spans`, and convert `ends` from code point offsets to word counts."""
    offset = word_count = 0
    for text_index in range(len(ends)):
        while offset < ends[text_index]:
            length, key, tail = 0, HASH_MULTIPLIER, np.uint64(0)
            while code_points[np.uint64(offset + length)] > POINT:
                code_point = np.uint64(code_points[np.uint64(offset + length)])
                key = (key ^ code_point) * HASH_MULTIPLIER
                key ^= key >> np.uint64(29)
                tail = tail << np.uint64(CODE_POINT_BITS) | code_point
                length += 1
                prefix_keys[np.uint64(length)] = key
                if length >= _MIN_CHUNK_LENGTH and (
                    length == MAX_WORD_LENGTH or tail * HASH_MULTIPLIER >> np.uint64(58) == 0
                ):
                    break
            stem_length, suffix = length, tail
            for suffix_length in range(1, MAX_SUFFIX_LENGTH + 1):
                candidate = tail & np.uint64((1 << CODE_POINT_BITS * suffix_length) - 1)
                is_suffix = suffix_table[candidate * HASH_MULTIPLIER >> SLOT_SHIFT] == candidate
                if is_suffix & (length - suffix_length >= MIN_STEM_LENGTH):
                    stem_length, suffix = length - suffix_length, candidate
            # Both entries are always written, and counted only if non-empty: a branch would often be mispredicted.
            keys[word_count] = prefix_keys[np.uint64(stem_length)] | np.uint64(1)
            spans[word_count, 0], spans[word_count, 1] = offset, offset + stem_length
            word_count += stem_length > 0
            keys[word_count] = suffix * HASH_MULTIPLIER << np.uint64(1) | np.uint64(1)
            spans[word_count, 0], spans[word_count, 1] = offset + stem_length, offset + length
            word_count += stem_length < length
            offset += length
            offset += code_points[np.uint64(offset)] <= POINT
        ends[text_index] = word_count
