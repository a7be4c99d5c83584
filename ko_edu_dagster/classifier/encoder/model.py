"""The encoder classifier, and its directory: safetensors and JSON only.

Loading reads the small files. torch and the encoder's weights are loaded when the first text needs them.
"""

import json
import threading
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import load_file, save

from ko_edu_dagster.classifier.base import RANK_COLUMN, Classifier, Predictions
from ko_edu_dagster.classifier.encoder.band import HeldOutScores
from ko_edu_dagster.classifier.encoder.device import hold_device
from ko_edu_dagster.classifier.encoder.head import Head, blend_predictions
from ko_edu_dagster.classifier.encoder.settings import HEADER_FILE_NAME
from ko_edu_dagster.classifier.ngram.model import NgramClassifier, load_ngram
from ko_edu_dagster.classifier.registry import list_model_files
from ko_edu_dagster.classifier.text_buffer import TextBuffer
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.utils.hashing import hash_file, hash_json
from ko_edu_dagster.utils.parallel import get_cpu_count
from ko_edu_dagster.utils.progress import Progress

if TYPE_CHECKING:
    from ko_edu_dagster.classifier.encoder.network import Network

FORMAT = 1
NGRAM_FILE_NAME, _HEAD_FILE_NAME, _NETWORK_DIRECTORY_NAME = "ngram.safetensors", "head.safetensors", "transformer"

_worker_state = threading.local()


@dataclass(frozen=True)
class EncoderSettings:
    """The header of a model directory.

    Attributes:
        base_model: The Hub id of the pretrained encoder, or the name of its directory.
        revision: Its Hub commit; None for a directory.
        is_fine_tuned: Whether the encoder's weights differ from the pretrained ones.
        ngram_weight: The n-gram score's share of the uncalibrated output.
        validation: The Spearman correlations of the `frozen` and `fine_tuned` models, if both were trained.
    """

    base_model: str
    revision: str | None
    is_fine_tuned: bool
    ngram_weight: float
    validation: dict[str, float | None] | None


class _DeviceExecutor(ThreadPoolExecutor):
    """Holds the device until `shutdown`, which also stops the running calls: on a CPU, one can take minutes."""

    def __init__(self) -> None:
        self._is_cancelled, self._lease = threading.Event(), ExitStack()
        self._lease.enter_context(hold_device())
        super().__init__(get_cpu_count(), initializer=setattr, initargs=(_worker_state, "event", self._is_cancelled))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if cancel_futures:
            self._is_cancelled.set()
        with self._lease:
            super().shutdown(wait, cancel_futures=cancel_futures)


