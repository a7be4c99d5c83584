"""Fit the shipped spam model. `benchmarks/train_builtin.py` calls this; no command does."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from ko_edu_dagster.classifier.detectors.rules import load_keyword_table
from ko_edu_dagster.classifier.detectors.spam_model import FIRST_LANE, SpamModel, compute_window_features
from ko_edu_dagster.classifier.ngram.features import GRADE_COUNT, LinearModel
from ko_edu_dagster.classifier.ngram.head_training import fit_logistic_regression
from ko_edu_dagster.classifier.ngram.ridge import Ridge
from ko_edu_dagster.classifier.ngram.training import split_folds
from ko_edu_dagster.classifier.ngram.windows import WINDOW_SIZE, pack_weights, scan_windows
from ko_edu_dagster.classifier.ngram.word_order import WordOrderCounts
from ko_edu_dagster.classifier.text_buffer import normalize_nfc, pack_texts
from ko_edu_dagster.classifier.training_set import Example, open_training_set
from ko_edu_dagster.utils.progress import Progress

_HASH_BITS = 18
_MAX_CHARS = 8 * WINDOW_SIZE
_MAX_REFERENCE_TEXTS = 4000
_PENALTY = 0.1


class ReferenceCorpus(NamedTuple):
    """Word-order weights from ordinary Korean text, and a sample of that text which they were not fitted to."""

    word_order: np.ndarray
    held_out_texts: list[str]


def build_reference_corpus(corpus: Sequence[str]) -> ReferenceCorpus:
    """Fit the word-order weights to an unlabelled `corpus` that has no spam, holding out up to an eighth of it."""
    texts = [normalize_nfc(text[: 4 * WINDOW_SIZE]) for text in corpus if text.strip()]
    is_used = np.arange(len(texts)) % max(8, len(texts) // _MAX_REFERENCE_TEXTS) > 0
    word_order = WordOrderCounts(texts, _HASH_BITS, 1).compute_weights(is_used)
    return ReferenceCorpus(word_order, [texts[row][:WINDOW_SIZE] for row in np.flatnonzero(~is_used)])


def fit_spam_model(
    texts: Sequence[str], labels: np.ndarray, is_spam: np.ndarray, is_garbled: np.ndarray, reference: ReferenceCorpus
) -> SpamModel:
    """Return the spam model. Its logistic regression is fitted to linear outputs for held-out texts.

    Args:
        texts: The training texts.
        labels: Their quality labels, from 0 to 4.
        is_spam: Whether each is a gambling, adult, loan or SEO page.
        is_garbled: Whether each is machine-translated or spun.
        reference: From `build_reference_corpus`, on other texts.
    """
    # A training set reorders its texts, so each one's index travels as its label.
    with open_training_set(map(Example, texts, range(len(texts))), _MAX_CHARS) as training_set:
        order, all_rows = training_set.labels, np.arange(len(training_set))
        texts, labels, is_spam = training_set.read_strings(all_rows), labels[order], is_spam[order]
        targets = np.zeros((len(order), GRADE_COUNT))
        targets[:, 0], targets[:, 1] = is_spam, is_garbled[order]
        ridge, progress = Ridge(training_set, _HASH_BITS, targets), Progress("Training")

        def fit_linear_model(is_used: np.ndarray) -> LinearModel:
            ridge.reset_weights()
            ridge.fit(is_used, ridge.epoch_count, progress)
            weights = np.column_stack([ridge.weights[:, :2], reference.word_order])
            return LinearModel.quantize(weights, np.append(ridge.bias[:2], 0))

        feature_blocks, row_blocks = [], []
        for held_out in split_folds(5 * is_spam + labels):
            linear = fit_linear_model(~np.isin(all_rows, held_out))
            features, window_counts = _extract_features([texts[row] for row in held_out], linear)
            feature_blocks.append(features)
            row_blocks.append(np.repeat(held_out, window_counts))
        linear = fit_linear_model(np.ones(len(texts), bool))

    inputs, rows = np.concatenate(feature_blocks), np.concatenate(row_blocks)
    reference_features = _extract_features(reference.held_out_texts, linear)[0]
    # Every text has the same total weight, except that capping a useful one costs more.
    weights = np.where((labels >= 2) & ~is_spam, 2, 1)[rows] / np.bincount(rows)[rows]
    weights = np.concatenate([weights, np.ones(len(reference_features))])
    inputs = np.concatenate([inputs, reference_features])
    is_spam_window = np.pad(is_spam[rows], (0, len(reference_features)))
    penalty = _PENALTY * np.diag([1e-3, *np.ones(inputs.shape[1] - 1)])
    with threadpool_limits(1):
        return SpamModel(linear, fit_logistic_regression(inputs, penalty, is_spam_window, weights))


def _extract_features(texts: Sequence[str], linear: LinearModel) -> tuple[np.ndarray, np.ndarray]:
    """Return the features of every window of `texts`, and each text's number of windows."""
    weights = pack_weights(np.pad(linear.weights, ((0, 0), (FIRST_LANE, 0))))
    windows = scan_windows(pack_texts(texts), weights, keywords=load_keyword_table())
    return compute_window_features(windows, linear.predict_windows(windows, FIRST_LANE)), np.diff(windows.offsets)
