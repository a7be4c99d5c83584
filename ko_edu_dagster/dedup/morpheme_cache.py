"""Cache each word's morphemes. Nine words in ten are repeats, and MeCab is most of the cost."""

from dataclasses import dataclass

import numpy as np

from ko_edu_dagster.dedup.word_tokenizer import WordBatch
from ko_edu_dagster.utils.jit import compile_kernel

DEFAULT_CAPACITY = 10_000_000
"""Cached words, in up to 700 MB. A full cache is cleared, which changes no signature."""
_POOL_ENTRIES_PER_WORD = 6
_KEY, _OFFSET = 0, 1


@dataclass(frozen=True)
class CacheLookup:
    words: WordBatch
    pool: np.ndarray
    offsets: np.ndarray
    """The offset in `pool` of each word's morpheme hashes; 0 for a miss."""
    misses: np.ndarray
    """The indices of the words that were not found."""


@dataclass(frozen=True)
class CachedBatch:
    words: WordBatch
    pool: np.ndarray
    offsets: np.ndarray
    """The offset in `pool` of each word's morpheme hashes, valid once all `new_words` up to this batch are analysed."""
    new_words: np.ndarray
    """The slice of `pool` with the code points of the words that first occurred in this batch."""


class MorphemeCache:
    """An open-addressing hash table from a word's key to its offset in a pool.

    Any thread may call `look_up_words`, without a lock. One thread calls `insert_misses`, in batch order. Offset 0 is
    never assigned, so a concurrent reader that sees a half-written slot gets a miss.
    """

    def __init__(self, capacity: int = DEFAULT_CAPACITY) -> None:
        self._capacity = capacity
        self._word_count = self._pool_size = 0
        self._clear_entries(0)

    def look_up_words(self, words: WordBatch) -> CacheLookup:
        """Return the offsets of those `words` that are already cached, and the indices of the others."""
        table, pool = self._storage
        offsets = np.empty(len(words.keys), np.int64)
        _look_up_keys(table, words.keys, offsets)
        return CacheLookup(words, pool, offsets, np.flatnonzero(offsets == 0))

    def insert_misses(self, lookup: CacheLookup) -> CachedBatch:
        """Add the words that `lookup` missed, unless an earlier batch has added them since."""
        words, offsets = lookup.words, lookup.offsets
        max_pool_growth = len(words.code_points) + len(words.keys)
        is_full = self._word_count + len(words.keys) > self._capacity
        if is_full or self._pool_size + max_pool_growth > len(self._storage[1]):
            self._clear_entries(max_pool_growth)
        pool = self._storage[1]
        # Offsets from before the cache was cleared refer to the previous pool.
        misses = lookup.misses if lookup.pool is pool else np.arange(len(words.keys))
        table, start = self._reserve_slots(self._word_count + len(misses)), self._pool_size
        added_count, self._pool_size = _insert_words(
            table, words.keys, words.spans, words.code_points, misses, pool, start, offsets
        )
        self._word_count += added_count
        return CachedBatch(words, pool, offsets, pool[start : self._pool_size])

    def _clear_entries(self, min_pool_size: int) -> None:
        # Batches in flight keep the old pool alive. Pages of the new one are not resident until they are written.
        pool = np.empty(1 + max(self._capacity * _POOL_ENTRIES_PER_WORD, min_pool_size), np.uint32)
        # One attribute, so that a reader never pairs a table with another table's pool.
        self._storage: tuple[np.ndarray, np.ndarray] = np.zeros((1, 2), np.uint64), pool
        self._word_count, self._pool_size = 0, 1

    def _reserve_slots(self, word_count: int) -> np.ndarray:
        table, pool = self._storage
        slot_count = 1 << (word_count * 8 // 5).bit_length()
        if slot_count > len(table):
            larger_table = np.zeros((slot_count, 2), np.uint64)
            _rehash_entries(table, larger_table)
            self._storage = larger_table, pool
        return self._storage[0]


@compile_kernel
def _rehash_entries(source: np.ndarray, target: np.ndarray) -> None:
    mask = np.uint64(len(target) - 1)
    for index in range(len(source)):
        if source[index, _KEY]:
            slot = source[index, _KEY] >> np.uint64(8) & mask
            while target[slot, _KEY]:
                slot = slot + np.uint64(1) & mask
            target[slot, _KEY], target[slot, _OFFSET] = source[index, _KEY], source[index, _OFFSET]


@compile_kernel
def _look_up_keys(table: np.ndarray, keys: np.ndarray, offsets: np.ndarray) -> None:
    mask = np.uint64(len(table) - 1)
    # Most keys are in their first slot. Without a branch, the CPU fetches many slots from memory at once.
    for index in range(len(keys)):
        slot = keys[index] >> np.uint64(8) & mask
        offsets[index] = np.int64(table[slot, _OFFSET]) & -np.int64(table[slot, _KEY] == keys[index])
    for index in range(len(keys)):
        if offsets[index]:
            continue
        slot = keys[index] >> np.uint64(8) & mask
        while table[slot, _KEY] != keys[index] and table[slot, _KEY]:
            slot = slot + np.uint64(1) & mask
        if table[slot, _KEY] == keys[index]:
            offsets[index] = table[slot, _OFFSET]


@compile_kernel
def _insert_words(
    table: np.ndarray,
    keys: np.ndarray,
    spans: np.ndarray,
    code_points: np.ndarray,
    misses: np.ndarray,
    pool: np.ndarray,
    pool_size: int,
    offsets: np.ndarray,
) -> tuple[int, int]:
    """Set `offsets` for the `misses`. Return the number of added words and the new `pool_size`."""
    mask, added_count = np.uint64(len(table) - 1), 0
    for index in misses:
        slot = keys[index] >> np.uint64(8) & mask
        while table[slot, _KEY] != keys[index] and table[slot, _KEY]:
            slot = slot + np.uint64(1) & mask
        if not table[slot, _KEY]:
            table[slot, _KEY], table[slot, _OFFSET] = keys[index], pool_size
            for offset in range(spans[index, 0], spans[index, 1]):
                pool[pool_size] = code_points[offset]
                pool_size += 1
            pool[pool_size] = 0
            pool_size += 1
            added_count += 1
        offsets[index] = table[slot, _OFFSET]
    return added_count, pool_size
