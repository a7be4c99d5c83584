"""Score with a fastText model: one from `ko-edu train`, or a third-party model with its positive label."""

import multiprocessing
import os
import re
import signal
import sys
import threading
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import fasttext
import numpy as np

from ko_edu_dagster.classifier.base import RANK_COLUMN, Classifier, Predictions
from ko_edu_dagster.classifier.fasttext.validation import validate_model_file
from ko_edu_dagster.classifier.text_buffer import TextBuffer, normalize_nfc
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.utils.hashing import hash_file
from ko_edu_dagster.utils.parallel import get_cpu_count

LABEL_PREFIX = "__label__"
HIGH_LABEL, LOW_LABEL = "high_quality", "low_quality"
NO_DETECTORS_TRAILER = b"ko-edu:detectors=false"
"""Appended to a model whose scores the detectors should not cap. fastText ignores bytes after a model."""

_CONTROL_TOKEN = re.compile(r"(?<![^ \t\r\v\f\0])(?:__label__[^ \t\r\v\f\0]*|</s>(?![^ \t\r\v\f\0]))")

# Lets a forked worker or an unpickled copy reuse a model that is already in memory.
_loaded_models: WeakValueDictionary[tuple[Path, str, str], "FastTextClassifier"] = WeakValueDictionary()
_last_unpickled: list["FastTextClassifier"] = []


def format_input_line(text: str) -> str:
    """Return `text` with spaces for newlines, and without tokens that fastText parses as a label or end of text."""
    line = text.replace("\n", " ")
    return _CONTROL_TOKEN.sub("", line) if LABEL_PREFIX in line or "</s>" in line else line


class FastTextClassifier(Classifier):
    """`score` is the probability of the positive label; `label` and `confidence` describe the most probable label."""

    kind = "fasttext"
    lowest, highest, threshold = 0.0, 1.0, 0.5

    def __init__(self, path: Path, positive_label: str | None = None) -> None:
        self.path = path.resolve()
        validate_model_file(path)
        try:
            self._model = fasttext.load_model(str(path))
        except (ValueError, RuntimeError, MemoryError) as error:
            raise KoEduError(f"fastText cannot load {path} ({error}). Download or train it again.") from error
        self.labels: list[str] = [label.removeprefix(LABEL_PREFIX) for label in self._model.get_labels()]
        self.positive_label = (positive_label or HIGH_LABEL).removeprefix(LABEL_PREFIX)
        if self.positive_label not in self.labels:
            raise KoEduError(
                f"{path} has no label {self.positive_label!r}. Name the label of good text with --positive-label: "
                f"{', '.join(self.labels[:20])}{', ...' if len(self.labels) > 20 else ''}."
            )
        with path.open("rb") as file:
            file.seek(-len(NO_DETECTORS_TRAILER), os.SEEK_END)
            # A third-party model may predict anything, such as the language.
            self.uses_detectors = self.positive_label == HIGH_LABEL and file.read() != NO_DETECTORS_TRAILER
        self._file_hash = hash_file(path)
        self.digest = f"{self._file_hash}:{self.positive_label}"
        _loaded_models[self._cache_key] = self

    def compute_outputs(self, texts: TextBuffer) -> Predictions:
        rows = [self._predict_line(format_input_line(normalize_nfc(texts[row]))) for row in range(len(texts))]
        # fastText adds 1e-5 to each probability, which can take it past 1.
        score, confidence = (np.array([row[column] for row in rows], float).clip(0, 1) for column in (0, 1))
        label = np.array([row[2] for row in rows], np.array(self.labels).dtype)
        return {"score": score, "label": label, "confidence": confidence, RANK_COLUMN: score}

    def create_executor(self) -> Executor | None:
        """Return a process pool, because fastText holds the GIL. Forked workers share the model's memory."""
        if sys.platform != "linux" or get_cpu_count() == 1 or multiprocessing.current_process().daemon:
            return None
        return ProcessPoolExecutor(get_cpu_count(), multiprocessing.get_context("fork"), _initialize_worker)

    def describe_method(self) -> str:
        return (
            "A fastText classifier of high labels against low ones, trained without the middle label. `score` is the "
            "probability of high."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_classifier, (str(self.path), self.positive_label, self._file_hash)

    def __repr__(self) -> str:
        return f"FastTextClassifier({str(self.path)!r}, positive_label={self.positive_label!r})"

    @property
    def _cache_key(self) -> tuple[Path, str, str]:
        return self.path, self.positive_label, self._file_hash

    @cached_property
    def _blank_prediction(self) -> tuple[float, float, str]:
        return 0.0, 1.0, next((label for label in self.labels if label != self.positive_label), "")

    def _predict_line(self, line: str) -> tuple[float, float, str]:
        if not line or line.isspace():
            return self._blank_prediction
        ranked = [
            (p, label.removeprefix(LABEL_PREFIX)) for p, label in self._model.f.predict(line + "\n", -1, 0.0, "replace")
        ]
        if not ranked:
            return self._blank_prediction
        return next((p for p, label in ranked if label == self.positive_label), 0.0), *ranked[0]


def _unpickle_classifier(path: str, positive_label: str, file_hash: str) -> FastTextClassifier:
    classifier = _loaded_models.get((Path(path), positive_label, file_hash)) or FastTextClassifier(
        Path(path), positive_label
    )
    if classifier._file_hash != file_hash:
        raise KoEduError(f"{path} has changed since it was loaded. Load it again.")
    _last_unpickled[:] = [classifier]
    return classifier


def _initialize_worker() -> None:
    """Make a worker ignore SIGINT, which its parent handles, and exit when the parent exits for any reason."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def exit_with_parent() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
