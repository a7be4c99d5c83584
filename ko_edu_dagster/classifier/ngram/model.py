"""The n-gram classifier, and its safetensors file: arrays and one JSON header."""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ko_edu_dagster.classifier.base import RANK_COLUMN, Classifier, Predictions
from ko_edu_dagster.classifier.ngram.features import (
    FEATURE_COUNT,
    FORMAT_1_FEATURE_COUNT,
    LINEAR_OUTPUT_COUNT,
    LinearModel,
    compute_format_1_features,
    compute_text_features,
)
from ko_edu_dagster.classifier.ngram.head import BLOCK_SIZE, Head
from ko_edu_dagster.classifier.ngram.kernels import LENGTH
from ko_edu_dagster.classifier.ngram.windows import WINDOW_SIZE, Windows, scan_windows
from ko_edu_dagster.classifier.text_buffer import TextBuffer
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.metrics.score_range import SHIPPED_SCORE_RANGES, ScoreRange

FORMAT = 2
_HEADER_KEY = "ko-edu"
_FORMAT_1_ARRAY_NAMES = {
    "units": "weight_scales",
    "mean": "feature_means",
    "deviation": "feature_deviations",
    "reach": "inverse_length_scales",
    "heights": "coefficients",
    "leniency": "gate_offset",
}


