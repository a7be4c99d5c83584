"""Locate and read the outputs of the `filtered` asset."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.project.project import Project

if TYPE_CHECKING:
    import polars as pl

DECISIONS_TABLE = "scores"
"""`row`, `score`, `rank_score` and `passed` of each document that every row filter kept, in row order."""


def get_filtered_path(project: Project, partition: AssetPartition) -> Path:
    """Return the file in `filtered/` that holds the passing documents of the part that `partition` names."""
    return project.filtered / partition.source / f"{partition.index:04d}.parquet"


def scan_decisions(project: Project, partition: AssetPartition) -> pl.LazyFrame:
    """Scan `DECISIONS_TABLE` of the part that `partition` names.

    Its rows with `passed` correspond, in order, to the rows of `get_filtered_path(project, partition)`.
    """
    import polars as pl

    path = project.store.get_table_path(partition.with_asset("filtered"), DECISIONS_TABLE)
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)
