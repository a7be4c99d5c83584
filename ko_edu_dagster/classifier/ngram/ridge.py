"""Ridge regression on pooled n-gram vectors by dual coordinate descent, which streams texts and needs no step size.

A text's vector is the weighted mean of its windows' L2-normalised n-gram sets, times its pooling gain.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ko_edu_dagster.classifier.ngram.features import GRADE_COUNT, compute_pooling_gains
from ko_edu_dagster.classifier.ngram.kernels import NGRAMS
from ko_edu_dagster.classifier.ngram.windows import extract_ngrams
from ko_edu_dagster.classifier.training_set import TrainingSet
from ko_edu_dagster.utils.jit import compile_kernel
from ko_edu_dagster.utils.parallel import map_ordered
from ko_edu_dagster.utils.progress import Progress

_CHUNK_SIZE = 1020
_CACHE_BYTES = 1 << 30


class _Chunk(NamedTuple):
    """The vectors of consecutive texts: each n-gram of window `w` has the value `window_values[w]`."""

    first_row: int
    ngrams: np.ndarray
    ngram_offsets: np.ndarray
    window_values: np.ndarray
    window_offsets: np.ndarray


@compile_kernel
def _compute_squared_norm(
    ngrams: np.ndarray, offsets: np.ndarray, values: np.ndarray, prior_variances: np.ndarray, scratch: np.ndarray
) -> float:
    """Return one text's squared norm under `prior_variances`. `scratch` is zero before and after."""
    for window in range(len(values)):
        for ngram in ngrams[offsets[window] : offsets[window + 1]]:
            scratch[ngram] += values[window]
    total = 0.0
    for ngram in ngrams[offsets[0] : offsets[len(values)]]:
        total += prior_variances[ngram] * scratch[ngram] * scratch[ngram]
        scratch[ngram] = 0
    return total