@dataclass(frozen=True, kw_only=True)
class NgramSettings:
    """A model file's header.

    Attributes:
        format: The file format. A model of format 1 scores each window separately, and averages the scores.
        window: The number of leading characters of each training text that the model learnt from.
        scale: The rubric's lowest and highest score.
        label_counts: Pairs of a label and its number of training texts.
        detectors: Whether the detectors cap the scores by default. Format 1 does not record it.
    """

    format: int = FORMAT
    window: int
    scale: tuple[int, int]
    label_counts: list[tuple[int, int]]
    detectors: bool | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that the format has."""
        return {name: value for name, value in vars(self).items() if value is not None}


class NgramClassifier(Classifier):
    """Scores a whole text. The score rounded down is the predicted label.

    Args:
        settings: The header.
        linear: The n-gram weights.
        head: Maps features to an uncalibrated score.
        calibration: The knots from `fit_calibration`.
    """

    kind = "ngram"

    def __init__(self, settings: NgramSettings, linear: LinearModel, head: Head, calibration: np.ndarray) -> None:
        self.settings, self.linear, self.head, self.calibration = settings, linear, head, calibration
        self.scale = ScoreRange(*settings.scale)
        self.lowest, self.highest, self.threshold = self.scale.lowest, self.scale.highest, self.scale.good
        self.window_size = settings.window if settings.format == 1 else WINDOW_SIZE
        self.uses_detectors = self.scale in SHIPPED_SCORE_RANGES if settings.detectors is None else settings.detectors
        self.checksum = compute_checksum(settings.to_dict(), self._get_arrays())
        # Scores cached under a format 1 checksum are of the first window only.
        self.digest = f"{self.checksum}:{FORMAT}"

    def compute_outputs(self, texts: TextBuffer) -> Predictions:
        return self.score_windows(scan_windows(texts, self.linear.packed_weights, self.window_size))

    def score_windows(self, windows: Windows) -> Predictions:
        """Return the outputs for texts that were scanned with `linear` in the first lanes and with `window_size`."""
        if self.settings.format == 1:
            features = compute_format_1_features(windows, self.linear.predict_windows(windows))
            window_scores = self._score_features(features)
            ranks = windows.sum_by_text(window_scores[:, None], windows.pooling_weights)[:, 0]
        else:
            ranks = self._score_features(compute_text_features(windows, self.linear))
        ranks = np.where(windows.text_counts[:, LENGTH] > 0, ranks.round(6), self.lowest)
        return {"score": np.minimum(ranks, self.highest), RANK_COLUMN: ranks}

    def describe_method(self) -> str:
        return (
            f"A regression on the character n-grams of a whole text. `score` ranges from {self.lowest} to "
            f"{self.highest}; rounded down, it is the predicted label."
        )

    def to_bytes(self) -> bytes:
        """Return the content of the model file."""
        # One key, because safetensors writes several in a nondeterministic order.
        header = json.dumps({**self.settings.to_dict(), "digest": self.checksum})
        return save(self._get_arrays(), {_HEADER_KEY: header})

    def __reduce__(self) -> tuple[Any, ...]:
        # Equal models must pickle identically however they were made, or `datasets` misses its cache.
        return _build_classifier, (json.dumps(self.settings.to_dict()), self._get_arrays())

    def __repr__(self) -> str:
        return f"NgramClassifier(scale={self.scale}, format={self.settings.format}, digest={self.digest[:12]})"

    def _score_features(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(self.head.predict(features), *self.calibration))

    def _get_arrays(self) -> dict[str, np.ndarray]:
        arrays = {field.name: getattr(part, field.name) for part in (self.linear, self.head) for field in fields(part)}
        return {**arrays, "calibration": self.calibration}


def compute_checksum(settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> str:
    """Return the hash of `settings` and of the bytes of `arrays`, in order."""
    state = xxhash.xxh3_128(json.dumps(settings).encode())
    for array in arrays.values():
        state.update(array.tobytes())
    return state.hexdigest()


def _build_classifier(header: str, arrays: dict[str, np.ndarray]) -> NgramClassifier:
    settings = NgramSettings(**{key: value for key, value in json.loads(header).items() if key != "digest"})
    feature_count = FORMAT_1_FEATURE_COUNT if settings.format == 1 else FEATURE_COUNT
    hash_bits, centre_count = len(arrays["weights"]).bit_length() - 1, arrays["coefficients"].size // 2
    # The kernels do not check bounds, so every shape is validated here.
    expected_layout: dict[str, tuple[Any, ...]] = {
        "weights": (np.int8, (1 << hash_bits, LINEAR_OUTPUT_COUNT)),
        "calibration": (np.float64, (2, arrays["calibration"].size // 2)),
        **dict.fromkeys(("weight_scales", "bias"), (np.float64, (LINEAR_OUTPUT_COUNT,))),
        "centres": (np.float32, (2, centre_count, feature_count)),
        "coefficients": (np.float32, (2, centre_count)),
        "inverse_length_scales": (np.float64, (2, feature_count)),
        "gate_offset": (np.float64, (1,)),
        **dict.fromkeys(("feature_means", "feature_deviations"), (np.float64, (feature_count,))),
    }
    layout = {name: (array.dtype, array.shape) for name, array in arrays.items()}
    if layout != expected_layout or not 18 <= hash_bits <= 24 or centre_count % BLOCK_SIZE:
        raise ValueError("its arrays have unexpected shapes")
    if not isinstance(settings.window, int) or not 0 < settings.window < 1 << 31:
        raise ValueError(f"window={settings.window!r} is not a number of characters")
    linear = LinearModel(*(arrays[field.name] for field in fields(LinearModel)))
    head = Head(*(arrays[field.name] for field in fields(Head)))
    return NgramClassifier(settings, linear, head, arrays["calibration"])


def load_ngram(path: Path, positive_label: str | None) -> NgramClassifier:
    """Load the model file at `path`, of any format up to `FORMAT`. `positive_label` must be None."""
    if positive_label is not None:
        raise KoEduError("An ngram model has no labels. Omit --positive-label, or pass a fastText file as --model.")
    try:
        with safe_open(path, "np") as file:
            header = file.metadata()[_HEADER_KEY]
            settings, names = json.loads(header), file.keys()
            if settings["format"] > FORMAT:
                raise KoEduError(
                    f"{path} has model format {settings['format']}; this version reads up to {FORMAT}. Upgrade ko-edu."
                )
            arrays = {_FORMAT_1_ARRAY_NAMES.get(name, name): file.get_tensor(name) for name in names}
        classifier = _build_classifier(header, arrays)
        if classifier.checksum != settings["digest"]:
            raise ValueError("its content does not match its checksum")
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise KoEduError(f"The model {path} is corrupt ({error}). Download or train it again.") from error
    return classifier
