"""Measure a classifier's agreement with the judge on a test split, beside two baselines."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ko_edu_dagster.classifier.base import Classifier
from ko_edu_dagster.classifier.calibration import compute_sample_weights
from ko_edu_dagster.metrics.agreement import (
    compute_average_precision,
    compute_confusion_matrix,
    compute_precision_recall_f1,
    compute_spearman,
)
from ko_edu_dagster.metrics.score_range import ScoreRange

FORMAT = 1
_CURVE_POINT_COUNT = 41

Metrics = dict[str, float | None]


@dataclass(frozen=True)
class _TestResults:
    labels: np.ndarray
    is_good: np.ndarray
    scores: np.ndarray
    is_kept: np.ndarray

    def select_rows(self, mask: np.ndarray) -> "_TestResults":
        return _TestResults(*(getattr(self, field.name)[mask] for field in fields(self)))

    def compute_metrics(self, weights: np.ndarray | None = None) -> Metrics:
        return {
            "documents": len(self.labels),
            "spearman": compute_spearman(self.scores, self.labels, weights),
            "average_precision": compute_average_precision(self.is_good, self.scores, weights),
            **compute_precision_recall_f1(self.is_good, self.is_kept, weights),
            "accuracy": _compute_share(self.is_good == self.is_kept, weights),
        }


def evaluate_classifier(
    classifier: Classifier, test: pa.Table, *, scale: ScoreRange, natural: Mapping[int, float] | None = None
) -> dict[str, Any]:
    """Return JSON-serialisable metrics of `classifier`; a metric that the rows do not define is None.

    A document is good when its label is `scale.good` or more, and kept when it scores `classifier.threshold` or more.

    Args:
        classifier: The model to measure.
        test: The columns `text`, `quality_score` and, optionally, `source`.
        scale: The rubric's score range.
        natural: The count or share of each label in real data. The `natural` metrics reweight the rows to it.
    """
    test = test.filter(test["quality_score"].is_valid())
    labels = np.array(test["quality_score"].to_pylist(), int)
    sources = np.array(test["source"].to_pylist() if "source" in test.column_names else [], str)
    weights = compute_sample_weights(labels, natural)
    is_good, not_middle = labels >= scale.good, labels != scale.middle
    scores = classifier.score(test["text"])
    model = _TestResults(labels, is_good, scores, scores >= classifier.threshold)

    def compute_views(results: _TestResults) -> dict[str, Metrics]:
        return {
            "test": results.compute_metrics(),
            "natural": results.compute_metrics(weights),
            "test_without_middle": results.select_rows(not_middle).compute_metrics(),
            "natural_without_middle": results.select_rows(not_middle).compute_metrics(weights[not_middle]),
        }

    good_share = _compute_share(is_good, weights) or 0.0
    lengths = np.array(
        [length or 0 for length in pc.utf8_length(test["text"].cast(pa.large_string())).to_pylist()], int
    )
    majority = _TestResults(labels, is_good, np.zeros(len(labels)), np.full(len(labels), good_share > 0.5))
    length_only = _TestResults(labels, is_good, lengths, _select_longest(lengths, good_share, weights))
    return {
        "format": FORMAT,
        "kind": classifier.kind,
        "scale": [scale.lowest, scale.highest],
        "good_label": scale.good,
        "threshold": classifier.threshold,
        "documents": len(labels),
        **compute_views(model),
        "baselines": {"majority": compute_views(majority), "length": compute_views(length_only)},
        "sources": {
            source: {
                "test": model.select_rows(sources == source).compute_metrics(),
                "test_without_middle": model.select_rows((sources == source) & not_middle).compute_metrics(),
            }
            for source in np.unique(sources).tolist()
        },
        "confusion": _build_confusion_table(classifier, model, scale),
        "curve": [
            {
                "threshold": threshold,
                "kept": _compute_share(scores >= threshold, weights),
                **compute_precision_recall_f1(is_good, scores >= threshold, weights),
            }
            for threshold in np.linspace(classifier.lowest, classifier.highest, _CURVE_POINT_COUNT).round(6).tolist()
        ],
    }


def _compute_share(mask: np.ndarray, weights: np.ndarray | None) -> float | None:
    return float(np.average(mask, weights=weights)) if (len(mask) if weights is None else weights.sum()) else None


def _select_longest(lengths: np.ndarray, share: float, weights: np.ndarray) -> np.ndarray:
    """Return a mask of the longest `share` of the documents, which mirrors how a model is calibrated."""
    if not share:
        return np.zeros(len(lengths), bool)
    return np.asarray(lengths > np.quantile(lengths, 1 - share, weights=weights, method="inverted_cdf"))


def _build_confusion_table(classifier: Classifier, results: _TestResults, scale: ScoreRange) -> dict[str, Any]:
    """Return `counts`, with a row for each of the judge's `labels` and a column for each `predicted` class."""
    labels = list(scale.scores)
    if (classifier.lowest, classifier.highest, classifier.threshold) == (scale.lowest, scale.highest, scale.good):
        predicted = np.floor(results.scores).clip(scale.lowest, scale.highest)
        counts = compute_confusion_matrix(results.labels, predicted, scale)
        return {"labels": labels, "predicted": labels, "counts": counts}
    counts = [row[:2] for row in compute_confusion_matrix(results.labels, results.is_kept + scale.lowest, scale)]
    return {"labels": labels, "predicted": ["low_quality", "high_quality"], "counts": counts}
