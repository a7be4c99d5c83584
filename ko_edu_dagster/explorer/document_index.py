"""A cached table with one row per input row and no text, which every list in the explorer queries.

Each part of `documents` has one file under `.cache/explorer/`, named by the hashes of the outputs that it joins.
"""

import threading
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from ko_edu_dagster.build.manifest_store import Manifest
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.lineage.search import get_document_ids, get_searchable_partitions
from ko_edu_dagster.project.filter_outputs import scan_decisions
from ko_edu_dagster.project.partitions import TEST, TRAIN, get_shard_partitions
from ko_edu_dagster.project.row_filters import DROPPED_TABLE, get_row_filters
from ko_edu_dagster.project.stored_outputs import ROW_INDEX, get_readable_manifest, scan_tables
from ko_edu_dagster.utils.atomic_write import write_atomically
from ko_edu_dagster.utils.hashing import hash_json

INDEX_SCHEMA = pl.Schema(
    {
        "source": pl.String(),
        "partition": pl.String(),
        "row": pl.Int64(),
        "id": pl.String(),
        "outcome": pl.String(),
        "reason": pl.String(),
        "duplicate_of": pl.String(),
        "score": pl.Float64(),
        "rank_score": pl.Float64(),
        "cap_reason": pl.String(),
        "quality_score": pl.Int64(),
        "split": pl.String(),
    }
)
"""For the outcome `rejected`, `row` indexes the part's rejected rows and `id` is null."""

_write_lock = threading.Lock()


def get_outcome_labels(snapshot: Snapshot) -> dict[str, str]:
    """Return the label of each value of `outcome`. A row filter after deduplication is named by its asset."""
    later_filters = {asset.name: f"dropped by {asset.name}" for asset in get_row_filters(snapshot.project)[1:]}
    outcomes = {"passed": "passed", "missed": "filtered out", "duplicate": "duplicate", **later_filters}
    return outcomes | {"rejected": "rejected", "pending": "not filtered yet"}


def scan_index(snapshot: Snapshot, source: str | None = None) -> pl.LazyFrame:
    """Scan the index of `source` (default: every source) in input order, which `ROW_INDEX` numbers."""
    partitions = [part for part in get_searchable_partitions(snapshot) if source in (None, part.source)]
    if not partitions:
        return pl.LazyFrame(schema=INDEX_SCHEMA).with_row_index(ROW_INDEX)
    return scan_tables([get_index_path(snapshot, partition) for partition in partitions])


def get_index_path(snapshot: Snapshot, partition: AssetPartition) -> Path:
    """Return the index file of a readable `partition` of `documents`, and write it first if it is outdated."""
    manifests = _get_readable_inputs(snapshot, partition)
    key = hash_json([str(INDEX_SCHEMA), {str(other): manifest.content for other, manifest in manifests.items()}])
    directory = snapshot.store.cache / "explorer" / snapshot.store.get_directory(partition).name
    path = directory / f"{key}.parquet"
    with _write_lock:
        if not path.exists():
            for outdated_path in directory.glob("*.parquet"):
                outdated_path.unlink()
            with write_atomically(path) as temporary_path:
                _build_index(snapshot, partition, manifests).write_parquet(temporary_path, compression="lz4")
    return path


def _get_readable_inputs(snapshot: Snapshot, partition: AssetPartition) -> dict[AssetPartition, Manifest]:
    project = snapshot.project
    names = ["documents", *(asset.name for asset in get_row_filters(project)), "scores", "filtered"]
    shards = get_shard_partitions(project, project.sources[partition.source])
    inputs = [*map(partition.with_asset, names), *shards, *((TRAIN, TEST) if shards else ())]
    return {other: manifest for other in inputs if (manifest := get_readable_manifest(snapshot, other))}


def _build_index(
    snapshot: Snapshot, partition: AssetPartition, manifests: dict[AssetPartition, Manifest]
) -> pl.DataFrame:
    rows = pl.int_range(manifests[partition].metadata["documents"], eager=True)
    index = pl.LazyFrame({"row": rows, "id": get_document_ids(snapshot, partition, rows)})
    for frame in _scan_joined_tables(snapshot, partition, manifests):
        index = index.join(frame, on=frame.collect_schema().names()[0], how="left", maintain_order="left")
    # A column is absent while the asset that provides it is not built.
    optional_columns = {"passed": pl.Boolean, "filtered_score": pl.Float64, "dropped_by": pl.String}
    index = pl.concat([index, pl.LazyFrame(schema={**INDEX_SCHEMA, **optional_columns})], how="diagonal_relaxed")
    verdict = pl.col("passed").replace_strict({True: "passed", False: "missed"}, default="pending")
    index = index.with_columns(
        outcome=pl.coalesce("dropped_by", verdict),
        score=pl.coalesce("score", "filtered_score"),
        rank_score=pl.coalesce("rank_score", "filtered_score"),
    )
    rejected = scan_tables(snapshot.store.get_table_path(partition, "rejected")).select(
        "reason", row=ROW_INDEX, outcome=pl.lit("rejected")
    )
    return (
        pl.concat([index, rejected], how="diagonal_relaxed")
        .with_columns(source=pl.lit(partition.source), partition=pl.lit(partition.key))
        .select(pl.col(name).cast(dtype) for name, dtype in INDEX_SCHEMA.items())
        .collect()
    )


def _scan_joined_tables(
    snapshot: Snapshot, partition: AssetPartition, manifests: dict[AssetPartition, Manifest]
) -> Iterator[pl.LazyFrame]:
    """Yield a table for each readable downstream output. Its first column is the join key, `row` or `id`."""
    store = snapshot.store
    drops = [
        scan_tables(store.get_table_path(row_filter, DROPPED_TABLE)).select(
            "row",
            dropped_by=pl.lit(asset.name if position else "duplicate"),
            reason=pl.col("reason") if position else pl.lit(None, pl.String),
            duplicate_of=pl.lit(None, pl.String) if position else pl.col("duplicate_of"),
        )
        for position, asset in enumerate(get_row_filters(snapshot.project))
        if (row_filter := partition.with_asset(asset.name)) in manifests
    ]
    if drops:
        yield pl.concat(drops).unique("row", keep="first")
    if (scores := partition.with_asset("scores")) in manifests:
        yield scan_tables(store.get_table_path(scores)).select("row", "score", "rank_score", pl.col("^cap_reason$"))
    if partition.with_asset("filtered") in manifests:
        yield scan_decisions(snapshot.project, partition).select("row", "passed", filtered_score="score")
    if shard_paths := [store.get_table_path(other) for other in manifests if other.asset == "annotations"]:
        shards = (scan_tables(path).filter(part=partition.index).select("row", "quality_score") for path in shard_paths)
        yield pl.concat(shards).unique("row", keep="first")
    if TRAIN in manifests or TEST in manifests:
        yield snapshot.memoize("explorer_split_ids", lambda: _read_split_ids(snapshot, manifests)).lazy()


def _read_split_ids(snapshot: Snapshot, manifests: dict[AssetPartition, Manifest]) -> pl.DataFrame:
    frames = [
        scan_tables(snapshot.store.root / name).select("id", split=pl.lit(split.key))
        for split in (TEST, TRAIN)
        if split in manifests
        for name in manifests[split].files
    ]
    empty = pl.LazyFrame(schema={"id": pl.String, "split": pl.String})
    return pl.concat([empty, *frames]).unique("id", keep="first").collect()
