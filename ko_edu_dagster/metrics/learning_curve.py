"""Estimate how a classifier's Spearman correlation grows with the number of labels, and extrapolate it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ko_edu_dagster.metrics.agreement import compute_spearman

FORECAST_FACTOR = 10
INTERVAL_QUANTILES = (0.05, 0.95)

_BOOTSTRAP_COUNT = 200
_EXPONENT = 0.7
_EXPONENT_RANGE = (0.4, 1.0)
"""A few noisy points cannot determine the exponent, so it is fixed, and its uncertainty widens the interval."""


def extrapolate_spearman(
    label_counts: Sequence[int], spearmans: NDArray[np.float64], target_count: int, exponent: float = _EXPONENT
) -> float:
    """Predict the Spearman correlation at `target_count` labels from the curve `limit - slope * count ** -exponent`.

    The slope is fitted to all points, weighting the larger, less noisy ones. The curve passes through the last point,
    and neither falls nor has a limit above 1.

    Args:
        label_counts: Ascending training set sizes; at least two.
        spearmans: The correlation measured at each.
        target_count: The size to predict for.
        exponent: The power law's exponent.
    """
    positions = np.asarray(label_counts, float) ** -exponent
    slope = -np.polyfit(positions, spearmans, 1, w=np.sqrt(label_counts))[0]
    slope = np.clip(slope, 0, (1 - spearmans[-1]) / positions[-1])
    return float(spearmans[-1] + slope * (positions[-1] - target_count**-exponent))


def summarize_learning_curve(
    scores_by_count: Mapping[int, Sequence[NDArray[np.float64]]],
    labels: NDArray[np.int64],
    weights: NDArray[np.float64],
) -> dict[str, Any]:
    """Return the curve's `points` and its `forecast`, with 90% bootstrap intervals over the test documents.

    Args:
        scores_by_count: For each of at least two training set sizes, the test scores of one or more models.
        labels: The test labels.
        weights: The test documents' sample weights.
    """
    label_counts, random = sorted(scores_by_count), np.random.default_rng(0)
    target_count = FORECAST_FACTOR * label_counts[-1]

    def measure(rows: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.array(
            [
                np.mean(
                    [
                        compute_spearman(scores[rows], labels[rows], weights[rows]) or 0
                        for scores in scores_by_count[count]
                    ]
                )
                for count in label_counts
            ]
        )

    spearmans = measure(np.arange(len(labels)))
    resampled = np.array([measure(random.integers(len(labels), size=len(labels))) for _ in range(_BOOTSTRAP_COUNT)])
    forecast = extrapolate_spearman(label_counts, spearmans, target_count)
    forecasts = np.array(
        [extrapolate_spearman(label_counts, row, target_count, random.uniform(*_EXPONENT_RANGE)) for row in resampled]
    )

    def compute_interval(samples: NDArray[np.float64]) -> list[float]:
        return [round(float(bound), 4) for bound in np.quantile(samples, INTERVAL_QUANTILES)]

    return {
        "points": [
            {"labels": count, "spearman": round(float(spearman), 4), "interval": compute_interval(samples)}
            for count, spearman, samples in zip(label_counts, spearmans, resampled.T, strict=True)
        ],
        "forecast": {
            "labels": target_count,
            "spearman": round(forecast, 4),
            "interval": compute_interval(forecasts),
            "gain": round(forecast - float(spearmans[-1]), 4),
            "gain_interval": compute_interval(forecasts - resampled[:, -1]),
        },
    }
