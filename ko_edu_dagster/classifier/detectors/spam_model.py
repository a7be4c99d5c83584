"""The learned detector of SEO spam: a logistic regression over every window."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from ko_edu_dagster.classifier.detectors.rules import SPAM_TOPICS, compute_text_means, get_keyword_counts
from ko_edu_dagster.classifier.ngram.features import LINEAR_OUTPUT_COUNT, LinearModel
from ko_edu_dagster.classifier.ngram.head import sigmoid
from ko_edu_dagster.classifier.ngram.kernels import CLASS_COUNT, LENGTH, NGRAMS, REPEATED_CHARS, TRIGRAMS
from ko_edu_dagster.classifier.ngram.windows import Windows

SPAM_MODEL_FILE_NAME = "spam.safetensors"
FIRST_LANE = LINEAR_OUTPUT_COUNT
"""The spam model's weights follow an n-gram classifier's in each word, so that one scan serves both."""

_MIN_LENGTH = 150
"""Shorter texts hold too little evidence."""


@dataclass(frozen=True)
class SpamModel:
    """Estimates whether a text is a spam page.

    Attributes:
        linear: N-gram weights for three outputs: spam, machine-translated or spun text, and word order.
        coefficients: One per column of `compute_window_features`.
    """

    linear: LinearModel
    coefficients: np.ndarray

    def predict(self, windows: Windows) -> np.ndarray:
        """Return each text's mean probability of spam over its `windows`."""
        features = compute_window_features(windows, self.linear.predict_windows(windows, FIRST_LANE))
        # einsum does not use BLAS, whose rounding would depend on the batch.
        probabilities = sigmoid(np.einsum("wf,f->w", features, self.coefficients))
        return compute_text_means(windows, probabilities * (windows.counts[:, LENGTH] >= _MIN_LENGTH))

    def to_bytes(self) -> bytes:
        """Return the content of the model file."""
        linear = self.linear
        arrays = {"weights": linear.weights, "weight_scales": linear.weight_scales, "bias": linear.bias}
        return save({**arrays, "coefficients": self.coefficients})


def compute_window_features(windows: Windows, linear_outputs: np.ndarray) -> np.ndarray:
    """Return one row per window, from its counts and its `linear_outputs`. The first column is the intercept."""
    counts = windows.counts
    length, ngrams, trigrams = (np.maximum(counts[:, column], 1) for column in (LENGTH, NGRAMS, TRIGRAMS))
    spam, garbled, word_order = linear_outputs.T
    jargon = sum(get_keyword_counts(windows, f"{topic}_jargon") for topic in SPAM_TOPICS)
    topic_terms = get_keyword_counts(windows, "gambling_topic") + get_keyword_counts(windows, "adult_topic")
    loan_terms, solicitation, reporting = (
        get_keyword_counts(windows, group) for group in ("loan_topic", "solicitation", "reporting")
    )
    columns = [
        *(np.ones(len(counts)), spam, garbled, word_order / 4, word_order * 10 / np.sqrt(ngrams)),
        *(np.log(length / 1000), trigrams / length, ngrams / trigrams, np.sqrt(counts[:, REPEATED_CHARS] / length)),
        # The divisors set how much the penalty shrinks each coefficient.
        *(np.log1p(jargon / (1 + reporting)) / 2, np.log1p(loan_terms / (1 + reporting)) / 4),
        *(np.log1p(topic_terms * (reporting < 3)) / 10, np.log1p(solicitation) / 4),
    ]
    return np.hstack([np.ascontiguousarray(np.transpose(columns)), np.sqrt(counts[:, :CLASS_COUNT] / length[:, None])])


def load_spam_model(path: Path) -> SpamModel:
    """Load the file at `path`, written from `SpamModel.to_bytes`."""
    arrays = load_file(path)
    return SpamModel(LinearModel(arrays["weights"], arrays["weight_scales"], arrays["bias"]), arrays["coefficients"])
