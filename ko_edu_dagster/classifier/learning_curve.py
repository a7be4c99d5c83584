"""Measure a learning curve by training on random subsets of the labels."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from ko_edu_dagster.classifier.base import RANK_COLUMN, Classifier
from ko_edu_dagster.classifier.calibration import compute_sample_weights
from ko_edu_dagster.classifier.labels import LABEL_COLUMN
from ko_edu_dagster.classifier.loading import load_classifier
from ko_edu_dagster.classifier.text_buffer import pack_texts
from ko_edu_dagster.classifier.training import TooFewLabelsError, train_classifier
from ko_edu_dagster.metrics.learning_curve import summarize_learning_curve
from ko_edu_dagster.metrics.score_range import ScoreRange

MIN_TEST_COUNT = 20

_MIN_SUBSET_SIZE = 32
_MAX_SUBSET_SIZE = 16_000
"""Bounds the time that the curve adds to training on a large data set."""
_SUBSET_DIVISORS = (2, 4, 4, 8, 8)
"""Small subsets vary most, so each is drawn twice."""


def choose_subset_sizes(label_count: int) -> list[int]:
    """Return the sizes of the subsets to train on. Where the subsets are large, one of each size suffices."""
    largest = min(label_count, 2 * _MAX_SUBSET_SIZE)
    divisors = _SUBSET_DIVISORS if largest < _MAX_SUBSET_SIZE // 8 else (2, 8, 32)
    return [largest // divisor for divisor in divisors if largest // divisor >= _MIN_SUBSET_SIZE]


def measure_learning_curve(
    classifier: Classifier,
    train_files: Sequence[Path],
    test: pa.Table,
    *,
    score_range: ScoreRange,
    natural: Mapping[int, float] | None,
) -> dict[str, Any] | None:
    """Return the result of `summarize_learning_curve`, or None if there are too few labels for two points.

    Args:
        classifier: The model that was trained on all of `train_files`. The subsets train models of the same kind.
        train_files: Parquet files of labelled texts.
        test: `text` and `quality_score` of the test documents.
        score_range: The rubric's range.
        natural: The count or share of each label in real data, to which the test documents are weighted.
    """
    if len(test) < MIN_TEST_COUNT:
        return None
    rows = pl.scan_parquet(list(train_files), glob=False, hive_partitioning=False, row_index_name="index")
    label_count = rows.select(pl.len()).collect().item()
    if not (sizes := choose_subset_sizes(label_count)):
        return None
    texts, random = pack_texts(test["text"]), np.random.default_rng(0)
    subsets = [pl.Series(random.choice(label_count, size, replace=False), dtype=pl.UInt32) for size in sizes]
    sampled = rows.filter(pl.col("index").is_in(pl.concat(subsets).implode())).collect(engine="streaming")
    scores_by_count = {label_count: [classifier.compute_outputs(texts)[RANK_COLUMN]]}
    with tempfile.TemporaryDirectory() as directory:
        labels_path, model_path = Path(directory, "labels.parquet"), Path(directory, "model")
        for subset in subsets:
            sampled.filter(pl.col("index").is_in(subset.implode())).write_parquet(labels_path)
            try:
                train_classifier(
                    labels_path,
                    model_path,
                    kind=classifier.kind,
                    scale=score_range,
                    natural=natural,
                    detectors=classifier.uses_detectors,
                )
            except TooFewLabelsError:
                continue
            scores_by_count.setdefault(len(subset), []).append(
                load_classifier(model_path).compute_outputs(texts)[RANK_COLUMN]
            )
    if len(scores_by_count) < 2:
        return None
    labels = np.array(test[LABEL_COLUMN].to_pylist(), np.int64)
    return summarize_learning_curve(scores_by_count, labels, compute_sample_weights(labels, natural))
