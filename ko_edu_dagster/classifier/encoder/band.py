"""Fit the band of n-gram scores around a threshold within which a cascade asks the encoder."""

from dataclasses import dataclass

import numpy as np

_MAX_DISAGREEMENT = 0.003
"""Well under 1%, because a corpus that is unlike the held-out texts can disagree twice as often."""
_MAX_DISAGREEMENT_OF_MINORITY = 0.05
"""Where few documents pass, or few fail, disagreements are limited relative to their number."""
# Both are fractions of the score range.
_MARGINS = np.linspace(0.025, 1, 157)
_THRESHOLD_OFFSETS = np.linspace(-0.06, 0.06, 13)


@dataclass(frozen=True)
class HeldOutScores:
    """Both models' scores for texts that neither was fitted to, and their weights in the natural distribution."""

    ngram: np.ndarray
    full: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Band:
    """The n-gram scores from `low` to `high`, inclusive.

    Attributes:
        low: The lowest n-gram score that goes to the encoder.
        high: The highest.
        agreement: The share of held-out texts on which the cascade gives the full model's decision.
    """

    low: float
    high: float
    agreement: float

    def compute_mask(self, ngram_scores: np.ndarray) -> np.ndarray:
        """Return which of `ngram_scores` go to the encoder."""
        return (ngram_scores >= self.low) & (ngram_scores <= self.high)


def fit_band(held_out: HeldOutScores, threshold: float, score_span: float) -> Band:
    """Return the band around `threshold` that holds the fewest held-out texts and leaves few disagreements outside.

    Args:
        held_out: The scores to fit.
        threshold: The score at which the decision changes, in either direction.
        score_span: The highest score of the rubric minus its lowest.
    """
    weights = held_out.weights / held_out.weights.sum()
    # A few held-out texts may all agree by chance, so a margin is at least the typical difference between the models.
    margins = np.maximum(_MARGINS * score_span, weights @ np.abs(held_out.full - held_out.ngram))
    passing_share = weights @ (held_out.full >= threshold)
    budget = min(_MAX_DISAGREEMENT, _MAX_DISAGREEMENT_OF_MINORITY * min(passing_share, 1 - passing_share))
    # Only a few texts disagree at any one threshold, so the nearby thresholds are pooled with it.
    thresholds = threshold + _THRESHOLD_OFFSETS[:, None] * score_span
    offsets = held_out.ngram - thresholds
    pooled_weights = np.broadcast_to(weights / len(thresholds), offsets.shape)
    disagrees = (offsets >= 0) != (held_out.full >= thresholds)

    def sum_outside(is_counted: np.ndarray) -> np.ndarray:
        """Return the weight of the counted texts outside the band, for each lower (row) and upper (column) margin."""
        distances, counted_weights = offsets[is_counted], pooled_weights[is_counted]
        below, above = ([counted_weights @ (sign * distances > margin) for margin in margins] for sign in (-1, 1))
        return np.asarray(np.add.outer(below, above))

    missed, skipped = sum_outside(disagrees), sum_outside(np.ones_like(disagrees))
    is_allowed = missed <= max(budget, missed.min()) + 1e-12
    lower, upper = np.unravel_index(np.where(is_allowed, skipped, -1).argmax(), skipped.shape)
    low, high = float(threshold - margins[lower]), float(threshold + margins[upper])
    is_outside = (held_out.ngram < low) | (held_out.ngram > high)
    is_missed = is_outside & ((held_out.ngram >= threshold) != (held_out.full >= threshold))
    return Band(round(low, 6), round(high, 6), round(float(1 - weights @ is_missed), 4))
