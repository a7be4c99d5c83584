"""Find leakage between the written splits. Deliberately shares no comparison code with `split_assignment`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.dedup.minhash import BAND_COUNT
from ko_edu_dagster.dedup.settings import DEFAULT_MIN_SIMILARITY
from ko_edu_dagster.project.split_assignment import load_row_signatures


def _read_fingerprints(paths: Sequence[Path]) -> pl.DataFrame:
    """Return `id` and the hashes of the whole text and of the judged prefix, computed from the written text."""
    text = pl.col("text")

    def read_row_groups() -> Iterator[pl.DataFrame]:
        for path in paths:
            with pq.ParquetFile(path) as file:
                for index in range(file.num_row_groups):
                    yield pl.DataFrame(file.read_row_group(index, ["id", "text", "judged_chars"]))

    return pl.concat(
        frame.select("id", whole_hash=text.hash(), prefix_hash=text.str.head(pl.col("judged_chars")).hash())
        for frame in read_row_groups()
    )


def _tabulate_bands(signatures: NDArray[np.uint32]) -> pl.DataFrame:
    """Return one row per signature and band: the signature's `index`, the `band`, and the sum of its values."""
    sums = signatures.reshape(len(signatures), BAND_COUNT, -1).sum(axis=2, dtype=np.uint64)
    indices, bands = np.indices(sums.shape)
    return pl.DataFrame({"index": indices.ravel(), "band": bands.ravel(), "sum": sums.ravel()})


def _find_near_duplicate_ids(snapshot: Snapshot, train: pl.DataFrame, test: pl.DataFrame) -> Iterator[str]:
    test_signatures = np.concatenate(list(load_row_signatures(snapshot, test)))
    test_bands = _tabulate_bands(test_signatures)
    for _, part_rows in train.group_by("source", "part"):
        for rows in part_rows.iter_slices(50_000):
            (signatures,) = load_row_signatures(snapshot, rows)
            pairs = _tabulate_bands(signatures).join(test_bands, on=["band", "sum"]).unique(["index", "index_right"])
            for batch in pairs.iter_slices(50_000):
                is_equal = signatures[batch["index"].to_numpy()] == test_signatures[batch["index_right"].to_numpy()]
                shares_band = is_equal.reshape(len(batch), BAND_COUNT, -1).all(axis=2).any(axis=1)
                is_near = shares_band & (is_equal.mean(1) >= DEFAULT_MIN_SIMILARITY)
                yield from rows["id"].gather(batch["index"].filter(is_near))


def find_leaked_ids(
    snapshot: Snapshot, annotated: pl.DataFrame, train_paths: Sequence[Path], test_paths: Sequence[Path]
) -> list[str]:
    """Return the train ids that share an id, a text or a judged prefix with a test row, or are near-duplicates of one.

    Args:
        snapshot: The project.
        annotated: `id`, `source`, `part` and `row` of the annotated documents, to locate their signatures.
        train_paths: The written files of the train split; not empty.
        test_paths: The written files of the test split; not empty.
    """
    train, test = _read_fingerprints(train_paths), _read_fingerprints(test_paths)
    leaked_ids = {leaked for column in train.columns for leaked in train.join(test, on=column, how="semi")["id"]}
    locations = annotated.select("id", "source", "part", "row")
    train_rows, test_rows = (locations.join(split, on="id", how="semi") for split in (train, test))
    return sorted(leaked_ids.union(_find_near_duplicate_ids(snapshot, train_rows, test_rows)))
