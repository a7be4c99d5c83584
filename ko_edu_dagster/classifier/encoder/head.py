"""The head on the encoder's features, and its combination with the n-gram model's score."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields

import numpy as np

from ko_edu_dagster.classifier.encoder.kernel import GaussianKernel

FeatureReader = Callable[[], Iterable[np.ndarray]]
"""Yields the features of every training text, in chunks of consecutive rows, on each call."""

_PENALTIES = np.geomspace(0.01, 100, 17)


@dataclass(frozen=True)
class Head:
    """Predicts a label as `inputs @ weights + bias`. The inputs are the similarities of `kernel`, or the features."""

    weights: np.ndarray
    bias: float
    kernel: GaussianKernel | None = None

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return one prediction per row of `features`."""
        inputs = self.kernel.compute_similarities(features) if self.kernel else features
        return np.asarray(inputs @ self.weights + self.bias)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the parameters by name."""
        return {"weights": self.weights, "bias": np.array([self.bias]), **(vars(self.kernel) if self.kernel else {})}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Head":
        """Return the head whose `to_arrays` is among `arrays`."""
        kernel_arrays = [arrays[field.name] for field in fields(GaussianKernel) if field.name in arrays]
        return cls(arrays["weights"], arrays["bias"].item(), GaussianKernel(*kernel_arrays) if kernel_arrays else None)


@dataclass(frozen=True)
class RidgeFit:
    """A head, its leave-one-out predictions, and the mean and standard deviation of each of its inputs."""

    head: Head
    held_out_predictions: np.ndarray
    means: np.ndarray
    deviations: np.ndarray


def fit_ridge(
    read_features: FeatureReader,
    labels: np.ndarray,
    is_used: np.ndarray,
    held_out: np.ndarray,
    kernel: GaussianKernel | None = None,
) -> RidgeFit:
    """Fit a ridge regression, in one pass and in memory independent of the number of texts.

    Args:
        read_features: The features of all texts.
        labels: Their labels.
        is_used: Which texts to fit.
        held_out: Indices of used texts. The penalty minimises their leave-one-out error.
        kernel: Makes it a kernel ridge regression. Without one, it is linear in the standardised features.
    """
    label_mean, text_count, start = labels[is_used].mean(), is_used.sum(), 0
    is_held_out, samples = np.isin(np.arange(len(labels)), held_out), []
    sums = gram = products = np.zeros(())
    for chunk in map(kernel.compute_similarities, read_features()) if kernel else read_features():
        span = slice(start, start := start + len(chunk))
        samples.append(chunk[is_held_out[span]])
        features = chunk[is_used[span]].astype(np.float64)
        sums, gram = sums + features.sum(axis=0), gram + features.T @ features
        products = products + (labels[span][is_used[span]] - label_mean) @ features
    means = sums / text_count
    scatter = gram - text_count * np.outer(means, means)
    deviations = np.sqrt(scatter.diagonal().clip(0) / text_count) + 1e-6
    scaling = kernel.compute_whitening() if kernel else np.diag(1 / deviations / np.sqrt(len(means)))
    eigenvalues, eigenvectors = np.linalg.eigh(scaling.T @ scatter @ scaling)
    basis = scaling @ eigenvectors
    # One column per candidate penalty.
    inverses = 1 / (eigenvalues.clip(0)[:, None] + _PENALTIES)
    coefficients = (products @ basis)[:, None] * inverses
    projected = (np.concatenate(samples)[np.argsort(np.argsort(held_out))] - means) @ basis
    leverages = 1 / text_count + projected**2 @ inverses
    errors = ((labels[held_out] - label_mean)[:, None] - projected @ coefficients) / (1 - leverages)
    best = (errors**2).sum(axis=0).argmin()
    weights = basis @ coefficients[:, best]
    head = Head(weights, float(label_mean - means @ weights), kernel)
    return RidgeFit(head, labels[held_out] - errors[:, best], means, deviations)


def blend_predictions(encoder_outputs: np.ndarray, ngram_scores: np.ndarray, ngram_weight: float) -> np.ndarray:
    """Return the uncalibrated output of the full model."""
    return np.asarray((1 - ngram_weight) * encoder_outputs + ngram_weight * ngram_scores)


def fit_ngram_weight(encoder_outputs: np.ndarray, ngram_scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the `ngram_weight`, from 0 to 1, whose blend of held-out predictions correlates best with `labels`."""
    candidates = np.linspace(0, 1, 51)
    errors = [compute_squared_errors(blend_predictions(encoder_outputs, ngram_scores, w), labels) for w in candidates]
    return float(candidates[np.mean(errors, axis=1).argmin()].round(2))


def compute_squared_errors(outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each text's squared error after the best increasing affine map, since `outputs` are calibrated later."""
    outputs, labels = outputs - outputs.mean(), labels - labels.mean()
    return np.asarray((labels - max(outputs @ labels, 0) / (outputs @ outputs + 1e-12) * outputs) ** 2)
