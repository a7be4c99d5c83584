"""Drop the documents of one part that duplicate an earlier, kept one, and assign every document its id."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ko_edu_dagster.assets.signatures import read_texts
from ko_edu_dagster.build.asset import BuildContext, Dependencies, Hooks, MaterializeResult, Metadata, asset
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.build.trace_spec import Step, TracedDocument
from ko_edu_dagster.dedup.settings import LARGEST_CLUSTER_COUNT
from ko_edu_dagster.project.checks import DOCUMENTS_ADD_UP, IDS_ARE_UNIQUE, check_documents_add_up, check_ids_are_unique
from ko_edu_dagster.project.clusters import count_clusters, get_cluster_size
from ko_edu_dagster.project.partitions import BY_SOURCE_PART, get_signatures_path, get_source_partitions
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.project.row_filters import DROPPED_TABLE, KEPT_COLUMNS, make_row_filter_trace

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

    from ko_edu_dagster.dedup.key_index import KeyIndex
    from ko_edu_dagster.dedup.persistent_index import PartInput

_INDEX_NAME = "dedup_index"


def _get_dependencies(project: Project, partition: AssetPartition) -> Dependencies:
    index = project.graph.partition_indices[partition]
    previous = project.graph.partitions[partition.asset][index - 1] if index else None
    return Dependencies([partition.with_asset("signatures")], [partition.with_asset("documents")], previous=previous)


def _get_settings(snapshot: Snapshot, partition: AssetPartition) -> Metadata:
    source = snapshot.project.sources[partition.source]
    # Only the note on an unmet quota depends on `take`.
    return {"min_similarity": source.min_similarity, "take": source.take}


def _describe_drop(values: dict[str, Any]) -> str:
    return f"dropped as a duplicate of {values['duplicate_of']} (similarity {values['similarity']:.2f})"


_ROW_FILTER_TRACE = make_row_filter_trace("deduplicated", _describe_drop)


def _look_up_step(snapshot: Snapshot, document: TracedDocument) -> Step | None:
    """Add `cluster_size` to the step of a kept document that has duplicates."""
    step = _ROW_FILTER_TRACE.look_up(snapshot, document)
    if step and step.facts.get("kept") and document.id and (size := get_cluster_size(snapshot, document.id)) > 1:
        return replace(step, facts={**step.facts, "cluster_size": size})
    return step


def _format_step(values: dict[str, Any]) -> list[str]:
    if "cluster_size" in values:
        return [f"kept, from a cluster of {values['cluster_size']:,} documents"]
    return _ROW_FILTER_TRACE.format_lines(values)


def _make_part_input(snapshot: Snapshot, partition: AssetPartition) -> PartInput:
    import pyarrow as pa

    from ko_edu_dagster.dedup.persistent_index import PartInput
    from ko_edu_dagster.project.document_ids import assign_document_ids

    source = snapshot.project.sources[partition.source]
    documents_path = snapshot.store.get_table_path(partition.with_asset("documents"))

    def assign_ids(key_index: KeyIndex, first_index: int) -> pa.LargeStringArray:
        ids = assign_document_ids(source.name, documents_path, key_index if source.parts > 1 else None, first_index)
        return ids.to_arrow().cast(pa.large_string())

    return PartInput(
        snapshot.get_fingerprint(partition),
        get_signatures_path(snapshot.project, partition),
        source.min_similarity,
        lambda: read_texts(documents_path),
        assign_ids,
    )


def _decide_documents(snapshot: Snapshot, partition: AssetPartition) -> tuple[pl.Series, pl.DataFrame]:
    """Extend the index up to `partition`. Return the ids of its documents, and its `dropped` table."""
    import polars as pl

    from ko_edu_dagster.dedup.persistent_index import deduplicate_last_part

    partitions = snapshot.graph.partitions[partition.asset][: snapshot.graph.partition_indices[partition] + 1]
    parts = [_make_part_input(snapshot, earlier) for earlier in partitions]
    with snapshot.store.lock(_INDEX_NAME, "Another run is extending the deduplication index; waiting for it."):
        id_chunks, matches = deduplicate_last_part(
            snapshot.store.cache / _INDEX_NAME, parts, lambda: snapshot.require_unmodified_inputs(partition)
        )
    ids, dropped = pl.Series("id", id_chunks, pl.String), pl.DataFrame(matches)
    return ids, dropped.select(
        ids.gather(dropped["row"]),
        "row",
        pl.repeat("duplicate", len(dropped)).alias("reason"),
        "duplicate_of",
        "similarity",
        pl.Series("match_partition", [earlier.key for earlier in partitions]).gather(dropped["match_part"]),
        "match_row",
    )


def _get_quota_notes(snapshot: Snapshot, partition: AssetPartition) -> list[str]:
    """Only a source's last part knows how many documents all its parts yielded."""
    source = snapshot.project.sources[partition.source]
    if not source.take or partition.index < source.parts - 1:
        return []
    count = sum(snapshot.get_metadata(part)["documents"] for part in get_source_partitions(source, "documents"))
    return [f"take = {source.take:,}, but the source has only {count:,} documents."] if count < source.take else []


