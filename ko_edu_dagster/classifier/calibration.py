"""Map a model's outputs to the rubric's scale, and reweight a sample to the natural label distribution."""

from collections.abc import Mapping

import numpy as np

from ko_edu_dagster.metrics.agreement import compute_midranks
from ko_edu_dagster.metrics.score_range import ScoreRange

_QUANTILE_COUNT = 65


def compute_sample_weights(labels: np.ndarray, natural_distribution: Mapping[int, float] | None) -> np.ndarray:
    """Return one weight per item of `labels`, with mean 1, under which they follow `natural_distribution`.

    Args:
        labels: Integer labels.
        natural_distribution: The count or share of each label in real data. None gives equal weights.
    """
    shares = {int(label): share for label, share in (natural_distribution or {}).items()}
    classes, class_indices, counts = np.unique(labels, return_inverse=True, return_counts=True)
    weights = (np.array([shares.get(label, 0) for label in classes.tolist()], float) / counts)[class_indices]
    return weights / weights.mean() if weights.any() else np.ones(len(labels))


def fit_calibration(
    outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, score_range: ScoreRange
) -> np.ndarray:
    """Fit a monotonic map under which, for every k, as many texts score k or more as are labelled k or more.

    Precision therefore equals recall at every integer score.

    Args:
        outputs: The model's outputs for texts that were held out of its fit.
        labels: Their labels.
        weights: Their sample weights.
        score_range: The rubric's range.

    Returns:
        Two rows of knots for `np.interp`: outputs, and the scores that they map to.
    """
    weights = weights + 1e-6
    order = np.argsort(outputs)
    label_shares = np.bincount(labels - score_range.lowest, weights, len(score_range.scores)) / weights.sum()
    label_cdf = np.concatenate([[0], (label_shares + 1e-9).cumsum()])
    quantiles = np.unique(np.concatenate([label_cdf[1:-1], np.linspace(0, 1, _QUANTILE_COUNT)]))
    quantiles = quantiles[(quantiles > 1e-7) & (quantiles < 1 - 1e-7)]
    knots = np.interp(quantiles, compute_midranks(outputs[order], weights[order]) / weights.sum(), outputs[order])
    scores = np.interp(quantiles, label_cdf, np.arange(score_range.lowest, score_range.highest + 2))
    # A margin on both sides preserves the order of outputs beyond the held-out range.
    margin = np.ptp(outputs) / 2 + 1e-3
    knots = np.concatenate([[outputs.min() - margin], knots, [outputs.max() + margin]])
    scores = np.concatenate([[score_range.lowest], scores, [labels.max() + 0.999]])
    return np.array([knots + 1e-9 * np.arange(len(knots)), np.maximum.accumulate(scores)])