@compile_kernel
def _update_duals(
    ngrams: np.ndarray,
    ngram_offsets: np.ndarray,
    window_values: np.ndarray,
    window_offsets: np.ndarray,
    rows: np.ndarray,
    targets: np.ndarray,
    duals: np.ndarray,
    squared_norms: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
    prior_variances: np.ndarray,
    bias_variance: float,
    penalty: float,
    scratch: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Solve exactly for the duals of each of `rows` in turn. `weights` include the `prior_variances`."""
    for row in rows:
        first, last = window_offsets[row], window_offsets[row + 1]
        offsets, values = ngram_offsets[first : last + 1], window_values[first:last]
        if not squared_norms[row]:
            squared_norms[row] = _compute_squared_norm(ngrams, offsets, values, prior_variances, scratch)
        for output in range(GRADE_COUNT):
            steps[output] = targets[row, output] - bias[output] - penalty * duals[row, output]
        for window in range(len(values)):
            a = b = c = d = np.float32(0)
            for ngram in ngrams[offsets[window] : offsets[window + 1]]:
                a += weights[ngram, 0]
                b += weights[ngram, 1]
                c += weights[ngram, 2]
                d += weights[ngram, 3]
            for output, total in enumerate((a, b, c, d)):
                steps[output] -= total * values[window]
        for output in range(GRADE_COUNT):
            steps[output] /= squared_norms[row] + bias_variance + penalty
            duals[row, output] += steps[output]
            bias[output] += steps[output] * bias_variance
        for window in range(len(values)):
            value = values[window]
            a, b, c, d = steps[0] * value, steps[1] * value, steps[2] * value, steps[3] * value
            for ngram in ngrams[offsets[window] : offsets[window + 1]]:
                variance = prior_variances[ngram]
                weights[ngram, 0] += a * variance
                weights[ngram, 1] += b * variance
                weights[ngram, 2] += c * variance
                weights[ngram, 3] += d * variance


class Ridge:
    """Fits `GRADE_COUNT` outputs at once. N-grams are cached up to a fixed size, and otherwise extracted on each epoch.

    Args:
        training_set: The texts.
        hash_bits: The width of an n-gram hash.
        targets: One row per text and one column per output.
    """

    def __init__(self, training_set: TrainingSet, hash_bits: int, targets: np.ndarray) -> None:
        self._training_set, self._hash_bits, self._targets = training_set, hash_bits, targets
        self._cache: dict[int, _Chunk] = {}
        self._random = np.random.default_rng(0)
        self._chunk_starts = np.arange(0, len(training_set), _CHUNK_SIZE)
        self._prior_variances = self._estimate_prior_variances()
        self._squared_norms = np.zeros(len(training_set))
        # A larger training set has more hash collisions and gets fewer epochs; a stronger penalty suits both.
        self._penalty = 0.15 * max(len(training_set) / 1500, 1) ** 0.45
        self.epoch_count = max(math.ceil(1 + 1 / self._penalty), 4)
        self._bias_variance = min(200 / len(training_set), 1.0)
        self.reset_weights()

    def reset_weights(self) -> None:
        """Discard the fit."""
        self.weights = np.zeros((1 << self._hash_bits, GRADE_COUNT), np.float32)
        self.bias = self._targets.mean(axis=0)
        self._duals = np.zeros_like(self._targets)

    def fit(self, is_used: np.ndarray, epoch_count: int, progress: Progress) -> None:
        """Continue from the current weights for `epoch_count` epochs over the rows where `is_used` is true."""
        scratch = np.zeros(len(self.weights), np.float32), np.empty(GRADE_COUNT, np.float32)
        priors = self._prior_variances, self._bias_variance, self._penalty
        for _ in range(epoch_count):
            for chunk in self._iterate_chunks(self._random.permutation(self._chunk_starts)):
                span = slice(chunk.first_row, chunk.first_row + _CHUNK_SIZE)
                rows = self._random.permutation(np.flatnonzero(is_used[span]))
                state = self._targets[span], self._duals[span], self._squared_norms[span], self.weights, self.bias
                _update_duals(*chunk[1:], rows, *state, *priors, *scratch)
                progress.advance(len(state[0]))

    def _estimate_prior_variances(self) -> np.ndarray:
        """Return each weight's prior variance, which is low for n-grams in almost every window or in almost none."""
        frequencies, window_count, free_bytes = np.zeros(1 << self._hash_bits), 0, _CACHE_BYTES
        for chunk in self._iterate_chunks(self._chunk_starts):
            frequencies += np.bincount(chunk.ngrams, minlength=len(frequencies))
            window_count += len(chunk.window_values)
            if (free_bytes := free_bytes - chunk.ngrams.nbytes) >= 0:
                self._cache[chunk.first_row] = chunk
        inverse_frequencies = np.log((window_count + 1) / (frequencies + 1)).clip(0) + 1
        variances = (inverse_frequencies * (frequencies + 0.5) / (frequencies + 3)) ** 2
        return np.asarray(variances * frequencies.sum() / (variances * frequencies).sum(), np.float32)

    def _iterate_chunks(self, starts: np.ndarray) -> Iterator[_Chunk]:
        return map_ordered(self._load_chunk, starts.tolist(), ahead=4)

    def _load_chunk(self, first_row: int) -> _Chunk:
        if first_row in self._cache:
            return self._cache[first_row]
        rows = range(first_row, min(first_row + _CHUNK_SIZE, len(self._training_set)))
        windows, ngrams = extract_ngrams(self._training_set.read_buffer(rows), self._hash_bits)
        ngram_counts = windows.counts[:, NGRAMS]
        gains = np.repeat(compute_pooling_gains(windows), np.diff(windows.offsets))
        values = (gains * windows.pooling_weights / np.sqrt(np.maximum(ngram_counts, 1))).astype(np.float32)
        return _Chunk(first_row, ngrams, np.concatenate([[0], ngram_counts.cumsum()]), values, windows.offsets)
