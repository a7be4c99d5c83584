"""Sample a source's documents for the judge, truncate each to the judge's window, and divide them into shards."""

from __future__ import annotations

from typing import Any

from ko_edu_dagster.build.asset import (
    BuildContext,
    Dependencies,
    Hooks,
    MaterializeResult,
    Metadata,
    Partitioning,
    asset,
)
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.build.trace_spec import Step, TracedDocument, TraceSpec, make_step
from ko_edu_dagster.judge.fingerprints import get_window_fingerprint
from ko_edu_dagster.project.columns import (
    ID_COLUMN,
    LOCATION_COLUMNS,
    RANDOM_SAMPLE_COLUMN,
    TEXT_HASH_COLUMN,
    TRUNCATION_COLUMNS,
)
from ko_edu_dagster.project.partitions import (
    get_shard_partitions,
    get_shard_path,
    get_sibling_partitions,
    get_source_partitions,
)
from ko_edu_dagster.project.preflight import prefix_errors
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.project.row_filters import read_kept_rows
from ko_edu_dagster.project.stored_outputs import find_row, get_readable_manifest
from ko_edu_dagster.utils.progress import Progress

_COLUMNS = {**ID_COLUMN, **LOCATION_COLUMNS, **TRUNCATION_COLUMNS, **TEXT_HASH_COLUMN}
_TRACE_CONTEXT_CHARS = 40


def _get_dependencies(project: Project, partition: AssetPartition) -> Dependencies:
    parents, reads = (get_sibling_partitions(project, partition, name) for name in ("deduplicated", "documents"))
    return Dependencies(parents, reads)


def _get_settings(snapshot: Snapshot, partition: AssetPartition) -> Metadata:
    project = snapshot.project
    source = project.sources[partition.source]
    quota, quota_scale = project.config.get_quota(source), project.config.judge.quota_scale
    return {
        "annotate": quota,
        "quota_scale": quota_scale if quota is None and quota_scale < 1 else None,
        "select": source.select,
        "select_model": project.get_model_hash(source.select_model) if source.select == "balanced" else None,
        "shard_size": project.config.judge.shard_size,
        "judge_window": snapshot.memoize("judge_window", lambda: get_window_fingerprint(project.get_judge_settings())),
    }


def _check_models(snapshot: Snapshot, pending: list[AssetPartition]) -> None:
    """Load the judge's tokenizer, and resolve the model of every source that is not sampled at random."""
    from ko_edu_dagster.judge.truncation import truncate_texts

    project = snapshot.project
    for source in (project.sources[partition.source] for partition in pending):
        if source.select != "random":
            with prefix_errors(f"Source {source.name}"):
                project.resolve_model_path(source.select_model)
    truncate_texts(project.get_judge_settings(pin=True), ["토크나이저"])


def _look_up_document(snapshot: Snapshot, document: TracedDocument) -> Step | None:
    if not document.steps["deduplicated"].facts.get("kept"):
        return None
    partition = AssetPartition("truncated", document.partition.source)
    if partition not in snapshot.graph.edges:
        return Step(partition.asset, partition.key, "fresh", "", {"chosen": False, "annotate": 0})
    if not (manifest := get_readable_manifest(snapshot, partition)):
        return make_step(snapshot, partition)
    for path in (snapshot.store.root / name for name in manifest.files):
        if row := find_row(path, list(TRUNCATION_COLUMNS), id=document.id):
            text, end = document.record["text"], row["judged_chars"]
            if end < len(text):
                row["before_cut"] = text[max(end - _TRACE_CONTEXT_CHARS, 0) : end]
                row["after_cut"] = text[end : end + _TRACE_CONTEXT_CHARS]
            return make_step(snapshot, partition, {"chosen": True, "shard": f"{partition.key}/{path.stem}", **row})
    return make_step(snapshot, partition, {"chosen": False, "annotate": manifest.settings["annotate"]})


