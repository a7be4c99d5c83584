"""Train the encoder classifier: the n-gram model, a head on the frozen encoder, and then a fine-tuned alternative."""

import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from ko_edu_dagster.classifier.encoder.band import HeldOutScores
from ko_edu_dagster.classifier.encoder.checkpoint import FeatureStore, open_checkpoint, read_texts
from ko_edu_dagster.classifier.encoder.device import Device, hold_device
from ko_edu_dagster.classifier.encoder.head import (
    Head,
    blend_predictions,
    compute_squared_errors,
    fit_ngram_weight,
    fit_ridge,
)
from ko_edu_dagster.classifier.encoder.kernel import fit_kernel
from ko_edu_dagster.classifier.encoder.memory import GpuMemoryError, is_out_of_memory
from ko_edu_dagster.classifier.encoder.model import FORMAT, EncoderSettings, write_encoder
from ko_edu_dagster.classifier.encoder.settings import EncoderOptions, require_encoder_extra
from ko_edu_dagster.classifier.ngram.training import fit_ngram
from ko_edu_dagster.classifier.registry import hash_model
from ko_edu_dagster.classifier.training_set import TrainingJob, TrainingSet
from ko_edu_dagster.metrics.agreement import compute_spearman
from ko_edu_dagster.utils.progress import log

if TYPE_CHECKING:
    from ko_edu_dagster.classifier.encoder.network import Network

MIN_FINE_TUNING_LABELS = 500
"""With fewer, the validation share can neither compare two models nor calibrate one."""
_VALIDATION_SHARE, _MAX_VALIDATION_SIZE = 0.2, 5_000


