"""Decide which scores pass: a fixed threshold, or an exact top fraction found in constant memory."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.filtering.rule import FilterRule

RankReader = Callable[[], Iterable[np.ndarray]]
"""Yields the same ranking scores, in the same order, on every call."""

_RADIX_BITS = 16


@dataclass(frozen=True)
class Threshold:
    """The boundary between the documents that pass and those that do not."""

    value: float
    lower_is_better: bool = False
    tie_limit: int | None = None
    """None for a fixed threshold, which applies to `score` and includes `value`.

    For a top fraction the threshold applies to the unclipped ranking score, and a document whose ranking score equals
    `value` passes only if its index in the stream is below `tie_limit`.
    """

    def compute_mask(self, scores: np.ndarray, ranks: np.ndarray, offset: int = 0) -> np.ndarray:
        """Return a boolean mask of the documents that pass.

        Args:
            scores: The documents' `score`.
            ranks: Their unclipped ranking scores.
            offset: The index of the first document in the whole stream.
        """
        values = np.asarray(scores if self.tie_limit is None else ranks, np.float64)
        is_tied = values == self.value
        if self.tie_limit is not None:
            is_tied[max(self.tie_limit - offset, 0) :] = False
        return np.asarray((values < self.value if self.lower_is_better else values > self.value) | is_tied)


def resolve_threshold(rule: FilterRule, read_ranks: RankReader) -> Threshold:
    """Return the threshold that implements `rule`.

    Args:
        rule: A rule with `min_score`, `max_score` or `top`.
        read_ranks: The ranking scores of the whole corpus. It is called only for `top`.
    """
    if rule.top is None:
        assert rule.score_bound is not None
        return Threshold(float(rule.score_bound), rule.prefers_low_scores)
    sign = -1.0 if rule.prefers_low_scores else 1.0
    value, tie_limit = _select_top_fraction(lambda: (sign * ranks for ranks in read_ranks()), rule.top)
    return Threshold(sign * value + 0.0, rule.prefers_low_scores, tie_limit)


def _select_top_fraction(read_ranks: RankReader, fraction: float) -> tuple[float, int]:
    """Return `(value, tie_limit)` for the highest `fraction`, rounded to the nearest document and at least one."""
    total_count = sum(len(ranks) for ranks in read_ranks())
    if not total_count:
        return 0.0, 0
    remaining_count = max(1, int(total_count * fraction + 0.5))
    # Radix selection: each pass determines 16 more bits of the sort key of the last document that passes.
    key = 0
    for shift in range(64 - _RADIX_BITS, -1, -_RADIX_BITS):
        counts = np.zeros(1 << _RADIX_BITS, np.int64)
        for ranks in read_ranks():
            prefixes = _compute_sort_keys(ranks) >> shift
            np.add.at(counts, prefixes[prefixes >> _RADIX_BITS == key] & (len(counts) - 1), 1)
        digit = len(counts) - 1 - int(np.searchsorted(counts[::-1].cumsum(), remaining_count))
        remaining_count -= int(counts[digit + 1 :].sum())
        key = key << _RADIX_BITS | digit
    offset = 0
    for ranks in read_ranks():
        tied_indices = np.flatnonzero(_compute_sort_keys(ranks) == key)
        if len(tied_indices) >= remaining_count:
            last_index = int(tied_indices[remaining_count - 1])
            return float(ranks[last_index]), offset + last_index + 1
        remaining_count -= len(tied_indices)
        offset += len(ranks)
    raise KoEduError(f"The score cache changed while top={fraction:g} was being selected. Run the command again.")


def _compute_sort_keys(values: np.ndarray) -> np.ndarray:
    """Map `values` to unsigned integers with the same order. Adding zero normalises -0.0 to 0.0."""
    bits = (np.asarray(values, np.float64) + 0.0).view(np.uint64)
    return np.where(bits >> 63, ~bits, bits | np.uint64(1 << 63))
