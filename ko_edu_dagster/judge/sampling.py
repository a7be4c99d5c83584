"""Sample the documents of a source that the judge annotates."""

from itertools import chain

import numpy as np
import pyarrow as pa
import xxhash

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.metrics.score_range import ScoreRange

_BATCH_SIZE = 1 << 16


def _hash_ids(ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Use xxHash, because the hashes of Polars and Arrow can change between releases."""
    starts = range(0, len(ids), _BATCH_SIZE)
    batches = (ids.slice(start, _BATCH_SIZE).cast(pa.large_binary()).to_pylist() for start in starts)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, chain.from_iterable(batches)), np.uint64, len(ids))


def _select_lowest_hashes(hashes: np.ndarray, is_eligible: np.ndarray, count: int) -> np.ndarray:
    candidates = hashes[is_eligible]
    if count < len(candidates):
        candidates.partition(count - 1)
        is_eligible = is_eligible & (hashes <= candidates[count - 1])
    indices = np.flatnonzero(is_eligible)
    return indices[np.argsort(hashes[indices], kind="stable")[:count]]


def sample_indices(
    ids: pa.Array | pa.ChunkedArray,
    quota: int,
    *,
    predicted: np.ndarray | None = None,
    scale: ScoreRange | None = None,
    already: np.ndarray | None = None,
) -> np.ndarray:
    """Return up to `quota` indices into `ids`. The result for a larger quota starts with that for a smaller one.

    Args:
        ids: The documents' ids, whose hashes give the random order.
        quota: The sample size.
        predicted: A predicted score for each id. If given, the sample is stratified evenly over the integer scores.
        scale: Clips `predicted`.
        already: Previously sampled indices, which come first.
    """
    previous = np.asarray([] if already is None else already, np.int64)[:quota]
    new_count = min(quota, len(ids)) - len(previous)
    if new_count <= 0:
        return previous
    hashes = _hash_ids(ids)
    is_eligible = np.ones(len(ids), bool)
    is_eligible[previous] = False
    if predicted is None:
        return np.concatenate([previous, _select_lowest_hashes(hashes, is_eligible, new_count)])
    if len(predicted) != len(ids) or not np.isfinite(predicted).all():
        raise KoEduError(f"Balanced selection needs a finite predicted score for each of {len(ids):,} documents.")
    # Classifier scores are calibrated for rounding down.
    strata = np.floor(predicted).clip(scale.lowest, scale.highest) if scale else np.floor(predicted)
    # Round-robin over the strata; an exhausted stratum is skipped.
    indices, rounds = [], []
    for score in np.unique(strata)[::-1]:
        indices.append(_select_lowest_hashes(hashes, is_eligible & (strata == score), new_count))
        rounds.append(np.count_nonzero(strata[previous] == score) + np.arange(len(indices[-1])))
    order = np.argsort(np.concatenate(rounds), kind="stable")[:new_count]
    return np.concatenate([previous, np.concatenate(indices)[order]])
