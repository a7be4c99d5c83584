"""The metadata of a partition's materialization."""

import re
from pathlib import Path
from typing import Any

import dagster as dg

from ko_edu_dagster.build.manifest_store import Manifest
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.orchestration.links import get_explorer_links, get_partition_url
from ko_edu_dagster.orchestration.metadata_values import convert_values, make_table, make_text
from ko_edu_dagster.orchestration.namespace import Namespace
from ko_edu_dagster.project.partitions import get_sibling_partitions

_SAMPLE_ROW_COUNT = 3
_MAX_LIST_LENGTH = 100
_COLUMNS_BESIDE_TEXT = ("id", "key", "name", "quality_score", "score", "why", "text")
_HIDDEN_COLUMNS = ("part", "row", "text_hash", "input_key")
_MARKDOWN_PUNCTUATION = re.compile(r"[\\`*_\[\]<>&~|]")


def _read_first_rows(path: Path) -> list[dict[str, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    if path.suffix == ".arrow":
        with pa.memory_map(str(path)) as source:
            file = pa.ipc.open_file(source)
            if not file.num_record_batches or "signature" not in file.schema.names:
                return []
            # The other columns are 64-bit hashes, which exceed JavaScript's integers.
            return list(file.get_batch(0).select(["signature"]).slice(0, _SAMPLE_ROW_COUNT).to_pylist())
    with pq.ParquetFile(path) as file:
        return next((list(batch.to_pylist()) for batch in file.iter_batches(_SAMPLE_ROW_COUNT, use_threads=False)), [])


def _add_judged_texts(snapshot: Snapshot, source_name: str, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    import polars as pl

    from ko_edu_dagster.project.document_lookup import read_judged_texts

    texts = read_judged_texts(snapshot, source_name, pl.DataFrame(rows))
    return [row | {"text": text} for row, text in zip(rows, texts, strict=True)]


def _make_sample(snapshot: Snapshot, partition: AssetPartition, path: Path) -> dict[str, Any]:
    """Text gets a table with few columns, because Korean wraps after every other syllable in a narrow cell."""
    rows = _read_first_rows(path) if path.suffix in (".parquet", ".arrow") else []
    if not rows:
        return {}
    if {"part", "judged_chars", "quality_score"} <= rows[0].keys():
        rows = _add_judged_texts(snapshot, partition.source, rows)
    names = [name for name in rows[0] if name not in _HIDDEN_COLUMNS and any(row[name] is not None for row in rows)]
    main_names = [name for name in _COLUMNS_BESIDE_TEXT if name in names] if "text" in names else names
    tables = {"sample": make_table([{name: row[name] for name in main_names} for row in rows])} if names else {}
    if other_columns := [{"column": name, "value": rows[0][name]} for name in names if name not in main_names]:
        tables["sample_other_columns"] = make_table(other_columns)
    return tables


def _count_rows_by_file(snapshot: Snapshot, partition: AssetPartition) -> list[dict[str, Any]]:
    """Return the input files of a partition of `documents`, with their numbers of accepted and rejected rows."""
    import pyarrow.parquet as pq

    files: dict[str, dict[str, Any]] = {}
    for table_name in ("documents", "rejected"):
        with pq.ParquetFile(snapshot.store.get_table_path(partition, table_name)) as file:
            for batch in file.iter_batches(columns=["file"]):
                for count in batch["file"].value_counts().to_pylist():
                    row = files.setdefault(count["values"], {"file": count["values"], "documents": 0, "rejected": 0})
                    row[table_name] += count["counts"]
    rows = list(files.values())
    if others := rows[_MAX_LIST_LENGTH:]:
        totals = {name: sum(row[name] for row in others) for name in ("documents", "rejected")}
        rows[_MAX_LIST_LENGTH:] = [{"file": f"{len(others):,} more files", **totals}]
    return rows


def _describe_origin(snapshot: Snapshot, partition: AssetPartition) -> dict[str, Any]:
    """Return the source's revision and files, or the judge and rubric, as the upstream manifests record them."""
    if snapshot.graph.assets[partition.asset].partitions.by_source:
        parts = get_sibling_partitions(snapshot.project, partition, "documents")
        documents = snapshot.get_manifest(next(filter(lambda part: part.key == partition.key, parts), parts[0]))
        revision = documents and (documents.metadata["revision"] or f"local files {documents.settings['input_files']}")
        files = _count_rows_by_file(snapshot, partition) if partition.asset == "documents" else None
        return {"source_revision": revision, "files": files}
    shards = (other for other in snapshot.graph.edges[partition].inputs if other.asset == "annotations")
    for manifest in filter(None, map(snapshot.get_manifest, shards)):
        if judge := manifest.metadata.get("model"):
            return {"judge": judge, "judge_revision": manifest.metadata.get("model_revision")} | {
                key: manifest.metadata.get(key) for key in ("rubric", "rubric_hash")
            }
    return {}


def _link_upstream(
    snapshot: Snapshot, inputs: list[AssetPartition], previous: AssetPartition | None, namespace: Namespace
) -> dg.MetadataValue[Any]:
    """Return a list of links to `inputs`, each with the fingerprint that its own page shows, and to `previous`."""

    def format_link(partition: AssetPartition) -> str:
        name = _MARKDOWN_PUNCTUATION.sub(r"\\\g<0>", str(partition))
        return f"[{name}]({get_partition_url(partition, namespace)})"

    lines = [
        f"{format_link(one)} `{manifest.content}`"
        for one in inputs[:_MAX_LIST_LENGTH]
        if (manifest := snapshot.get_manifest(one))
    ]
    if omitted_count := len(inputs[_MAX_LIST_LENGTH:]):
        lines.append(f"{omitted_count:,} more")
    if previous:
        lines.append(f"the upstream partitions of {format_link(previous)}")
    return dg.MetadataValue.md("\n".join(f"- {line}" for line in lines))


def make_partition_metadata(
    snapshot: Snapshot, partition: AssetPartition, manifest: Manifest, namespace: Namespace, *, was_built: bool
) -> dict[str, Any]:
    """Return the metadata entries of a materialization.

    Args:
        snapshot: The project after the materialization.
        partition: The partition, which is fresh.
        manifest: Its manifest.
        namespace: Determines the links.
        was_built: False if the partition was fresh already.
    """
    asset = snapshot.graph.assets[partition.asset]
    values = (asset.hooks.summarize or dict)(manifest.metadata)
    values |= {name: value for name, value in _describe_origin(snapshot, partition).items() if name not in values}
    metadata = get_explorer_links(partition, namespace, partition.source if asset.partitions.by_source else None)
    metadata |= convert_values(values | {"warnings": " ".join(manifest.warnings) or None})
    if asset.row_count_key:
        row_count_label = "dagster/partition_row_count" if partition.key else "dagster/row_count"
        metadata[row_count_label] = manifest.metadata[asset.row_count_key]
    if manifest.files:
        path = snapshot.store.root / next(iter(manifest.files))
        metadata["path"] = dg.MetadataValue.path(path)
        metadata |= _make_sample(snapshot, partition, path)
    if inputs := snapshot.graph.edges[partition].inputs:
        metadata["upstream"] = _link_upstream(snapshot, inputs, snapshot.graph.edges[partition].previous, namespace)
    metadata["fingerprint"] = make_text(manifest.content)
    metadata["outcome"] = make_text("built" if was_built else f"fresh since {manifest.built_at}; nothing to do")
    return metadata
