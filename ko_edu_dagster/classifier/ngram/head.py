"""The non-linear step from a text's features to one number.

Two small kernel machines read the features. The correction adjusts the sum of the grades, and the gate puts a ceiling
on texts that look padded. In a single model, the synthetic negatives would distort the scores of real texts.
"""

from dataclasses import dataclass

import numpy as np

from ko_edu_dagster.classifier.ngram.features import GRADE_COUNT
from ko_edu_dagster.utils.jit import compile_kernel

CORRECTION, GATE = 0, 1
BLOCK_SIZE = 192
"""The number of centres that fit in the L1 cache. A kernel machine has a multiple of it."""

_MAX_Z_SCORE = 4.0
# Maps the gate's probability that a text is padded to the maximum sum of its grades.
_GATE_CEILING = (0.0, 0.1, 0.4, 1.0), (6.0, 4.0, 2.0, 0.0)


@compile_kernel
def _add_kernel_sums(
    points: np.ndarray, centres: np.ndarray, coefficients: np.ndarray, terms: np.ndarray, outputs: np.ndarray
) -> None:
    """For each point, add to `outputs` the sum over one block of centres of coefficient / (1 + squared distance).

    A BLAS matrix product would round differently depending on the batch that a text is in. The number of
    features must be a multiple of 3.
    """
    for row in range(points.shape[0]):
        for centre in range(BLOCK_SIZE):
            terms[centre] = 1
        # Three features per pass, because the loop is bound by loads and stores.
        for triple in range(points.shape[1] // 3):
            axis = 3 * triple
            x, y, z = points[row, axis], points[row, axis + 1], points[row, axis + 2]
            for centre in range(BLOCK_SIZE):
                dx, dy, dz = x - centres[axis, centre], y - centres[axis + 1, centre], z - centres[axis + 2, centre]
                terms[centre] += dx * dx + dy * dy + dz * dz
        for centre in range(BLOCK_SIZE):
            terms[centre] = coefficients[centre] / terms[centre]
        total = 0.0
        for quad in range(BLOCK_SIZE // 4):
            total += (terms[4 * quad] + terms[4 * quad + 1]) + (terms[4 * quad + 2] + terms[4 * quad + 3])
        outputs[row] += total


@dataclass(frozen=True)
class Head:
    """The two kernel machines. The arrays that belong to one have a row for `CORRECTION` and a row for `GATE`.

    Attributes:
        feature_means: For standardising the features.
        feature_deviations: Likewise.
        inverse_length_scales: The distance that one standard deviation of each feature contributes.
        centres: The kernel centres.
        coefficients: One per centre.
        gate_offset: One number, subtracted from the gate's log odds.
    """

    feature_means: np.ndarray
    feature_deviations: np.ndarray
    inverse_length_scales: np.ndarray
    centres: np.ndarray
    coefficients: np.ndarray
    gate_offset: np.ndarray

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return the uncalibrated score of each row of `features`."""
        grade_sums = features[:, :GRADE_COUNT].sum(axis=1)
        z_scores = standardize(features, self.feature_means, self.feature_deviations)
        correction, log_odds = (self._evaluate_machine(machine, z_scores) for machine in (CORRECTION, GATE))
        return apply_gate(grade_sums + correction, log_odds - self.gate_offset)

    def predict_padding(self, features: np.ndarray) -> np.ndarray:
        """Return the gate's probability that the text of each row of `features` is padded."""
        z_scores = standardize(features, self.feature_means, self.feature_deviations)
        return sigmoid(self._evaluate_machine(GATE, z_scores) - self.gate_offset)

    def _evaluate_machine(self, machine: int, z_scores: np.ndarray) -> np.ndarray:
        points = np.ascontiguousarray(z_scores * self.inverse_length_scales[machine], np.float32)
        outputs, scratch = np.zeros(len(points)), np.empty(BLOCK_SIZE, np.float32)
        for start in range(0, self.centres.shape[1], BLOCK_SIZE):
            block = slice(start, start + BLOCK_SIZE)
            centres, coefficients = self.centres[machine, block].T.copy(), self.coefficients[machine, block].copy()
            _add_kernel_sums(points, centres, coefficients, scratch, outputs)
        return outputs


def standardize(features: np.ndarray, means: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """Return the clipped z-scores of `features`."""
    return np.asarray(((features - means) / deviations).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE))


def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    """Convert `log_odds` to probabilities."""
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2)


def apply_gate(grade_sums: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """Return `grade_sums`, each limited by the ceiling for its `log_odds` of being padded."""
    return np.asarray(np.minimum(grade_sums, np.interp(sigmoid(log_odds), *_GATE_CEILING)))
