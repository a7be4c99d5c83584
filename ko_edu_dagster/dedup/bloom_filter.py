"""A blocked Bloom filter of 64-bit hashes, with about 0.4% false positives.

A key's high bits select one word, so ascending keys read the filter sequentially. Its low bits select the bits in it.
"""

import numpy as np

from ko_edu_dagster.utils.jit import compile_kernel

_KEYS_PER_WORD = 4
_BITS_PER_KEY = 5


def allocate_filter(max_key_count: int) -> np.ndarray:
    """Return the words of an empty filter for up to `max_key_count` keys."""
    return np.zeros(max_key_count // _KEYS_PER_WORD + 1, np.uint64)


def compute_bit_masks(keys: np.ndarray) -> np.ndarray:
    """Return the bits that each of `keys` sets in its word. They are the same in every filter."""
    masks = np.empty_like(keys)
    _fill_masks(keys, masks)
    return masks


@compile_kernel
def _fill_masks(keys: np.ndarray, masks: np.ndarray) -> None:
    for index in range(len(keys)):
        mask = np.uint64(0)
        for bit_index in range(_BITS_PER_KEY):
            mask |= np.uint64(1) << (keys[index] >> np.uint64(6 * bit_index) & np.uint64(63))
        masks[index] = mask


@compile_kernel
def insert_keys(words: np.ndarray, keys: np.ndarray, masks: np.ndarray) -> None:
    """Add `keys`, whose `masks` are from `compute_bit_masks`, to the filter `words`."""
    for index in range(len(keys)):
        words[(keys[index] >> np.uint64(32)) * np.uint64(len(words)) >> np.uint64(32)] |= masks[index]


def find_candidates(words: np.ndarray, keys: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Return the indices of the `keys` that the filter `words` may contain. `masks` are from `compute_bit_masks`."""
    is_candidate = np.empty(len(keys), np.bool_)
    _probe_keys(words, keys, masks, is_candidate)
    return np.flatnonzero(is_candidate)


@compile_kernel
def _probe_keys(words: np.ndarray, keys: np.ndarray, masks: np.ndarray, is_candidate: np.ndarray) -> None:
    for index in range(len(keys)):
        word = words[(keys[index] >> np.uint64(32)) * np.uint64(len(words)) >> np.uint64(32)]
        is_candidate[index] = word & masks[index] == masks[index]
