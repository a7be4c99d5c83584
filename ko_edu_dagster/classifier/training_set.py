"""The input of a kind's `train`. Texts are spilled to a temporary file, so memory does not grow with their size."""

import os
import tempfile
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import xxhash

from ko_edu_dagster.classifier.calibration import compute_sample_weights, fit_calibration
from ko_edu_dagster.classifier.text_buffer import TextBuffer, normalize_nfc, pack_bytes
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.metrics.score_range import ScoreRange

MIN_LABEL_COUNT = 20
DEFAULT_WINDOW = 3500
"""About 2,048 tokens of Korean: the prefix of each text that the judge of Ko-Edu-Annotation-500K saw."""

# A spreadsheet cell truncates a long text, so only this prefix identifies one.
_HASHED_CHARS = 16_000


class TooFewLabelsError(KoEduError):
    """There are too few labels, or too few of some class, to train on."""


class Example(NamedTuple):
    text: str
    label: int
    judged_chars: int | None = None
    is_random_sample: bool = True


@dataclass(frozen=True)
class TrainingSet:
    """Distinct labelled texts in hash order. Each is in NFC and truncated to the prefix that its judge saw.

    Attributes:
        labels: One integer label per text.
        is_random_sample: False for a text that was chosen for its score, such as one near a threshold.
        window: The typical number of characters that the judge saw.
        duplicate_count: How many examples were superseded by a later one with the same text.
    """

    labels: np.ndarray
    is_random_sample: np.ndarray
    window: int
    duplicate_count: int
    _file: IO[bytes]
    _byte_spans: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def read_buffer(self, rows: Iterable[int]) -> TextBuffer:
        """Return the texts at the indices `rows`."""
        descriptor = self._file.fileno()
        return pack_bytes([os.pread(descriptor, size, start) for start, size in self._byte_spans[list(rows)].tolist()])

    def read_strings(self, rows: Iterable[int]) -> list[str]:
        """Return the texts at the indices `rows`, each truncated to `window` characters."""
        texts = self.read_buffer(rows)
        return [texts[row][: self.window] for row in range(len(texts))]

    def count_labels(self) -> dict[int, int]:
        """Return the number of texts with each label."""
        labels, counts = np.unique(self.labels, return_counts=True)
        return dict(zip(labels.tolist(), counts.tolist(), strict=True))

    def format_label_counts(self) -> str:
        """Return the label counts as a phrase for a message."""
        return ", ".join(f"{count:,} scored {label}" for label, count in self.count_labels().items())


@dataclass(frozen=True)
class TrainingJob:
    """The arguments of `ClassifierKind.train`.

    Attributes:
        training_set: At least `MIN_LABEL_COUNT` texts, with at least two distinct labels.
        score_range: The rubric's range, which contains every label.
        natural_distribution: The count or share of each label in real data; None if the training set has that mix.
        uses_detectors: Whether spam and padding deserve a low score; the loaded model's `uses_detectors`.
        options: Settings of the kind's own, with keys from `ClassifierKind.option_names`.
        checkpoint_directory: The same path on every attempt, for a kind that resumes. The kind creates and deletes it.
    """

    training_set: TrainingSet
    score_range: ScoreRange
    natural_distribution: Mapping[int, float] | None
    uses_detectors: bool
    options: Mapping[str, Any]
    checkpoint_directory: Path | None = None

    def calibrate_outputs(self, rows: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return the knots of `fit_calibration` for a model's held-out `outputs` on the training set's `rows`."""
        is_used, weights = self.weigh_held_out_rows(rows)
        return fit_calibration(outputs[is_used], self.training_set.labels[rows][is_used], weights, self.score_range)

    def weigh_held_out_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a mask of the `rows` that represent real data, and their weights in the natural distribution.

        Only randomly sampled texts are used, unless there are too few of them.
        """
        labels, is_random = self.training_set.labels, self.training_set.is_random_sample
        if is_random[rows].sum() < MIN_LABEL_COUNT or np.ptp(labels[rows][is_random[rows]]) == 0:
            is_random = np.ones(len(labels), bool)
        held_out_labels = labels[rows][is_random[rows]]
        weights = compute_sample_weights(held_out_labels, self.natural_distribution or Counter(labels[is_random]))
        return is_random[rows], weights


@contextmanager
def open_training_set(
    examples: Iterable[Example], window: int | None = None, spill_directory: Path | None = None
) -> Iterator[TrainingSet]:
    """Spill `examples` to a temporary file and yield them as a `TrainingSet`.

    Args:
        examples: Labelled texts. Of several with the same text, the last is used; blank texts are skipped.
        window: The number of characters to keep of each text. By default, as many as its judge saw.
        spill_directory: Where the temporary file is created.
    """
    with tempfile.TemporaryFile(dir=spill_directory) as file:
        records = array("q")
        for text, label, judged_chars, is_random_sample in examples:
            # No character decomposes into more than four code points.
            prefix = normalize_nfc(text[: judged_chars or 4 * (window or DEFAULT_WINDOW)])
            prefix = prefix[: window or judged_chars or DEFAULT_WINDOW]
            if prefix.strip():
                start, size = file.tell(), file.write(prefix.encode(errors="replace"))
                was_truncated = 0 < (judged_chars or 0) < len(text)
                flags = bool(judged_chars), was_truncated, is_random_sample
                records.extend((_hash_text(text), start, size, label, len(prefix), *flags))
        file.flush()
        newest_first = np.frombuffer(records, np.int64).reshape(-1, 8)[::-1]
        distinct = newest_first[np.unique(newest_first[:, 0], return_index=True)[1]]
        labels, lengths, has_judged_chars, is_truncated, is_random = distinct[:, 3:].T
        window = window or _infer_window(lengths, has_judged_chars > 0, is_truncated > 0)
        yield TrainingSet(labels, is_random > 0, window, len(newest_first) - len(distinct), file, distinct[:, 1:3])


def _hash_text(text: str) -> int:
    """Return a 63-bit hash that survives a round trip of `text` through a spreadsheet or an editor."""
    canonical = normalize_nfc(text[:_HASHED_CHARS]).replace("\r", "").strip()
    return xxhash.xxh3_64_intdigest(canonical.encode(errors="replace")) >> 1


def _infer_window(lengths: np.ndarray, has_judged_chars: np.ndarray, is_truncated: np.ndarray) -> int:
    if not len(lengths):
        return DEFAULT_WINDOW
    if has_judged_chars.mean() >= 0.5:
        return int(np.median(lengths[is_truncated]) if is_truncated.any() else lengths.max())
    # Not the maximum: a few whole texts among many truncated ones are too few to learn a longer window from.
    return int(np.quantile(lengths, 0.95, method="higher"))
