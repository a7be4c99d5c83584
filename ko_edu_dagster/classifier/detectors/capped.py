"""Wrap a classifier so that the detectors cap its scores."""

from concurrent.futures import Executor
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ko_edu_dagster.classifier.base import RANK_COLUMN, Classifier, Predictions
from ko_edu_dagster.classifier.detectors import rules
from ko_edu_dagster.classifier.detectors.spam_model import SPAM_MODEL_FILE_NAME, load_spam_model
from ko_edu_dagster.classifier.ngram.character_classes import CHARACTER_CLASSES
from ko_edu_dagster.classifier.ngram.features import compute_text_features
from ko_edu_dagster.classifier.ngram.kernels import LENGTH
from ko_edu_dagster.classifier.ngram.model import NgramClassifier, load_ngram
from ko_edu_dagster.classifier.ngram.windows import WINDOW_SIZE, Windows, pack_weights, scan_windows
from ko_edu_dagster.classifier.registry import (
    BUILTIN_MODEL_PATH,
    CAP_REASON_COLUMN,
    CAP_REASONS,
    get_detectors_fingerprint,
)
from ko_edu_dagster.classifier.text_buffer import TextBuffer
from ko_edu_dagster.utils.hashing import hash_json

# A cap is a fraction of the way from a model's lowest score to its threshold. It falls from the first value of a pair
# to the second as the severity rises. On the scale 0-4, spam is capped at 1.95 to 0.45 and corrupt text at 2.7 to 0.45.
_SPAM_CAPS, _CORRUPTION_CAPS = (0.65, 0.15), (0.9, 0.15)
# The threshold and the saturation point of a probability.
_SPAM_PROBABILITIES, _PADDING_PROBABILITIES = (0.15, 0.9), (0.58, 0.9)
_MIN_PADDED_LENGTH = 250


class CappedClassifier(Classifier):
    """Limits the scores of `base` where a detector fires, and adds the column `cap_reason`, empty where none does.

    An n-gram classifier shares its scan with the detectors, and has its own gate against padding. Any other kind gets
    the gate of the builtin model. Other attributes are those of `base`.

    Args:
        base: A classifier of any kind whose higher scores are better.
        builtin_directory: Holds the builtin n-gram model and the spam model.
    """

    def __init__(self, base: Classifier, builtin_directory: Path = BUILTIN_MODEL_PATH.parent) -> None:
        self.base, self._builtin_directory = base, builtin_directory
        self.kind, self.lowest, self.highest, self.threshold = base.kind, base.lowest, base.highest, base.threshold
        self.digest = hash_json([base.digest, get_detectors_fingerprint(builtin_directory)])
        self._spam_model = load_spam_model(builtin_directory / SPAM_MODEL_FILE_NAME)
        self._keywords = rules.load_keyword_table()
        if isinstance(base, NgramClassifier) and base.window_size == WINDOW_SIZE:
            self._scan_model = base
        else:
            self._scan_model = load_ngram(builtin_directory / BUILTIN_MODEL_PATH.name, None)
        weights, spam_weights = self._scan_model.linear.weights, self._spam_model.linear.weights
        # A wider hash has the narrower one as its high bits.
        spam_weights = np.repeat(spam_weights, len(weights) // len(spam_weights), axis=0)
        self._weights = pack_weights(np.hstack([weights, spam_weights]))

    def compute_outputs(self, texts: TextBuffer) -> Predictions:
        windows = scan_windows(texts, self._weights, keywords=self._keywords)
        outputs = (
            self._scan_model.score_windows(windows)
            if self._scan_model is self.base
            else self.base.compute_outputs(texts)
        )
        severities = self._compute_severities(windows)
        fractions = np.ones(len(texts))
        for reason, severity in severities.items():
            caps = _SPAM_CAPS if reason.endswith("_spam") else _CORRUPTION_CAPS
            fractions = np.where(severity > 0, np.minimum(fractions, np.interp(severity, (0, 1), caps)), fractions)
        is_capped = fractions < 1
        ceilings = np.where(is_capped, self.lowest + fractions * (self.threshold - self.lowest), np.inf).round(6)
        outputs |= {name: np.minimum(outputs[name], ceilings) for name in ("score", RANK_COLUMN)}
        first_fired = np.argmax([severity > 0 for severity in severities.values()], axis=0)
        reasons = np.array(["", *severities], np.array(CAP_REASONS).dtype)
        return {**outputs, CAP_REASON_COLUMN: reasons[(first_fired + 1) * is_capped]}

    def create_executor(self) -> Executor | None:
        return self.base.create_executor()

    def get_uncapped(self) -> Classifier:
        return self.base

    def describe_method(self) -> str:
        return f"{self.base.describe_method()} In ko-edu, detectors of spam and corrupt text cap the score."

    def __getattr__(self, name: str) -> Any:
        return getattr(self.base, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_classifier, (self.base, str(self._builtin_directory), self.digest)

    def __repr__(self) -> str:
        return f"CappedClassifier({self.base!r})"

    def _compute_severities(self, windows: Windows) -> dict[str, np.ndarray]:
        """Return each detector's severities, most specific first: the first that fires is the `cap_reason`."""
        seo_severity = rules.grade_severity(self._spam_model.predict(windows), *_SPAM_PROBABILITIES)
        seo_severity = np.maximum(seo_severity, rules.detect_keyword_stuffing(windows))
        if not isinstance(self.base, NgramClassifier):
            features = compute_text_features(windows, self._scan_model.linear)
            # The gate has learnt from Korean prose, and takes a short text or a table of numbers for padding.
            lengths, syllables = windows.text_counts[:, [LENGTH, CHARACTER_CLASSES.index("syllable")]].T
            is_applicable = (lengths >= _MIN_PADDED_LENGTH) & (syllables > 0.15 * lengths)
            padding = self._scan_model.head.predict_padding(features) * is_applicable
            seo_severity = np.maximum(seo_severity, rules.grade_severity(padding, *_PADDING_PROBABILITIES))
        return {
            **{f"{topic}_spam": rules.detect_advertising(windows, topic) for topic in rules.SPAM_TOPICS},
            "mojibake": rules.detect_mojibake(windows),
            "replacement_characters": rules.detect_replacement_characters(windows),
            "repetition": rules.detect_repetition(windows),
            "seo_spam": seo_severity,
        }


@lru_cache(1)
def _unpickle_classifier(base: Classifier, builtin_directory: str, digest: str) -> CappedClassifier:
    """A worker process unpickles the classifier with every batch. `digest` keys this cache and that of `datasets`."""
    return CappedClassifier(base, Path(builtin_directory))
