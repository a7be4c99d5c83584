"""Fit the head to the features of held-out texts and of synthetic ones."""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from ko_edu_dagster.classifier.ngram.character_classes import CHARACTER_CLASSES
from ko_edu_dagster.classifier.ngram.features import CLASS_FEATURE_COUNT, GRADE_COUNT, STATISTIC_COUNT
from ko_edu_dagster.classifier.ngram.head import BLOCK_SIZE, CORRECTION, GATE, Head, apply_gate, sigmoid, standardize

CENTRE_COUNT = 2 * BLOCK_SIZE

_CORRECTION_PENALTY, _GATE_PENALTY = 0.8, 0.00002
_NEWTON_STEPS = 10
_CONCATENATION_WEIGHT = 0.9
_GATE_TEMPERATURE = 2
"""Divides the gate's log odds, so that its ceiling falls gradually, and already for a moderate risk of padding."""
_TOP_LABEL_MARGIN = 0.5
"""The highest label has no upper bound on quality, so its target lies this far above it."""
# Lists of keywords have short words without suffixes, and menus have separators, so the gate weights these most.
_GATE_CLASS_SCALES = {"space": 0.4, "syllable": 0.3, "last syllable": 0.7, "symbol": 0.25}
# For the grades, the word order, the statistics and the character classes.
_INVERSE_LENGTH_SCALES = np.hstack(
    [
        np.repeat([[0.4, 0.1, 0.14], [0.1, 0.3, 0.2]], (GRADE_COUNT, 1, STATISTIC_COUNT), axis=1),
        np.transpose([(0.08, _GATE_CLASS_SCALES.get(name, 0.06)) for name in CHARACTER_CLASSES[:CLASS_FEATURE_COUNT]]),
    ]
)


class Concatenations(NamedTuple):
    """Texts that were joined from held-out texts of one label.

    Attributes:
        features: One row per concatenation.
        part_features: One row per part, in the order of the concatenations.
        part_shares: Each part's share of its concatenation's length.
        part_counts: Each concatenation's number of parts.
    """

    features: np.ndarray
    part_features: np.ndarray
    part_shares: np.ndarray
    part_counts: np.ndarray

    def subtract_part_means(self, values: np.ndarray, part_values: np.ndarray) -> np.ndarray:
        """Return each concatenation's row of `values`, minus the weighted mean of its rows of `part_values`."""
        starts = self.part_counts.cumsum() - self.part_counts
        return np.asarray(values - np.add.reduceat(part_values * self.part_shares[:, None], starts))


