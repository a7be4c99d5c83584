"""The intermediate results of training, from which a run that was killed resumes."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ko_edu_dagster.classifier.training_set import TrainingSet
from ko_edu_dagster.utils.atomic_write import write_atomically
from ko_edu_dagster.utils.progress import Progress, log

if TYPE_CHECKING:
    from ko_edu_dagster.classifier.encoder.network import Network


def open_checkpoint(root: Path, key: str) -> Path:
    """Return the directory in `root` for the inputs that `key` identifies, and delete those of other inputs."""
    (directory := root / key).mkdir(parents=True, exist_ok=True)
    for other in set(root.iterdir()) - {directory}:
        shutil.rmtree(other, ignore_errors=True)
    return directory


class FeatureStore:
    """The frozen encoder's features of a training set, as one file per chunk of `chunk_size` texts in `directory`."""

    def __init__(self, directory: Path, training_set: TrainingSet, chunk_size: int) -> None:
        self._training_set, rows = training_set, range(len(training_set))
        self._chunks = {
            directory / f"features-{chunk_size}-{start}.npy": rows[start : start + chunk_size]
            for start in rows[::chunk_size]
        }

    def write_missing_chunks(self, network: "Network") -> None:
        """Extract the features that are not stored yet."""
        missing = {path: rows for path, rows in self._chunks.items() if not path.exists()}
        progress = Progress("Encoding", missing_count := sum(map(len, missing.values())))
        if stored_count := len(self._training_set) - missing_count:
            log.info(f"Resuming: the features of {stored_count:,} texts are stored.")
        chunks = (read_texts(self._training_set, rows) for rows in missing.values())
        for path, features in zip(missing, network.extract_features(chunks), strict=True):
            with write_atomically(path) as temporary, temporary.open("wb") as file:
                np.save(file, features)
            progress.advance(len(features))

    def read_chunks(self) -> Iterator[np.ndarray]:
        """Yield the features of every text, in order, some thousands at a time."""
        pending: list[np.ndarray] = []
        for index, path in enumerate(self._chunks, 1):
            pending.append(np.load(path))
            if len(pending) * len(pending[0]) >= 4096 or index == len(self._chunks):
                yield np.concatenate(pending)
                pending.clear()


def read_texts(training_set: TrainingSet, rows: range | np.ndarray) -> list[str]:
    """Return all that the judge saw of the texts at the indices `rows`."""
    texts = training_set.read_buffer(rows)
    return [texts[row] for row in range(len(texts))]
