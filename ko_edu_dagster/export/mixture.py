"""Decide how many tokens each source contributes, and which of its documents supply them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.export.settings import check_weights
from ko_edu_dagster.export.staging import RECORD_DTYPE, Records, StagedCorpus

_TOLERANCE = 0.005
"""A source that ends further than this share below its target is topped up with shorter documents."""
_TOP_UP_CANDIDATE_COUNT = 4096
_RADIX_BITS = 8


@dataclass(frozen=True)
class Allocation:
    shares: dict[str, float]
    target_tokens: dict[str, int]
    missing_tokens: dict[str, int]
    """For each source that limits the export, the tokens that it lacks for its share of the requested size."""
    requested_tokens: int
    total_tokens: int


def allocate_tokens(
    available: Mapping[str, int], weights: Mapping[str, float], budget: int | None, max_epochs: int
) -> Allocation:
    """Return the largest mixture that keeps the weights, within `budget` and `max_epochs`.

    Args:
        available: The tokens of each source.
        weights: Shares of the export. Sources without one divide the remainder in proportion to their tokens. If every
            source has one, they are scaled to a sum of 1.
        budget: The tokens requested. None requests as many as the sources have.
        max_epochs: How often a document may appear.

    Raises:
        KoEduError: The weights are invalid, or a source with a positive weight has no documents.
    """
    for name, weight in weights.items():
        if weight and not available.get(name):
            raise KoEduError(
                f"Source {name!r} has weight {weight:g} but no documents to export. Lower its minimum score, or remove "
                f"its weight. The sources with documents are: {', '.join(available) or 'none'}."
            )
    if not available:
        return Allocation({}, {}, {}, budget or 0, 0)
    check_weights({name: weights.get(name) for name in {**available, **weights}})
    unweighted_tokens = sum(count for name, count in available.items() if name not in weights)
    weight_sum = sum(weights.values())
    shares = {
        name: weights[name] / (1 if unweighted_tokens else weight_sum)
        if name in weights
        else (1 - weight_sum) * count / unweighted_tokens
        for name, count in available.items()
    }
    requested = budget or sum(count for name, count in available.items() if shares[name])
    capacities = {name: count * max_epochs for name, count in available.items()}
    total = min(requested, *(round(capacities[name] / share) for name, share in shares.items() if share))
    # The small addend keeps a whole number that floating point has put just below itself.
    targets = {name: min(int(share * total + 1e-3), capacities[name]) for name, share in shares.items()}
    missing = {name: round(share * requested) - capacities[name] for name, share in shares.items()}
    return Allocation(shares, targets, {name: count for name, count in missing.items() if count > 0}, requested, total)


@dataclass(frozen=True)
class Selection:
    """How often each document is exported. The arrays are indexed by source."""

    full_epochs: NDArray[np.int64]
    rank_limits: NDArray[np.uint64]
    """A document of a lower rank appears once more than `full_epochs`."""
    top_up_ranks: dict[int, list[int]]
    """So does a document of one of these ranks."""

    def count_copies(self, records: Records) -> NDArray[np.int64]:
        sources = records["source"]
        is_extra = records["rank"] < self.rank_limits[sources]
        for source in self.top_up_ranks.keys() & set(np.unique(sources).tolist()):
            is_extra |= (sources == source) & np.isin(records["rank"], np.array(self.top_up_ranks[source], np.uint64))
        copy_counts: NDArray[np.int64] = self.full_epochs[sources] + is_extra
        return copy_counts


def select_documents(corpus: StagedCorpus, allocation: Allocation) -> Selection:
    """Fill each source's target with whole epochs, and then with its best documents, without exceeding it."""
    targets = np.array([allocation.target_tokens[name] for name in corpus.source_names], np.int64)
    full_epochs, remainders = np.divmod(targets, np.array(corpus.token_counts, np.int64))
    if not remainders.any():
        return Selection(full_epochs, np.zeros(len(targets), np.uint64), {})
    rank_limits, gaps = _find_rank_limits(corpus, remainders)
    return Selection(full_epochs, rank_limits, _find_top_ups(corpus, rank_limits, gaps, _TOLERANCE * targets))


def _find_rank_limits(corpus: StagedCorpus, budgets: NDArray[np.int64]) -> tuple[NDArray[np.uint64], NDArray[np.int64]]:
    """Return each source's first rank that does not fit in its budget, and the tokens that are left at that point.

    A radix select: each pass over the records fixes `_RADIX_BITS` of the rank, so no per-document array is held.
    """
    source_count, digit_count = len(budgets), 1 << _RADIX_BITS
    prefixes = np.zeros(source_count, np.uint64)
    for shift in range(64 - _RADIX_BITS, -1, -_RADIX_BITS):
        histogram = np.zeros((source_count, digit_count), np.int64)
        for records in corpus.read_records():
            digits = records["rank"] >> np.uint64(shift)
            is_inside = digits >> np.uint64(_RADIX_BITS) == prefixes[records["source"]]
            cells = records["source"][is_inside], digits[is_inside] % np.uint64(digit_count)
            np.add.at(histogram, cells, records["token_count"][is_inside])
        fits = histogram.cumsum(axis=1) <= budgets[:, None]
        budgets = budgets - (histogram * fits).sum(axis=1)
        prefixes = prefixes << np.uint64(_RADIX_BITS) | fits.sum(axis=1).astype(np.uint64)
    return prefixes, budgets


def _find_top_ups(
    corpus: StagedCorpus, rank_limits: NDArray[np.uint64], gaps: NDArray[np.int64], tolerances: NDArray[np.floating]
) -> dict[int, list[int]]:
    """Return the ranks of the next best documents that fit in `gaps`, for the sources that exceed `tolerances`."""
    gaps = gaps.copy()
    top_up_ranks: dict[int, list[int]] = {}
    while (is_open := gaps > tolerances).any():
        candidates = np.empty(0, RECORD_DTYPE)
        for records in corpus.read_records():
            sources = records["source"]
            fits = (
                is_open[sources] & (records["rank"] > rank_limits[sources]) & (records["token_count"] <= gaps[sources])
            )
            candidates = np.concatenate([candidates, records[fits]])
            candidates = candidates[np.argsort(candidates["rank"], kind="stable")[:_TOP_UP_CANDIDATE_COUNT]]
        if not len(candidates):
            break
        rank_limits = rank_limits.copy()
        for rank, _, token_count, source, _ in candidates.tolist():
            rank_limits[source] = rank
            if tolerances[source] < gaps[source] >= token_count:
                top_up_ranks.setdefault(source, []).append(rank)
                gaps[source] -= token_count
    return top_up_ranks