@dataclass(frozen=True)
class _Candidate:
    """An encoder with its head, and held-out predictions of it and of the n-gram model for the training `rows`."""

    network: "Network"
    head: Head
    rows: np.ndarray
    encoder_outputs: np.ndarray
    ngram_scores: np.ndarray

    def blend(self, labels: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the best n-gram weight and its outputs. `labels` are those of the whole training set."""
        weight = fit_ngram_weight(self.encoder_outputs, self.ngram_scores, labels[self.rows])
        return weight, blend_predictions(self.encoder_outputs, self.ngram_scores, weight)


def train_encoder(job: TrainingJob, output_path: Path) -> None:
    """Fit an `EncoderClassifier` to `job` and write it to the directory `output_path`."""
    require_encoder_extra()
    from ko_edu_dagster.classifier.encoder.network import load_base_network

    options, training_set = EncoderOptions.from_mapping(job.options), job.training_set
    labels, revision, local_directory = training_set.labels, options.resolve_revision(), options.local_directory
    network = load_base_network(options, revision)
    base_identity = hash_model(local_directory) if local_directory else f"{options.base_model}@{revision}"
    checkpoint_root = job.checkpoint_directory or output_path.with_name(f"{output_path.name}.checkpoint")
    checkpoint = open_checkpoint(checkpoint_root, _hash_inputs(training_set, base_identity))
    ngram, held_out, ngram_scores = fit_ngram(job)
    with hold_device() as device:
        log.info(f"Encoding {len(labels):,} texts with {options.base_model} on the {device.name}.")
        features = FeatureStore(checkpoint, training_set, device.chunk_size)
        features.write_missing_chunks(network)
        kernel = fit_kernel(features.read_chunks())
        ridge = fit_ridge(features.read_chunks, labels, np.ones(len(labels), bool), held_out, kernel)
        chosen = frozen = _Candidate(network, ridge.head, held_out, ridge.held_out_predictions, ngram_scores)
        validation = None
        if device.is_gpu if options.fine_tune is None else options.fine_tune:
            chosen, validation = _try_fine_tuning(frozen, training_set, features, device, checkpoint)
    ngram_weight, outputs = chosen.blend(labels)
    calibration = job.calibrate_outputs(chosen.rows, outputs)
    is_used, weights = job.weigh_held_out_rows(chosen.rows)
    scores = HeldOutScores(chosen.ngram_scores[is_used], np.interp(outputs[is_used], *calibration), weights)
    name = local_directory.resolve().name if local_directory else options.base_model
    settings = EncoderSettings(name, revision, chosen is not frozen, ngram_weight, validation)
    write_encoder(output_path, settings, ngram, chosen.network, chosen.head, calibration, scores)
    shutil.rmtree(checkpoint_root, ignore_errors=True)


def _hash_inputs(training_set: TrainingSet, base_identity: str) -> str:
    state, rows = xxhash.xxh3_64(f"{FORMAT} {base_identity}".encode()), range(len(training_set))
    state.update(training_set.labels.tobytes())
    for start in rows[::1024]:
        texts = training_set.read_buffer(rows[start : start + 1024])
        state.update(texts.data.tobytes() + texts.offsets.tobytes())
    return state.hexdigest()


def is_improvement(outputs: np.ndarray, baseline_outputs: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether `outputs` predict `labels` better than `baseline_outputs`, by more than a standard error."""
    gains = compute_squared_errors(baseline_outputs, labels) - compute_squared_errors(outputs, labels)
    return bool(gains.mean() > gains.std() / math.sqrt(len(gains)))


def _try_fine_tuning(
    frozen: _Candidate, training_set: TrainingSet, features: FeatureStore, device: Device, checkpoint: Path
) -> tuple[_Candidate, dict[str, float | None] | None]:
    """Return the better of `frozen` and its fine-tuned copy, and both Spearman correlations on the validation share."""
    from ko_edu_dagster.classifier.encoder.fine_tuning import FineTuner

    labels = training_set.labels
    if len(labels) < MIN_FINE_TUNING_LABELS:
        log.info(f"The encoder stays frozen: fine-tuning needs {MIN_FINE_TUNING_LABELS} labels, not {len(labels)}.")
        return frozen, None
    # Validation also calibrates, so it takes randomly sampled texts first.
    order = np.random.default_rng(0).permutation(len(frozen.rows))
    order = order[np.argsort(~training_set.is_random_sample[frozen.rows[order]], kind="stable")]
    selected = order[: min(int(_VALIDATION_SHARE * len(labels)), _MAX_VALIDATION_SIZE)]
    rows = frozen.rows[selected]
    is_fitted = ~np.isin(np.arange(len(labels)), rows)
    fitted_rows = np.flatnonzero(is_fitted)
    initial = fit_ridge(features.read_chunks, labels, is_fitted, fitted_rows[:_MAX_VALIDATION_SIZE])
    try:
        network, head = FineTuner(frozen.network, initial, device).train(
            training_set, fitted_rows, checkpoint / "fine-tuning.pt"
        )
        chunks = (read_texts(training_set, chunk) for chunk in np.array_split(rows, -(-len(rows) // device.chunk_size)))
        predictions = np.concatenate(list(map(head.predict, network.extract_features(chunks))))
    except (GpuMemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        log.warning("The encoder stays frozen: the GPU has too little free memory to fine-tune it.")
        return frozen, None
    if not np.isfinite(predictions).all():
        log.warning("The encoder stays frozen: fine-tuning diverged.")
        return frozen, None
    tuned = _Candidate(network, head, rows, predictions, frozen.ngram_scores[selected])
    outputs = {"frozen": frozen.blend(labels)[1][selected], "fine_tuned": tuned.blend(labels)[1]}
    validation = {name: compute_spearman(values, labels[rows]) for name, values in outputs.items()}
    is_better = is_improvement(outputs["fine_tuned"], outputs["frozen"], labels[rows])
    kept_name = "fine-tuned" if is_better else "frozen"
    log.info(
        f"Spearman on {len(rows):,} validation texts: {validation['frozen'] or 0:.3f} frozen, "
        f"{validation['fine_tuned'] or 0:.3f} fine-tuned. Keeping the {kept_name} encoder."
    )
    return tuned if is_better else frozen, validation
