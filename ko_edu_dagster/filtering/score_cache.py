"""The score cache: Parquet files with one row of classifier outputs per document, in input order.

The `scores` asset writes one file per partition, and `filter --top` one per input group.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ko_edu_dagster.classifier.base import RANK_COLUMN, Classifier
from ko_edu_dagster.classifier.registry import CAP_REASON_COLUMN
from ko_edu_dagster.classifier.text_buffer import pack_texts
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.filtering.scoring import append_columns, append_predictions, predict_batches
from ko_edu_dagster.utils.arrow_buffers import combine_chunks, to_numpy
from ko_edu_dagster.utils.progress import Progress
from ko_edu_dagster.writers.tables import open_table_writer

_READ_BATCH_ROWS = 1 << 16


def get_score_schema(classifier: Classifier) -> pa.Schema:
    """Return the columns that `classifier` outputs, including the ranking score."""
    return append_predictions(
        pa.Table.from_batches([], pa.schema([])), classifier.compute_outputs(pack_texts([]))
    ).schema


def write_scores(
    path: Path,
    classifier: Classifier,
    tables: Iterable[pa.Table],
    progress: Progress,
    key_schema: pa.Schema | None = None,
) -> None:
    """Score `tables` and write one cache file atomically.

    Args:
        path: The Parquet file to write.
        classifier: The model.
        tables: Batches with a `text` column and the columns of `key_schema`.
        progress: Advanced by each batch's row count.
        key_schema: The columns of `tables` to store before the classifier's outputs.
    """
    key_schema = key_schema or pa.schema([])
    with open_table_writer(path, pa.schema([*key_schema, *get_score_schema(classifier)])) as write:
        items = ((table["text"], table.select(key_schema.names)) for table in tables)
        for keys, outputs in predict_batches(classifier, items):
            write(append_predictions(keys, outputs))
            progress.advance(len(keys))


def read_ranks(paths: Sequence[Path]) -> Iterator[np.ndarray]:
    """Yield the unclipped ranking scores of the cache files `paths`, in batches."""
    for path in paths:
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(_READ_BATCH_ROWS, columns=[RANK_COLUMN], use_threads=False):
                yield to_numpy(batch[RANK_COLUMN])


def count_cap_reasons(path: Path) -> dict[str, int]:
    """Return the number of capped scores in the cache file `path`, by reason."""
    counts: Counter[str] = Counter()
    with pq.ParquetFile(path) as file:
        if CAP_REASON_COLUMN in file.schema_arrow.names:
            for batch in file.iter_batches(_READ_BATCH_ROWS, columns=[CAP_REASON_COLUMN]):
                counts.update(batch[CAP_REASON_COLUMN].drop_null().to_pylist())
    return dict(sorted(counts.items()))


class ScoreReader:
    """Reads one cache file sequentially, in slices of any length."""

    def __init__(self, path: Path) -> None:
        file = pq.ParquetFile(path)
        self._path, self._batches = path, file.iter_batches(_READ_BATCH_ROWS, use_threads=False)
        self._buffer, self._buffer_offset = pa.Table.from_batches([], file.schema_arrow), 0

    def read_slice(self, start: int, stop: int) -> pa.Table:
        """Return rows `start` to `stop`. `start` must not decrease from one call to the next."""
        while (end := self._buffer_offset + len(self._buffer)) < stop:
            if (batch := next(self._batches, None)) is None:
                raise KoEduError(
                    f"An input grew while it was being filtered: {self._path.name} has {end:,} scores for at least "
                    f"{stop:,} documents. Run the command again once the input is complete."
                )
            consumed_count = min(start, end) - self._buffer_offset
            self._buffer = pa.concat_tables([self._buffer.slice(consumed_count), pa.Table.from_batches([batch])])
            self._buffer_offset += consumed_count
        return self._buffer.slice(start - self._buffer_offset, stop - start)


def get_score_arrays(scores: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Return the `score` and ranking score columns of `scores` as NumPy arrays."""
    if not len(scores):
        return np.empty(0), np.empty(0)
    return to_numpy(combine_chunks(scores["score"])), to_numpy(combine_chunks(scores[RANK_COLUMN]))


def append_scores(rows: pa.Table, scores: pa.Table) -> pa.Table:
    """Append the output columns of `scores` to `rows`. The ranking score stays in the cache."""
    return append_columns(rows, scores.drop_columns(RANK_COLUMN))
