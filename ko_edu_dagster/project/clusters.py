"""Duplicate clusters over the whole project. A cluster is a kept document with the documents dropped for it.

Later partitions add to the clusters of earlier ones, so the sizes are derived from all `dropped` tables.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.project.row_filters import DROPPED_TABLE

if TYPE_CHECKING:
    import polars as pl


def count_clusters(dropped: pl.LazyFrame) -> pl.DataFrame:
    """Return `id`, `cluster_size`, `partition` and `row` of each document that `dropped` names, largest first."""
    import polars as pl

    clusters = dropped.group_by(id="duplicate_of").agg(
        cluster_size=pl.len().cast(pl.Int64) + 1,
        partition=pl.col("match_partition").first(),
        row=pl.col("match_row").first(),
    )
    return clusters.sort("cluster_size", "id", descending=[True, False]).collect(engine="streaming")


def scan_duplicates(snapshot: Snapshot) -> pl.LazyFrame:
    """Scan the dropped documents of the fresh partitions of `deduplicated`."""
    import polars as pl

    partitions = [
        partition for partition in snapshot.graph.partitions["deduplicated"] if snapshot.get_state(partition).fresh
    ]
    if not partitions:
        return pl.LazyFrame(schema={"duplicate_of": pl.String, "match_partition": pl.String, "match_row": pl.Int64})
    paths = [snapshot.store.get_table_path(partition, DROPPED_TABLE) for partition in partitions]
    return pl.scan_parquet(paths, glob=False, hive_partitioning=False)


def get_cluster_size(snapshot: Snapshot, document_id: str) -> int:
    """Return 1 plus the number of documents that the fresh partitions dropped for the kept `document_id`."""
    import polars as pl

    return 1 + int(scan_duplicates(snapshot).filter(duplicate_of=document_id).select(pl.len()).collect().item())