def fit_head(
    features: np.ndarray,
    targets: np.ndarray,
    joined: Concatenations,
    excerpt_features: np.ndarray,
    negative_features: np.ndarray,
    uses_gate: bool,
) -> tuple[Head, np.ndarray]:
    """Return the head, and its leave-one-out output for each row of `features`.

    Args:
        features: Of texts that the linear model was not fitted to.
        targets: Their expected sums of grades.
        joined: In real data, longer texts have higher labels. To learn that length is not the cause, the correction is
            also fitted to give each of these the mean output of its parts.
        excerpt_features: Of parts of good texts, which the gate must pass.
        negative_features: Of padded texts, which the gate must stop.
        uses_gate: False where padding does not imply a low score. Under a rubric of toxicity, the gate would make any
            padded text harmless.
    """
    means, deviations = _compute_feature_moments(features)
    real_count, joined_end = len(features), len(features) + len(joined.features)
    all_features = np.concatenate([features, joined.features, excerpt_features, negative_features])
    z_scores, grade_sums = standardize(all_features, means, deviations), all_features[:, :GRADE_COUNT].sum(axis=1)
    is_negative = np.arange(len(z_scores)) >= len(z_scores) - len(negative_features)
    is_good = targets >= min(0.75 * GRADE_COUNT, targets.max())
    targets = targets + _TOP_LABEL_MARGIN * (targets == GRADE_COUNT)
    # An error of the gate matters most for a good text, and for a padded one whose grades are high.
    gate_weights = np.where(is_negative & (grade_sums > GRADE_COUNT / 2), 4.0, 1.0)
    gate_weights[:real_count] = np.where(is_good, 4, 1)
    gate_weights /= np.bincount(is_negative, gate_weights)[is_negative.astype(int)]
    # The number of BLAS threads would show in the last bits of the model.
    with threadpool_limits(1):
        scales = _INVERSE_LENGTH_SCALES[CORRECTION]
        centres, basis, prior = _build_kernel_basis(z_scores[:joined_end] * scales)
        part_basis = _compute_kernel(standardize(joined.part_features, means, deviations) * scales, centres)
        basis[real_count:] = _CONCATENATION_WEIGHT * joined.subtract_part_means(basis[real_count:], part_basis)
        increases = joined.subtract_part_means(joined.features, joined.part_features)[:, :GRADE_COUNT].sum(axis=1)
        residuals = np.concatenate([targets - grade_sums[:real_count], -_CONCATENATION_WEIGHT * increases])
        coefficients, errors = _fit_kernel_ridge(basis, prior, residuals)
        gate_centres, basis, prior = _build_kernel_basis(z_scores * _INVERSE_LENGTH_SCALES[GATE])
        gate_coefficients = fit_logistic_regression(basis, _GATE_PENALTY * prior, is_negative, gate_weights)
        gate_coefficients /= _GATE_TEMPERATURE
        log_odds = basis[:real_count] @ gate_coefficients
    # Where good texts are themselves lists or templates, relax the gate until 90% of them have a probability under 20%.
    gate_offset = np.maximum(np.quantile(log_odds[is_good], [0.9]) - np.log(0.2 / 0.8), 0)
    gate_offset = gate_offset if uses_gate else np.array([np.inf])
    head = Head(
        means,
        deviations,
        _INVERSE_LENGTH_SCALES,
        np.array([centres, gate_centres], np.float32),
        np.array([coefficients, gate_coefficients], np.float32),
        gate_offset,
    )
    return head, apply_gate(targets - errors[:real_count], log_odds - gate_offset)


def _compute_feature_moments(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation of each column of `features`."""
    # The floor keeps a character class that the training set almost lacks from dominating the distances.
    return features.mean(axis=0), np.maximum(features.std(axis=0), 0.02)


def _build_kernel_basis(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return centres drawn from `points`, the kernel values of all `points`, and the centres' Gram matrix."""
    centres = points[np.resize(np.random.default_rng(0).permutation(len(points)), CENTRE_COUNT)]
    return centres, _compute_kernel(points, centres), _compute_kernel(centres, centres) + 1e-4 * np.eye(CENTRE_COUNT)


def _compute_kernel(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    squared_distances = (points**2).sum(axis=1)[:, None] + (centres**2).sum(axis=1) - 2 * points @ centres.T
    return np.asarray(1 / (1 + squared_distances))


def _fit_kernel_ridge(basis: np.ndarray, prior: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients and the leave-one-out errors."""
    projection = np.linalg.solve(basis.T @ basis + _CORRECTION_PENALTY * prior, basis.T)
    coefficients, leverage = projection @ targets, (basis * projection.T).sum(axis=1)
    return coefficients, (targets - basis @ coefficients) / (1 - leverage)


def fit_logistic_regression(
    inputs: np.ndarray, penalty: np.ndarray, is_positive: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the coefficients of a logistic regression, fitted by Newton's method.

    Args:
        inputs: One row per sample.
        penalty: The matrix of the quadratic penalty on the coefficients.
        is_positive: Each sample's class.
        weights: Each sample's weight.
    """
    coefficients = np.zeros(inputs.shape[1])
    for _ in range(_NEWTON_STEPS):
        probabilities = sigmoid(inputs @ coefficients)
        gradient = inputs.T @ (weights * (probabilities - is_positive)) + penalty @ coefficients
        hessian = (inputs.T * (weights * probabilities * (1 - probabilities))) @ inputs + penalty
        coefficients -= np.linalg.solve(hessian, gradient)
    return coefficients
