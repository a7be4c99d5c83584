"""A cascade: the n-gram model decides the clear cases, and the encoder those near a threshold."""

import threading
from concurrent.futures import Executor
from typing import Any

import numpy as np

from ko_edu_dagster.classifier.base import RANK_COLUMN, Classifier, Predictions
from ko_edu_dagster.classifier.encoder.band import fit_band
from ko_edu_dagster.classifier.encoder.model import EncoderClassifier
from ko_edu_dagster.classifier.encoder.settings import DECIDED_BY_COLUMN, CascadeSummary
from ko_edu_dagster.classifier.text_buffer import TextBuffer
from ko_edu_dagster.utils.hashing import hash_json


class CascadeClassifier(Classifier):
    """Gives the score of `full` within the band around `decision_threshold`, and its n-gram score elsewhere.

    Both scores are calibrated on the rubric's scale. The output column `decided_by` says which one a text has.
    """

    kind = EncoderClassifier.kind

    def __init__(self, full: EncoderClassifier, decision_threshold: float) -> None:
        self.full, self._decision_threshold = full, decision_threshold
        self.lowest, self.highest, self.threshold = full.lowest, full.highest, full.threshold
        self.uses_detectors = full.uses_detectors
        self.band = fit_band(full.held_out, decision_threshold, full.highest - full.lowest)
        self.digest = hash_json([full.digest, self.band.low, self.band.high])
        self._document_count = self._encoded_count = 0
        self._initial_seconds = full.get_encoder_seconds()
        self._lock = threading.Lock()

    def compute_outputs(self, texts: TextBuffer) -> Predictions:
        ngram_ranks = self.full.ngram.compute_outputs(texts)[RANK_COLUMN]
        is_selected = self.band.compute_mask(ngram_ranks)
        outputs = self.full.refine_scores(texts, ngram_ranks, is_selected)
        with self._lock:
            self._document_count += len(texts)
            self._encoded_count += int(is_selected.sum())
        return {**outputs, DECIDED_BY_COLUMN: np.where(is_selected, "encoder", "ngram")}

    def create_executor(self) -> Executor:
        return self.full.create_executor()

    def summarize_usage(self) -> CascadeSummary:
        """Return what this object has scored so far."""
        seconds = round(self.full.get_encoder_seconds() - self._initial_seconds, 3)
        return CascadeSummary(self._document_count, self._encoded_count, seconds, self.band.agreement)

    def __reduce__(self) -> tuple[Any, ...]:
        return CascadeClassifier, (self.full, self._decision_threshold)