def _format_trace(values: dict[str, Any]) -> list[str]:
    if not values["chosen"]:
        quota = "" if values["annotate"] is None else f" (annotate = {values['annotate']})"
        return [f"not chosen for the judge{quota}"]
    size = f"{values['char_count']:,} characters ({values['token_count']:,} tokens)"
    if "before_cut" not in values:
        return [f"shown whole: {size}"]
    return [f"cut after {values['judged_chars']:,} of {size}", f'"…{values["before_cut"]}" | "{values["after_cut"]}…"']


@asset(
    name="truncated",
    group="judging",
    kinds={"polars", "parquet"},
    description="One row per document sampled for the judge, with the length that the judge sees; one file per shard.",
    columns=_COLUMNS,
    row_count_key="chosen",
    checks=[],
    code_version=1,
    pool="cpu",
    partitions=Partitioning(
        get_keys=lambda project: [source.name for source in project.judged_sources], by_source=True
    ),
    dependencies=_get_dependencies,
    settings=_get_settings,
    trace=TraceSpec(look_up=_look_up_document, format_lines=_format_trace),
    hooks=Hooks(preflight=_check_models, pin=lambda project, partition: project.pin_judge_revision()),
)
def materialize_truncated(context: BuildContext) -> MaterializeResult:
    import polars as pl

    from ko_edu_dagster.judge.judgement_cache import hash_texts
    from ko_edu_dagster.judge.truncation import truncate_texts
    from ko_edu_dagster.project.document_lookup import join_documents
    from ko_edu_dagster.project.judge_sample import sample_documents
    from ko_edu_dagster.writers.tables import write_table

    snapshot, project = context.snapshot, context.project
    source, judge = project.sources[context.partition.source], project.get_judge_settings()
    candidates = pl.concat(read_kept_rows(snapshot, part) for part in get_source_partitions(source, "deduplicated"))
    sample = sample_documents(snapshot, source, candidates).with_row_index("index")

    column_types = {name: pl.String() if kind == "string" else pl.Int64() for name, (kind, _) in _COLUMNS.items()}
    schema = pl.Schema({"index": pl.UInt32(), **column_types, "part": pl.Int32()})
    if RANDOM_SAMPLE_COLUMN in sample.columns:
        schema[RANDOM_SAMPLE_COLUMN] = pl.Boolean()
    progress = Progress(str(context.partition), len(sample))
    frames = [pl.DataFrame(schema=schema)]
    for frame in join_documents(snapshot, source.name, sample, ["text"]):
        frame = frame.hstack(pl.DataFrame(truncate_texts(judge, frame["text"].to_list())))
        text_hashes = hash_texts(frame["text"].str.head(frame["judged_chars"]).to_list())
        frame = frame.with_columns(char_count=pl.col("text").str.len_chars(), text_hash=pl.Series(text_hashes))
        frames.append(frame.select(schema.names()).cast(schema))
        progress.advance(len(frame))
    table = pl.concat(frames).sort("index").drop("index")

    files = [get_shard_path(project, shard) for shard in get_shard_partitions(project, source)]
    quota = project.config.get_quota(source)
    shard_size = len(table) if quota is None else judge.shard_size
    for index, file in enumerate(files):
        write_table(file, table.slice(index * shard_size, shard_size).rechunk().to_arrow())

    metadata = {
        "kept": len(candidates),
        "chosen": len(table),
        "cut": int((table["judged_chars"] < table["char_count"]).sum()),
        "tokens": int(table["token_count"].sum()),
        "shards": len(files),
        "select": source.select,
    }
    notes = []
    if source.annotate and quota and len(table) < quota:
        scaled = "" if quota == source.annotate else f" ({quota:,} with quota_scale)"
        notes.append(f"annotate = {source.annotate:,}{scaled}, but only {len(table):,} documents are left to judge.")
    return MaterializeResult(files, metadata, notes=notes)
