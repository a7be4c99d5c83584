"""Turn scanned windows into the feature vectors that a head reads."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ko_edu_dagster.classifier.ngram.character_classes import CHARACTER_CLASSES, FORMAT_1_CLASSES, SUBCLASS_PARENTS
from ko_edu_dagster.classifier.ngram.kernels import (
    CLASS_COUNT,
    LENGTH,
    NGRAMS,
    NOVEL_TRIGRAMS,
    REPEATED_CHARS,
    TRIGRAMS,
)
from ko_edu_dagster.classifier.ngram.windows import Windows, pack_weights

GRADE_COUNT = 4
LINEAR_OUTPUT_COUNT = GRADE_COUNT + 1
"""A model has, per n-gram, one weight for each step of the scale and one for word order."""

STATISTIC_COUNT = 5
CLASS_FEATURE_COUNT = CLASS_COUNT - 2
"""The two Latin-1 classes are for the mojibake detector only."""
FEATURE_COUNT = LINEAR_OUTPUT_COUNT + STATISTIC_COUNT + CLASS_FEATURE_COUNT
FORMAT_1_FEATURE_COUNT = LINEAR_OUTPUT_COUNT + 4 + len(FORMAT_1_CLASSES)

_MAX_NOVEL_TRIGRAMS = 2000
"""About as many as a judge sees. No feature grows with a text's length beyond that."""
_MAX_GAIN_WINDOWS, _GAIN_EXPONENT = 3, 0.25


@dataclass(frozen=True)
class LinearModel:
    """Linear functions of a window's L2-normalised n-gram set.

    Attributes:
        weights: One int8 row per n-gram hash and one column per output. Bytes keep them in the CPU cache.
        weight_scales: The value of a step of 1 in each column of `weights`.
        bias: The intercept of each output.
    """

    weights: np.ndarray
    weight_scales: np.ndarray
    bias: np.ndarray

    @classmethod
    def quantize(cls, weights: np.ndarray, bias: np.ndarray) -> "LinearModel":
        """Return the model with the floating-point `weights` rounded to int8."""
        scales = np.maximum(np.abs(weights).max(axis=0), 1e-12).astype(np.float64) / 127
        return cls(np.ascontiguousarray((weights / scales).round(), np.int8), scales, bias)

    @cached_property
    def packed_weights(self) -> np.ndarray:
        """`weights` in the layout that `scan_windows` takes."""
        return pack_weights(self.weights)

    def predict_windows(self, windows: Windows, first_lane: int = 0) -> np.ndarray:
        """Return the outputs for each of `windows`, which were scanned with these weights from `first_lane` on."""
        sums = windows.sums[:, first_lane : first_lane + len(self.bias)]
        return np.asarray(sums * self.weight_scales / np.sqrt(np.maximum(windows.counts[:, [NGRAMS]], 1)) + self.bias)


def compute_pooling_gains(windows: Windows) -> np.ndarray:
    """Return the factor by which each text's pooled n-gram vector is scaled.

    The mean of several unit vectors is shorter than each, so ridge regression would shrink the predictions for long
    texts most, at both ends of the scale. A repeated window has no novel trigrams, and so adds no gain.
    """
    trigrams_per_window = windows.sum_by_text(windows.counts[:, [TRIGRAMS]], windows.pooling_weights)[:, 0]
    distinct_window_counts = windows.text_counts[:, NOVEL_TRIGRAMS] / np.maximum(trigrams_per_window, 1)
    return np.asarray(distinct_window_counts.clip(1, _MAX_GAIN_WINDOWS) ** _GAIN_EXPONENT)


def compute_text_features(windows: Windows, linear: LinearModel) -> np.ndarray:
    """Return one row per text: the pooled outputs of `linear`, `STATISTIC_COUNT` statistics, and the character mix.

    Args:
        windows: The scan of the texts.
        linear: The model whose weights were in the first lanes of that scan.
    """
    outputs = windows.sum_by_text(linear.predict_windows(windows), windows.pooling_weights)
    grades, grade_bias = outputs[:, :GRADE_COUNT], linear.bias[:GRADE_COUNT]
    grades[:] = (grades - grade_bias) * compute_pooling_gains(windows)[:, None] + grade_bias
    shares = windows.sum_by_text(windows.counts, windows.pooling_weights / np.maximum(windows.counts[:, LENGTH], 1))
    ngrams, trigrams, novel = np.maximum(windows.text_counts[:, [NGRAMS, TRIGRAMS, NOVEL_TRIGRAMS]], 1).T
    # The amount of content is measured in novel trigrams, which repeating a text does not increase.
    statistics = [
        np.log(np.minimum(novel, _MAX_NOVEL_TRIGRAMS / 2)),
        (novel / _MAX_NOVEL_TRIGRAMS).clip(0.5, 1),
        ngrams / trigrams,
        shares[:, TRIGRAMS],
        np.sqrt(shares[:, REPEATED_CHARS]),
    ]
    return np.hstack([outputs, np.transpose(statistics), np.sqrt(shares[:, :CLASS_FEATURE_COUNT])])


def compute_format_1_features(windows: Windows, linear_outputs: np.ndarray) -> np.ndarray:
    """Return one row per window, as a model of format 1 was trained to read a text's first window."""
    counts = windows.counts
    class_counts = counts[:, : len(FORMAT_1_CLASSES)].copy()
    for subclass, parent in SUBCLASS_PARENTS.items():
        class_counts[:, FORMAT_1_CLASSES.index(parent)] += counts[:, CHARACTER_CLASSES.index(subclass)]
    length, ngrams, trigrams = (np.maximum(counts[:, [column]], 1) for column in (LENGTH, NGRAMS, TRIGRAMS))
    statistics = [np.log(length), np.log(trigrams), (ngrams - trigrams) / length, trigrams / length]
    return np.hstack([linear_outputs, *statistics, np.sqrt(class_counts / length)])
