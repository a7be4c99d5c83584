"""Unsupervised n-gram weights that separate real text from the same words in random order."""

from collections.abc import Sequence
from random import Random

import numpy as np

from ko_edu_dagster.classifier.ngram.kernels import NGRAMS
from ko_edu_dagster.classifier.ngram.windows import extract_ngrams
from ko_edu_dagster.classifier.text_buffer import pack_texts


class _NgramCounter:
    """The n-gram frequencies of `texts`, or of any subset of them."""

    def __init__(self, texts: Sequence[str], hash_bits: int) -> None:
        windows, ngrams = extract_ngrams(pack_texts(texts), hash_bits)
        self._ngrams_by_text = np.split(ngrams, windows.text_counts[:-1, NGRAMS].astype(np.int64).cumsum())
        self._totals = np.bincount(ngrams, minlength=1 << hash_bits)

    def count_ngrams(self, is_used: np.ndarray) -> np.ndarray:
        """Return the frequencies over the texts where `is_used`, in time proportional to the other texts."""
        unused = [ngrams for ngrams, used in zip(self._ngrams_by_text, is_used, strict=False) if not used]
        return self._totals - (np.bincount(np.concatenate(unused), minlength=len(self._totals)) if unused else 0)


class WordOrderCounts:
    """The n-grams of the NFC `texts`, and of `shuffle_count` copies of each with its words shuffled."""

    def __init__(self, texts: Sequence[str], hash_bits: int, shuffle_count: int) -> None:
        random = Random(0)
        self._original = _NgramCounter(texts, hash_bits)
        self._shuffled = [
            _NgramCounter([_shuffle_words(text, random) for text in texts], hash_bits) for _ in range(shuffle_count)
        ]

    def compute_weights(self, is_used: np.ndarray) -> np.ndarray:
        """Return each n-gram's log likelihood ratio of original to shuffled text, over the texts where `is_used`."""
        expected_counts = np.mean([copy.count_ngrams(is_used) for copy in self._shuffled], axis=0)
        return np.asarray(np.log((self._original.count_ngrams(is_used) + 1) / (expected_counts + 1)))


def _shuffle_words(text: str, random: Random) -> str:
    return " ".join(sorted(text.split(), key=lambda _: random.random()))
