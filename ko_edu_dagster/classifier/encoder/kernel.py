"""A Gaussian kernel, which lets a ridge regression fit a nonlinear function of the encoder's features."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

MAX_LANDMARK_COUNT = 2048
_GAMMA = 0.25
"""Multiplies the mean squared difference between standardised features, which is 2 for two random texts."""
_JITTER = 1e-4
"""Keeps the kernel matrix positive definite when landmarks coincide."""


@dataclass(frozen=True)
class GaussianKernel:
    """Maps features to their similarity with each of `landmarks`, which are stored as `(features - means) * scales`."""

    landmarks: np.ndarray
    means: np.ndarray
    scales: np.ndarray

    def compute_similarities(self, features: np.ndarray) -> np.ndarray:
        """Return a float64 matrix with one row per row of `features` and one column per landmark."""
        return self._compare_points((features - self.means) * self.scales)

    def compute_whitening(self) -> np.ndarray:
        """Return the matrix that maps similarities to Nyström features, whose inner products approximate the kernel."""
        matrix = self._compare_points(self.landmarks.astype(np.float64)) + _JITTER * np.eye(len(self.landmarks))
        return np.linalg.inv(np.linalg.cholesky(matrix)).T

    def _compare_points(self, points: np.ndarray) -> np.ndarray:
        landmarks = self.landmarks.astype(np.float64)
        squared_norms = (points**2).sum(axis=1)[:, None] + (landmarks**2).sum(axis=1)
        return np.asarray(np.exp(2 * points @ landmarks.T - squared_norms))


def fit_kernel(chunks: Iterable[np.ndarray]) -> GaussianKernel:
    """Return a kernel whose landmarks are the first rows of the feature `chunks`, which must be in random order."""
    samples: list[np.ndarray] = []
    for chunk in chunks:
        samples.append(chunk)
        if sum(map(len, samples)) >= MAX_LANDMARK_COUNT:
            break
    features = np.concatenate(samples)[:MAX_LANDMARK_COUNT].astype(np.float64)
    means, scales = features.mean(axis=0), np.sqrt(_GAMMA / features.shape[1]) / (features.std(axis=0) + 1e-6)
    return GaussianKernel(((features - means) * scales).astype(np.float32), means, scales)
