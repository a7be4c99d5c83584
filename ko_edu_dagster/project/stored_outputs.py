"""Read the last materialization of a partition, fresh or not, as long as its rows still index the stored documents."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ko_edu_dagster.build.manifest_store import Manifest
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot

if TYPE_CHECKING:
    import polars as pl

ROW_INDEX = "row_index"


def get_readable_manifest(snapshot: Snapshot, partition: AssetPartition) -> Manifest | None:
    """Return the partition's manifest, unless a file is corrupt or the documents that it indexes were replaced."""
    manifest = snapshot.get_manifest(partition)
    if not manifest or snapshot.get_state(partition).fresh:
        return manifest
    if snapshot.store.find_corrupt_file(manifest):
        return None
    for name, input_hash in manifest.inputs.items():
        asset, _, key = name.partition("/")
        if asset == "documents":
            documents = snapshot.get_manifest(AssetPartition(asset, key))
            if not documents or documents.content != input_hash:
                return None
        elif asset == "truncated" and partition.asset == "annotations":
            # A shard records the hash of its own table of `truncated`, and no hash of the documents.
            selection = get_readable_manifest(snapshot, AssetPartition(asset, key))
            if not selection or input_hash not in selection.files.values():
                return None
    return manifest


def scan_tables(paths: Path | Sequence[Path]) -> pl.LazyFrame:
    """Scan Parquet files lazily, with each row's position as the column `ROW_INDEX`."""
    import polars as pl

    path_list = [paths] if isinstance(paths, Path) else list(paths)
    return pl.scan_parquet(path_list, glob=False, hive_partitioning=False, row_index_name=ROW_INDEX)


def find_row(path: Path, columns: Sequence[str] | None = None, **values: object) -> dict[str, Any] | None:
    """Return the first row of the table at `path` whose columns equal `values`, or None.

    Args:
        path: A Parquet file.
        columns: The columns to return; default: all.
        **values: The expected value of each column to match.
    """
    rows = scan_tables(path).drop(ROW_INDEX).filter(**values)
    found = (rows.select(columns) if columns else rows).head(1).collect()
    return found.row(0, named=True) if len(found) else None
