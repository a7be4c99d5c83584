"""Train the n-gram classifier: linear weights first, then a head and a calibration on texts held out of that fit."""

import math
from pathlib import Path
from random import Random

import numpy as np

from ko_edu_dagster.classifier.ngram.features import GRADE_COUNT, LinearModel, compute_text_features
from ko_edu_dagster.classifier.ngram.head_training import Concatenations, fit_head
from ko_edu_dagster.classifier.ngram.model import NgramClassifier, NgramSettings
from ko_edu_dagster.classifier.ngram.ridge import Ridge
from ko_edu_dagster.classifier.ngram.synthetic_texts import generate_excerpts, generate_padded_texts
from ko_edu_dagster.classifier.ngram.windows import WINDOW_SIZE, scan_windows
from ko_edu_dagster.classifier.ngram.word_order import WordOrderCounts
from ko_edu_dagster.classifier.text_buffer import TextBuffer, pack_texts
from ko_edu_dagster.classifier.training_set import DEFAULT_WINDOW, TrainingJob, TrainingSet
from ko_edu_dagster.utils.progress import Progress

_MIN_CALIBRATION_TEXTS = 5_000
"""Folds are held out in turn until they cover this many randomly sampled texts, or `_MAX_FOLD_SIZE` of any kind."""
_MAX_FOLD_SIZE = 20_000
_MAX_WORD_ORDER_TEXTS = 10_000
_MAX_CONCATENATIONS_PER_FOLD = 2_500


def train_ngram(job: TrainingJob, output_path: Path) -> None:
    """Fit an `NgramClassifier` to `job` and write it to `output_path`."""
    output_path.write_bytes(fit_ngram(job)[0].to_bytes())


