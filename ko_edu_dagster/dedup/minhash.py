"""The signature: `datasketch.MinHash(num_perm=112, seed=1)` of a document's shingles, bit for bit."""

from collections.abc import Callable

import numpy as np
from numba.extending import overload

from ko_edu_dagster.utils.jit import HASH_MULTIPLIER, compile_kernel

# FineWeb's settings. Two documents of Jaccard similarity s share a band with probability 1 - (1 - s^8)^14:
# 5% at 0.5, 56% at 0.7, 92% at 0.8 and 99.96% at 0.9.
BAND_COUNT = 14
BAND_SIZE = 8
PERMUTATION_COUNT = BAND_COUNT * BAND_SIZE


def _load_permutations() -> np.ndarray:
    """Return datasketch's affine permutations: a row of multipliers and a row of increments."""
    from datasketch import MinHash

    return np.ascontiguousarray(MinHash(num_perm=PERMUTATION_COUNT, seed=1, scheme="affine32").permutations)


@overload(_load_permutations)  # type: ignore[untyped-decorator]
def _freeze_permutations() -> Callable[[], np.ndarray]:
    """Make the permutations a compile-time constant, so that a cached kernel needs no import of datasketch (0.9 s)."""
    permutations = _load_permutations()
    return lambda: permutations


def compute_minhashes(shingles: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return a uint32 matrix with `PERMUTATION_COUNT` values per document.

    Args:
        shingles: The uint32 shingles of all documents.
        ends: Each document's end offset in `shingles`.
    """
    signatures = np.full((len(ends), PERMUTATION_COUNT), 0xFFFFFFFF, np.uint32)
    _update_minima(shingles, ends, signatures)
    return signatures


def compute_band_keys(signatures: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each band of `signatures`, with a row per band and a column per document."""
    pairs = np.ascontiguousarray(signatures).view(np.uint64).reshape(-1, BAND_COUNT, BAND_SIZE // 2)
    keys = np.zeros(pairs.shape[:2], np.uint64)
    for pair_index in range(BAND_SIZE // 2):
        keys ^= pairs[:, :, pair_index]
        keys *= HASH_MULTIPLIER
        keys ^= keys >> np.uint64(32)
    return np.ascontiguousarray(keys.T)


@compile_kernel
def _update_minima(shingles: np.ndarray, ends: np.ndarray, signatures: np.ndarray) -> None:
    permutations = _load_permutations()
    start = 0
    for row in range(len(ends)):
        for offset in range(start, ends[row]):
            # MurmurHash3's finalizer, then a*h + b modulo 2^32.
            mixed = np.uint32((shingles[offset] ^ shingles[offset] >> 16) * 0x85EBCA6B)
            mixed = np.uint32((mixed ^ mixed >> 13) * 0xC2B2AE35)
            mixed = np.uint32(mixed ^ mixed >> 16)
            for index in range(PERMUTATION_COUNT):
                value = np.uint32(permutations[0, index] * mixed + permutations[1, index])
                minimum = signatures[row, index]
                signatures[row, index] = value if value < minimum else minimum
        start = ends[row]
