"""Represent a document as a set of 32-bit hashes, one for each 5-gram of morphemes."""

import unicodedata

import numpy as np
import xxhash

from ko_edu_dagster.dedup.morpheme_cache import CachedBatch
from ko_edu_dagster.dedup.morphemes import NON_NUMERIC_FLAG
from ko_edu_dagster.utils.arrow_buffers import from_numpy
from ko_edu_dagster.utils.jit import HASH_MULTIPLIER, compile_kernel

SHINGLE_LENGTH = 5
# A short text's shingles are the quarters of a 128-bit hash: 32 bits would collide in a large corpus.
_SHORT_TEXT_SHINGLE_COUNT = 4


def compute_shingles(batch: CachedBatch) -> tuple[np.ndarray, np.ndarray]:
    """Return the shingles of all texts of an analysed `batch`, and each text's end offset in them.

    A text with at most `SHINGLE_LENGTH` non-numeric morphemes is hashed whole, with its digits and symbols, so that it
    matches only its copies: after normalization, every row of symbols would equal every other.
    """
    words = batch.words
    shingles = np.empty(len(words.code_points) + _SHORT_TEXT_SHINGLE_COUNT * len(words.ends), np.uint32)
    ends, is_short = np.empty_like(words.ends), np.zeros(len(words.ends), np.bool_)
    _hash_ngrams(batch.pool, batch.offsets, words.ends, shingles, ends, is_short)
    if is_short.any():
        digests = b"".join(map(_hash_short_text, words.texts.filter(from_numpy(is_short)).to_pylist()))
        offsets = ends[is_short, None] + np.arange(-_SHORT_TEXT_SHINGLE_COUNT, 0)
        shingles[offsets] = np.frombuffer(digests, "<u4").reshape(offsets.shape)
    return shingles[: ends[-1]], ends


def _hash_short_text(text: str) -> bytes:
    return xxhash.xxh3_128_digest(" ".join(unicodedata.normalize("NFKC", text).split()).encode())


@compile_kernel
def _hash_ngrams(
    pool: np.ndarray,
    pool_offsets: np.ndarray,
    word_ends: np.ndarray,
    shingles: np.ndarray,
    ends: np.ndarray,
    is_short: np.ndarray,
) -> None:
    word_index = size = 0
    for text_index in range(len(ends)):
        start, non_numeric_count = size, 0
        while word_index < word_ends[text_index]:
            pool_offset = np.uint64(pool_offsets[word_index])
            while pool[pool_offset]:
                shingles[np.uint64(size)] = pool[pool_offset]
                non_numeric_count += pool[pool_offset] & NON_NUMERIC_FLAG
                size += 1
                pool_offset += np.uint64(1)
            word_index += 1
        if non_numeric_count <= SHINGLE_LENGTH:
            is_short[text_index] = True
            size = start + _SHORT_TEXT_SHINGLE_COUNT
        else:
            size -= SHINGLE_LENGTH - 1
            for offset in range(start, size):
                state = np.uint64(0)
                for step in range(SHINGLE_LENGTH):
                    state = (state + shingles[np.uint64(offset + step)]) * HASH_MULTIPLIER
                shingles[np.uint64(offset)] = state >> np.uint64(32)
        ends[text_index] = size