def fit_ngram(job: TrainingJob) -> tuple[NgramClassifier, np.ndarray, np.ndarray]:
    """Return the classifier for `job`, the rows that were held out in turn, and their held-out, unclipped scores."""
    training_set, score_range = job.training_set, job.score_range
    text_count, labels = len(training_set), training_set.labels
    hash_bits = 18 if text_count < 20_000 else 20
    # Grade k says whether a text is past step k of the scale: what separates 0 from 1 does not separate 3 from 4.
    grade_sums = (labels - score_range.lowest) * GRADE_COUNT / (score_range.highest - score_range.lowest)
    ridge = Ridge(training_set, hash_bits, (grade_sums[:, None] - np.arange(GRADE_COUNT)).clip(0, 1))
    order_texts = training_set.read_strings(range(min(text_count, _MAX_WORD_ORDER_TEXTS)))
    word_order = WordOrderCounts(order_texts, hash_bits, min(_MAX_WORD_ORDER_TEXTS // len(order_texts), 4))
    folds, final_epoch_count = split_folds(labels, training_set.is_random_sample.mean()), ridge.epoch_count - 2
    progress = Progress("Training", text_count * (len(folds) * ridge.epoch_count + final_epoch_count), "steps")

    def fit_linear_model(is_used: np.ndarray, epoch_count: int) -> LinearModel:
        ridge.fit(is_used, epoch_count, progress)
        weights = np.column_stack([ridge.weights, word_order.compute_weights(is_used)])
        return LinearModel.quantize(weights, np.append(ridge.bias, 0))

    random, all_rows = Random(0), np.arange(text_count)
    negatives_per_fold = math.ceil(min(max(text_count, 1000), 3000) / len(folds))
    features, excerpt_features, negative_features, concatenations = [], [], [], []
    is_good = labels >= min(score_range.good, labels.max())
    is_low = ~is_good | (labels == labels.min())
    for fold_index, held_out in enumerate(folds):
        ridge.reset_weights()
        linear = fit_linear_model(~np.isin(all_rows, held_out), ridge.epoch_count)
        features.append(_extract_features(training_set.read_buffer(held_out), linear))
        low_texts = _sample_texts(training_set, held_out, labels == labels.min() if fold_index % 2 else is_low)
        # Padding may come from texts that the weights have never seen, or from texts that they have memorised.
        good_texts = _sample_texts(training_set, held_out if fold_index % 3 < 2 else all_rows, is_good)
        negatives = generate_padded_texts(low_texts, good_texts, negatives_per_fold, random)
        negative_features.append(_extract_features(pack_texts(negatives), linear))
        whole_texts = _sample_texts(training_set, held_out, is_good, None)
        excerpts = generate_excerpts(whole_texts, low_texts, negatives_per_fold // 2, random)
        excerpt_features.append(_extract_features(pack_texts(excerpts), linear))
        concatenations.append(_concatenate_texts(training_set, held_out, linear, random))
    linear = fit_linear_model(np.ones(text_count, bool), final_epoch_count)

    held_out, joined = np.concatenate(folds), Concatenations(*map(np.concatenate, zip(*concatenations, strict=True)))
    head, outputs = fit_head(
        np.concatenate(features),
        grade_sums[held_out],
        joined,
        np.concatenate(excerpt_features),
        np.concatenate(negative_features),
        uses_gate=job.uses_detectors,
    )
    calibration = job.calibrate_outputs(held_out, outputs)
    settings = NgramSettings(
        window=training_set.window,
        scale=(score_range.lowest, score_range.highest),
        label_counts=sorted(training_set.count_labels().items()),
        detectors=job.uses_detectors,
    )
    return NgramClassifier(settings, linear, head, calibration), held_out, np.interp(outputs, *calibration)


def split_folds(labels: np.ndarray, random_sample_share: float = 1) -> list[np.ndarray]:
    """Return the rows to hold out in turn, stratified by `labels`. Only `random_sample_share` of them calibrate."""
    fold_count = max(min(10, len(labels)), math.ceil(len(labels) / _MAX_FOLD_SIZE))
    held_out_count = _MIN_CALIBRATION_TEXTS / max(random_sample_share, _MIN_CALIBRATION_TEXTS / _MAX_FOLD_SIZE)
    used_fold_count = min(fold_count, math.ceil(held_out_count * fold_count / len(labels)))
    rows_by_label = np.argsort(labels, kind="stable")
    return [rows_by_label[fold::fold_count] for fold in range(used_fold_count)]


def _extract_features(texts: TextBuffer, linear: LinearModel) -> np.ndarray:
    return compute_text_features(scan_windows(texts, linear.packed_weights), linear)


def _concatenate_texts(
    training_set: TrainingSet, rows: np.ndarray, linear: LinearModel, random: Random
) -> Concatenations:
    """Join texts from `rows` that share a label, and extract the features of the results and of their parts."""
    labels = training_set.labels
    rows_by_label = {label: rows[labels[rows] == label].tolist() for label in np.unique(labels[rows])}
    groups = []
    for row in random.choices(rows.tolist(), k=min(math.ceil(len(rows) / 2), _MAX_CONCATENATIONS_PER_FOLD)):
        candidates = rows_by_label[labels[row]]
        parts = training_set.read_strings(random.sample(candidates, min(len(candidates), random.choice((2, 3, 5, 8)))))
        groups.append([part[: 2 * WINDOW_SIZE] for part in parts])
    return Concatenations(
        _extract_features(pack_texts(map("\n".join, groups)), linear),
        _extract_features(pack_texts(part for parts in groups for part in parts), linear),
        np.array([len(part) / sum(map(len, parts)) for parts in groups for part in parts]),
        np.array([len(parts) for parts in groups]),
    )


def _sample_texts(
    training_set: TrainingSet,
    preferred_rows: np.ndarray,
    is_eligible: np.ndarray,
    max_length: int | None = DEFAULT_WINDOW,
) -> list[str]:
    """Return up to 1,000 eligible texts from `preferred_rows`, or from all rows if none of those is eligible."""
    rows = preferred_rows[is_eligible[preferred_rows]]
    rows = rows if len(rows) else np.flatnonzero(is_eligible)
    return [text[:max_length] for text in training_set.read_strings(rows[:: math.ceil(len(rows) / 1000)])]
