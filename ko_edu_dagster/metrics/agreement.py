"""Agreement metrics between two sets of scores. A metric is None where the data do not define it.

Every `weights` parameter holds one sample weight per item; None means equal weights.
"""

import numpy as np
from numpy.typing import ArrayLike

from ko_edu_dagster.metrics.score_range import ScoreRange


def _resolve_weights(weights: ArrayLike | None, count: int) -> np.ndarray:
    return np.ones(count) if weights is None else np.asarray(weights, float)


def compute_midranks(values: ArrayLike, weights: ArrayLike | None = None) -> np.ndarray:
    """Return, for each of `values`, the weight of all smaller values plus half the weight of its ties."""
    _, tie_groups = np.unique(np.asarray(values), return_inverse=True)
    group_weights = np.bincount(tie_groups, _resolve_weights(weights, len(tie_groups)))
    return np.asarray((group_weights.cumsum() - group_weights / 2)[tie_groups])


def compute_spearman(first: ArrayLike, second: ArrayLike, weights: ArrayLike | None = None) -> float | None:
    """Return the Spearman correlation of the paired scores `first` and `second`; None if either is constant."""
    x, y = compute_midranks(first, weights), compute_midranks(second, weights)
    w = _resolve_weights(weights, len(x))
    x, y, w = x[w > 0], y[w > 0], w[w > 0]
    if not len(x) or not np.ptp(x) or not np.ptp(y):
        return None
    x, y = x - w.sum() / 2, y - w.sum() / 2
    return float(np.clip((w * x * y).sum() / np.sqrt((w * x * x).sum() * (w * y * y).sum()), -1, 1))


def compute_confusion_matrix(first: ArrayLike, second: ArrayLike, score_range: ScoreRange) -> list[list[int]]:
    """Count the pairs of integer scores in `score_range`: one row per score of `first`, one column per `second`."""
    size = len(score_range.scores)
    rows, columns = (np.asarray(scores).astype(int) - score_range.lowest for scores in (first, second))
    cells = np.ravel_multi_index((rows, columns), (size, size))
    counts: list[list[int]] = np.bincount(cells, minlength=size * size).reshape(size, size).tolist()
    return counts


def compute_weighted_kappa(first: ArrayLike, second: ArrayLike) -> float | None:
    """Return Cohen's kappa with quadratic weights for the paired scores `first` and `second`."""
    x, y = np.asarray(first, float), np.asarray(second, float)
    expected_error = x.var() + y.var() + (x.mean() - y.mean()) ** 2 if len(x) else 0
    return float(1 - ((x - y) ** 2).mean() / expected_error) if expected_error else None


def compute_precision_recall_f1(
    actual: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None
) -> dict[str, float | None]:
    """Return `precision`, `recall` and `f1` of the boolean `predicted` against the boolean `actual`."""
    is_actual, is_predicted = np.asarray(actual, bool), np.asarray(predicted, bool)
    sample_weights = _resolve_weights(weights, len(is_actual))
    true_positives, actual_positives, predicted_positives = (
        float(sample_weights[mask].sum()) for mask in (is_actual & is_predicted, is_actual, is_predicted)
    )
    total = predicted_positives + actual_positives
    return {
        "precision": true_positives / predicted_positives if predicted_positives else None,
        "recall": true_positives / actual_positives if actual_positives else None,
        "f1": 2 * true_positives / total if total else None,
    }


def compute_average_precision(actual: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float | None:
    """Return the average precision of `scores` as a ranking of the boolean `actual`; None without a positive."""
    _, tie_groups = np.unique(-np.asarray(scores, float), return_inverse=True)
    sample_weights = _resolve_weights(weights, len(tie_groups))
    positives = np.bincount(tie_groups, sample_weights * np.asarray(actual, bool))
    totals = np.bincount(tie_groups, sample_weights)
    if not positives.sum():
        return None
    return float((positives * positives.cumsum() / np.maximum(totals.cumsum(), 1e-300)).sum() / positives.sum())
