"""A document's id: `<source>:<key>`, with `~2`, `~3` on the repeats of a key within its source."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl
import xxhash

if TYPE_CHECKING:
    from ko_edu_dagster.dedup.key_index import KeyIndex


def assign_document_ids(source: str, file: Path, key_index: KeyIndex | None, first_index: int) -> pl.Series:
    """Return the ids of all documents of one part, without reading the earlier parts.

    Args:
        source: The source's name.
        file: The part's `documents` table.
        key_index: The keys of the earlier parts, to which this part's are added; None if the source has one part.
        first_index: The global index of the part's first document.
    """
    import numpy as np

    keys = _read_keys(file)
    occurrences = keys["occurrence"].to_numpy()
    if key_index is not None:
        seed = xxhash.xxh3_64_intdigest(source.encode())
        encoded_keys = keys["key"].cast(pl.Binary).to_list()
        hashes = np.array([xxhash.xxh3_64_intdigest(key, seed) for key in encoded_keys], np.uint64)
        unique_hashes, inverse = np.unique(hashes, return_inverse=True)
        occurrences = occurrences + key_index.count_values(unique_hashes)[inverse]
        order = np.argsort(hashes)
        key_index.add_entries(hashes[order], order + first_index)
    return format_document_ids(source, keys.with_columns(occurrence=occurrences))


def compute_document_ids(source: str, files: Sequence[Path], rows: pl.Series) -> pl.Series:
    """Return the ids of some documents without an index, by reading the keys of each earlier part in turn.

    Args:
        source: The source's name.
        files: Its `documents` tables, from the first part to the one that holds the documents.
        rows: Row indices in the last of `files`.
    """
    keys = _read_keys(files[-1])[rows]
    for file in files[:-1]:
        counts = (
            pl.scan_parquet(file, glob=False).filter(pl.col("key").is_in(keys["key"].implode())).group_by("key").len()
        )
        keys = keys.join(counts.collect(), on="key", how="left", maintain_order="left")
        keys = keys.select("key", pl.col("occurrence") + pl.col("len").fill_null(0))
    return format_document_ids(source, keys)


def _read_keys(file: Path) -> pl.DataFrame:
    """Return each document's `key`, and which `occurrence` of that key in `file` it is, from 1."""
    keys = pl.read_parquet(file, columns=["key"], glob=False)
    return keys.with_columns(occurrence=pl.col("key").cum_count().over("key").cast(pl.Int64))


def format_document_ids(source: str, keys: pl.DataFrame) -> pl.Series:
    """Return the ids in `source` for `keys`, which has `key` and its `occurrence` in the source, from 1."""
    key, occurrence = pl.col("key"), pl.col("occurrence")
    # A key that already ends in `~N` always gets a suffix, or `a~2` could identify two documents.
    needs_suffix = (occurrence > 1) | key.str.contains(r"~[0-9]+\z")
    suffix = pl.when(needs_suffix).then(pl.lit("~") + occurrence.cast(pl.String)).otherwise(pl.lit(""))
    return keys.select(id=pl.concat_str(pl.lit(f"{source}:"), key, suffix)).to_series()
