"""Partition keys and addresses that several assets share, derived from the config."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ko_edu_dagster.build.asset import Partitioning
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.project.config import SourceConfig

if TYPE_CHECKING:
    from ko_edu_dagster.project.project import Project

AUDIT = AssetPartition("judge_audit")
AGREEMENT = AssetPartition("judge_agreement")
TRAIN = AssetPartition("splits", "train")
TEST = AssetPartition("splits", "test")
REPORT = AssetPartition("report")


def get_source_partitions(source: SourceConfig, asset: str) -> list[AssetPartition]:
    """Return the partitions of `asset` for every part of `source`."""
    if source.parts == 1:
        return [AssetPartition(asset, source.name)]
    return [AssetPartition(asset, f"{source.name}/{index:04d}") for index in range(source.parts)]


def get_sibling_partitions(project: Project, partition: AssetPartition, asset: str) -> list[AssetPartition]:
    """Return the partitions of `asset` for every part of the source of `partition`."""
    return get_source_partitions(project.sources[partition.source], asset)


def get_shard_partitions(project: Project, source: SourceConfig) -> list[AssetPartition]:
    """Return the partitions of `annotations` for `source`."""
    shard_count = project.config.count_shards(source)
    return [AssetPartition("annotations", f"{source.name}/{index:04d}") for index in range(shard_count)]


def get_shard_path(project: Project, shard: AssetPartition) -> Path:
    """Return the table of `truncated` that lists the documents of the annotation `shard`."""
    return project.store.get_table_path(AssetPartition("truncated", shard.source), f"{shard.index:04d}")


def get_signatures_path(project: Project, partition: AssetPartition) -> Path:
    """Return the signature file of the part that `partition` names."""
    return project.store.get_directory(partition.with_asset("signatures")) / "signatures.arrow"


def delete_obsolete_partitions(project: Project, asset: str) -> set[AssetPartition]:
    """Delete the stored partitions of `asset` that the config no longer defines, and return those that it does.

    The caller holds the project's lock `discard`.
    """
    stored = project.store.list_stored_partitions(asset)
    # The config may have grown since this run read it.
    configured = {*project.graph.partitions[asset], *project.reload().graph.partitions[asset]}
    for partition in set(stored) - configured:
        project.store.delete_partition(partition)
    return configured


def _get_part_keys(project: Project) -> list[str | None]:
    return [partition.key for source in project.config.source for partition in get_source_partitions(source, "")]


BY_SOURCE_PART = Partitioning(get_keys=_get_part_keys, by_source=True)
"""One partition per source, or per part of a source with `parts` > 1."""
UNPARTITIONED = Partitioning(get_keys=lambda project: [None], by_source=False)
UNPARTITIONED_IF_JUDGING = Partitioning(
    get_keys=lambda project: [None] if project.judged_sources else [], by_source=False
)
