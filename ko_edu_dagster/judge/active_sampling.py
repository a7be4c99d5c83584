"""Active learning: spend a quota on the documents nearest a threshold, and keep an unbiased share for evaluation."""

import math

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ko_edu_dagster.judge.sampling import sample_indices

RANDOM_SHARE = 0.25
"""The minimum share of a quota that is sampled at random."""


def extend_sample(
    ids: pa.Array | pa.ChunkedArray,
    quota: int,
    distances: NDArray[np.float64],
    sampled: NDArray[np.int64],
    is_random: NDArray[np.bool_],
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Extend `sampled` to `quota` documents: first at random up to `RANDOM_SHARE`, then by ascending distance.

    Args:
        ids: Every candidate's id, whose hash gives the random order.
        quota: The total sample size; more than `len(sampled)` and at most `len(ids)`.
        distances: Each candidate's distance from the threshold.
        sampled: The indices sampled so far.
        is_random: For each candidate, whether it is in the random share so far.

    Returns:
        The new indices, and the updated `is_random`.
    """
    random_indices = np.flatnonzero(is_random)
    random_count = min(math.ceil(RANDOM_SHARE * quota), len(random_indices) + quota - len(sampled))
    # The random share continues in hash order through documents that were sampled as uncertain, which join it at no
    # cost. Skipping them would thin it out near the threshold.
    is_random = is_random.copy()
    is_random[sample_indices(ids, random_count, already=random_indices)] = True
    was_sampled = np.zeros(len(ids), bool)
    was_sampled[sampled] = True
    new_random = np.flatnonzero(is_random & ~was_sampled)
    remaining = np.flatnonzero(~(is_random | was_sampled))
    nearest = remaining[np.argsort(distances[remaining], kind="stable")[: quota - len(sampled) - len(new_random)]]
    return np.concatenate([new_random, nearest]), is_random
