"""Train the GermanWeb classifier: low against high labels, with the middle label excluded and the classes balanced."""

import errno
import math
import os
import tempfile
from pathlib import Path
from typing import Any

import fasttext
import numpy as np

from ko_edu_dagster.classifier.fasttext.model import (
    HIGH_LABEL,
    LABEL_PREFIX,
    LOW_LABEL,
    NO_DETECTORS_TRAILER,
    format_input_line,
)
from ko_edu_dagster.classifier.fasttext.validation import validate_model_file
from ko_edu_dagster.classifier.training_set import TooFewLabelsError, TrainingJob
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.metrics.score_range import ScoreRange
from ko_edu_dagster.utils.progress import log

_MAX_LINES_PER_CLASS = 100_000


def split_classes(labels: np.ndarray, score_range: ScoreRange) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the `labels` below the middle of `score_range`, and of those above it."""
    return np.flatnonzero(labels < score_range.middle), np.flatnonzero(labels > score_range.middle)


def _choose_hyperparameters(line_count: int, word_count: int) -> dict[str, Any]:
    """fastText's defaults suit millions of lines; on a few thousand they stop before convergence."""
    return {
        "wordNgrams": 2,
        "dim": 16,
        "lr": 0.5,
        "epoch": int(np.clip(max(30_000 / line_count, min(400_000 / line_count, 5)), 2, 500)),
        "bucket": int(np.clip(word_count // 4, 10_000, 2_000_000)),
        "minCount": 2 if word_count < 100_000 else 3,
        # Several threads update the weights in a nondeterministic order.
        "thread": 1,
        "verbose": 0,
    }


def train_fasttext(job: TrainingJob, output_path: Path) -> None:
    """Fit a binary fastText model to `job` and write it to `output_path`.

    Raises:
        TooFewLabelsError: No label is below the middle of the score range, or none is above it.
    """
    training_set, middle = job.training_set, job.score_range.middle
    low_rows, high_rows = split_classes(training_set.labels, job.score_range)
    if not len(low_rows) or not len(high_rows):
        raise TooFewLabelsError(
            f"The labels have only one class for fastText, which separates scores below {middle:g} from those "
            f"above ({training_set.format_label_counts()}). Label more documents, or use the ngram kind."
        )
    # Oversample the smaller class rather than undersample the larger one: labels are expensive.
    class_size = min(max(len(low_rows), len(high_rows)), _MAX_LINES_PER_CLASS)
    rows = np.concatenate([np.resize(low_rows, class_size), np.resize(high_rows, class_size)])
    rows = np.random.default_rng(0).permutation(rows)
    with tempfile.NamedTemporaryFile(dir=output_path.parent, prefix=".") as file:
        word_count = 0
        for batch in np.array_split(rows, math.ceil(len(rows) / 1000)):
            for label, text in zip(training_set.labels[batch].tolist(), training_set.read_strings(batch), strict=True):
                line = format_input_line(text)
                word_count += line.count(" ") + 1
                file.write(f"{LABEL_PREFIX}{HIGH_LABEL if label > middle else LOW_LABEL} {line}\n".encode())
        file.flush()
        hyperparameters = _choose_hyperparameters(len(rows), word_count)
        log.info(
            f"Training fastText on {len(low_rows):,} low and {len(high_rows):,} high texts, "
            f"{hyperparameters['epoch']} epochs."
        )
        model = fasttext.train_supervised(file.name, **hyperparameters)
    model.save_model(str(output_path))
    try:
        validate_model_file(output_path)
    except (KoEduError, ValueError):
        # fastText ignores write errors.
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(output_path.parent)) from None
    if not job.uses_detectors:
        with output_path.open("ab") as model_file:
            model_file.write(NO_DETECTORS_TRAILER)