@asset(
    name="deduplicated",
    group="corpus",
    kinds={"polars", "parquet"},
    description="One row per kept document. A dropped one is recorded with the earlier, kept one that it resembles.",
    columns={**KEPT_COLUMNS, "partition_cluster_size": ("int", "1 plus its duplicates in the same partition")},
    row_count_key="kept",
    checks=[DOCUMENTS_ADD_UP, IDS_ARE_UNIQUE],
    code_version=2,
    pool="cpu",
    partitions=BY_SOURCE_PART,
    dependencies=_get_dependencies,
    settings=_get_settings,
    trace=replace(_ROW_FILTER_TRACE, look_up=_look_up_step, format_lines=_format_step),
    hooks=Hooks(),
)
def materialize_deduplicated(context: BuildContext) -> MaterializeResult:
    import polars as pl

    from ko_edu_dagster.writers.tables import write_table

    store, partition = context.store, context.partition
    ids, dropped = _decide_documents(context.snapshot, partition)
    clusters = count_clusters(dropped.lazy())
    own_clusters = clusters.filter(partition=partition.key).select("row", partition_cluster_size="cluster_size")
    kept = (
        pl.DataFrame({"id": ids, "row": pl.int_range(len(ids), eager=True)})
        .join(dropped, on="row", how="anti", maintain_order="left")
        .join(own_clusters, on="row", how="left", maintain_order="left")
        .with_columns(pl.col("partition_cluster_size").fill_null(1))
    )
    files = [store.get_table_path(partition), store.get_table_path(partition, DROPPED_TABLE)]
    write_table(files[0], kept.to_arrow())
    write_table(files[1], dropped.to_arrow())

    counts_by_source: Counter[str] = Counter()
    for key, count in dropped["match_partition"].value_counts().iter_rows():
        counts_by_source[AssetPartition(partition.asset, key).source] += count
    largest = clusters.head(LARGEST_CLUSTER_COUNT).select(kept_id="id", dropped_here=pl.col("cluster_size") - 1)
    metadata = {
        "documents": len(ids),
        "dropped": len(dropped),
        "kept": len(kept),
        "duplicate_rate": round(len(dropped) / max(len(ids), 1), 4),
        "duplicates_of": {name: counts_by_source[name] for name in context.project.sources if name in counts_by_source},
        "largest_clusters": largest.to_dicts(),
    }
    counts = context.snapshot.get_metadata(partition.with_asset("documents"))
    checks = [
        check_documents_add_up(counts["read"], rejected=counts["rejected"], dropped=len(dropped), kept=len(kept)),
        check_ids_are_unique(ids),
    ]
    return MaterializeResult(files, metadata, checks, _get_quota_notes(context.snapshot, partition))