class EncoderClassifier(Classifier):
    """Scores a text with both the encoder and the n-gram model. The score rounded down is the predicted label.

    Args:
        directory: What `write_encoder` wrote.

    Attributes:
        settings: The header.
        ngram: The n-gram model, which is a cascade's first stage.
        held_out: The scores to which a cascade's band is fitted.
    """

    kind = "encoder"

    def __init__(self, directory: Path) -> None:
        header = json.loads((directory / HEADER_FILE_NAME).read_text(encoding="utf-8"))
        if header["format"] > FORMAT:
            raise KoEduError(
                f"{directory} has model format {header['format']}; this version reads up to {FORMAT}. Upgrade ko-edu."
            )
        self.directory, self.settings = directory.absolute(), EncoderSettings(**header["settings"])
        self.digest = hash_json([header["settings"], _hash_files(directory)])
        if self.digest != header["digest"]:
            raise ValueError("its files do not match its checksum")
        self.ngram = load_ngram(directory / NGRAM_FILE_NAME, None)
        self.lowest, self.highest, self.threshold = self.ngram.lowest, self.ngram.highest, self.ngram.threshold
        self.uses_detectors = self.ngram.uses_detectors
        arrays = load_file(directory / _HEAD_FILE_NAME)
        self._head, self._calibration = Head.from_arrays(arrays), arrays["calibration"]
        self.held_out = HeldOutScores(*arrays["held_out"])
        self._network: Network | None = None
        self._lock = threading.Lock()

    def get_network(self) -> "Network":
        """Return the encoder, which the first call loads."""
        from ko_edu_dagster.classifier.encoder.network import load_network

        with self._lock:
            try:
                self._network = self._network or load_network(self.directory / _NETWORK_DIRECTORY_NAME)
            except (OSError, ValueError) as error:
                raise KoEduError(f"transformers cannot load the encoder in {self.directory}: {error}") from error
            return self._network

    def get_encoder_seconds(self) -> float:
        """Return the time that this object's encoder has run for."""
        return self._network.busy_seconds if self._network else 0.0

    def compute_outputs(self, texts: TextBuffer) -> Predictions:
        return self.refine_scores(texts, self.ngram.compute_outputs(texts)[RANK_COLUMN], np.ones(len(texts), bool))

    def refine_scores(self, texts: TextBuffer, ngram_ranks: np.ndarray, is_selected: np.ndarray) -> Predictions:
        """Return the full model's outputs for the selected `texts`, and the outputs of `ngram_ranks` for the others."""
        # A blank text keeps the lowest score.
        rows = np.array([row for row in np.flatnonzero(is_selected).tolist() if texts[row].strip()], int)
        ranks = ngram_ranks.astype(np.float64)
        if len(rows):
            outputs = blend_predictions(self._encode_rows(texts, rows), ranks[rows], self.settings.ngram_weight)
            ranks[rows] = np.interp(outputs, *self._calibration).round(6)
        return {"score": np.minimum(ranks, self.highest), RANK_COLUMN: ranks}

    def _encode_rows(self, texts: TextBuffer, rows: np.ndarray) -> np.ndarray:
        """Return the head's prediction for each of `rows`."""
        order, predictions = np.argsort(np.diff(texts.offsets)[rows], kind="stable"), []
        progress, cancellation = Progress("Encoding a batch", len(rows)), getattr(_worker_state, "event", None)
        with hold_device() as device:
            chunks = np.array_split(rows[order], -(-len(rows) // device.chunk_size))
            for features in self.get_network().extract_features([texts[row] for row in chunk] for chunk in chunks):
                if cancellation and cancellation.is_set():
                    raise CancelledError
                predictions.append(self._head.predict(features))
                progress.advance(len(features))
        return np.asarray(np.concatenate(predictions)[np.argsort(order)])

    def create_executor(self) -> Executor:
        return _DeviceExecutor()

    def describe_method(self) -> str:
        settings = self.settings
        revision = f" (revision `{settings.revision[:12]}`)" if settings.revision else ""
        return (
            f"A {'fine-tuned' if settings.is_fine_tuned else 'frozen'} `{settings.base_model}`{revision}, whose "
            "licence applies, reads several windows of a text and is combined with a regression on character "
            f"n-grams. It needs ko-edu's `encoder` extra. `score` ranges from {self.lowest} to {self.highest}; rounded "
            "down, it is the predicted label."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # The digest keys the cache of `datasets.map`.
        return load_encoder, (self.directory, None), {"digest": self.digest}

    def __repr__(self) -> str:
        return f"EncoderClassifier(base_model={self.settings.base_model!r}, digest={self.digest[:12]})"


def _hash_files(directory: Path) -> dict[str, str]:
    """Return the hashes of the model's own files. The directory may also hold a card, or a download's metadata."""
    paths = [directory / NGRAM_FILE_NAME, directory / _HEAD_FILE_NAME]
    paths += [path for path in list_model_files(directory / _NETWORK_DIRECTORY_NAME) if not path.name.startswith(".")]
    return {path.relative_to(directory).as_posix(): hash_file(path) for path in paths}


def write_encoder(
    directory: Path,
    settings: EncoderSettings,
    ngram: NgramClassifier,
    network: "Network",
    head: Head,
    calibration: np.ndarray,
    held_out: HeldOutScores,
) -> None:
    """Create the model `directory`, which must not exist. `calibration` holds the knots from `fit_calibration`."""
    directory.mkdir()
    network.save(directory / _NETWORK_DIRECTORY_NAME)
    (directory / NGRAM_FILE_NAME).write_bytes(ngram.to_bytes())
    arrays = {**head.to_arrays(), "calibration": calibration}
    arrays["held_out"] = np.array([held_out.ngram, held_out.full, held_out.weights])
    (directory / _HEAD_FILE_NAME).write_bytes(save(arrays))
    digest = hash_json([asdict(settings), _hash_files(directory)])
    header = {"format": FORMAT, "settings": asdict(settings), "digest": digest}
    (directory / HEADER_FILE_NAME).write_text(json.dumps(header, indent=1) + "\n", encoding="utf-8")


def load_encoder(path: Path, positive_label: str | None) -> EncoderClassifier:
    """Load the model directory at `path`. `positive_label` must be None."""
    if positive_label is not None:
        raise KoEduError("An encoder model has no labels. Omit --positive-label, or pass a fastText file as --model.")
    try:
        return EncoderClassifier(path)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise KoEduError(f"The model {path} is damaged ({error}). Download or train it again.") from error
