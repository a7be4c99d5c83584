"""Mix, shuffle and tokenize `filtered` into the shards of `export/`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
from ko_edu_dagster.export.settings import ExportSettings, check_weights
from ko_edu_dagster.project.columns import ID_COLUMN, SOURCE_COLUMN
from ko_edu_dagster.project.filter_outputs import get_filtered_path, scan_decisions
from ko_edu_dagster.project.preflight import prefix_errors
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.project.stored_outputs import get_readable_manifest
from ko_edu_dagster.tokenization.files import BYTE_TOKENIZER, CONFIG_FILE, VOCABULARY_FILE
from ko_edu_dagster.utils.versioned_json import read_record

if TYPE_CHECKING:
    import pyarrow as pa

    from ko_edu_dagster.export.tokenizer import ExportTokenizer

EXPORT = AssetPartition("export")


def _get_directory(project: Project) -> Path:
    return project.root / "export"


def _get_config(project: Project) -> ExportSettings:
    assert project.config.export
    return project.config.export


def _get_weights(project: Project) -> dict[str, float]:
    return {source.name: source.weight for source in project.config.source if source.weight is not None}


def _locate_tokenizer(project: Project, *, pin: bool = False) -> str | Path:
    """Return the tokenizer's path, or else its name at the pinned revision. With `pin`, query the Hub if need be."""
    name = _get_config(project).tokenizer
    if name == BYTE_TOKENIZER:
        return name
    path = project.root / Path(name).expanduser()
    if path.exists() or name.startswith((".", "/", "~")) or path.suffix == ".json":
        return path
    repository, _, requested = name.partition("@")

    def resolve() -> str:
        from ko_edu_dagster.export.tokenizer import find_vocabulary_file

        return find_vocabulary_file(f"{repository}@{requested or 'main'}").parent.name

    return (
        f"{repository}@{project.pins.get_revision(repository, requested or None, resolve if pin else None) or 'main'}"
    )


def _pin_tokenizer(project: Project, partition: AssetPartition) -> None:
    _locate_tokenizer(project, pin=True)


def _load_tokenizer(project: Project) -> ExportTokenizer:
    from ko_edu_dagster.export.tokenizer import load_export_tokenizer

    config, location = _get_config(project), _locate_tokenizer(project, pin=True)
    tokenizer = load_export_tokenizer(str(location), config.eos_token)
    return replace(tokenizer, name=config.tokenizer) if isinstance(location, Path) else tokenizer


def _get_settings(snapshot: Snapshot, partition: AssetPartition) -> Metadata:
    project = snapshot.project
    version: object = _locate_tokenizer(project)
    if isinstance(version, Path):
        vocabulary = version / VOCABULARY_FILE if version.is_dir() else version
        paths = (vocabulary, vocabulary.with_name(CONFIG_FILE))
        version = [project.store.get_file_hash(path) for path in paths if path.is_file()]
    return {
        **_get_config(project).model_dump(mode="json"),
        "tokenizer_files": version,
        "weights": _get_weights(project),
    }


def _check_export(snapshot: Snapshot, pending: list[AssetPartition]) -> None:
    from ko_edu_dagster.export.shards import check_output_directory
    from ko_edu_dagster.sources.reading import refuse_overwrite

    project = snapshot.project
    with prefix_errors("[export]"):
        check_weights({source.name: source.weight for source in project.config.source})
        check_output_directory(_get_directory(project))
        paths = [project.get_source(source).path for source in project.config.source]
        refuse_overwrite(paths, _get_directory(project) / "shard-00000.parquet")
        _load_tokenizer(project)


def _look_up_document(snapshot: Snapshot, document: TracedDocument) -> Step | None:
    from ko_edu_dagster.export.manifest import locate_documents
    from ko_edu_dagster.export.shards import MANIFEST_FILE

    filtered, directory = document.steps.get("filtered"), _get_directory(snapshot.project)
    if document.id is None or filtered is None or filtered.facts.get("passed") is False:
        return None
    if not (get_readable_manifest(snapshot, EXPORT) and (manifest := read_record(directory / MANIFEST_FILE))):
        return make_step(snapshot, EXPORT)
    copies = locate_documents(directory, manifest, [document.id]).drop("id").to_dicts()
    return make_step(snapshot, EXPORT, {"exported": bool(copies), "copies": copies})


def _format_trace(values: dict[str, Any]) -> list[str]:
    lines = [
        f"document {each['index']:,} of {each['shard']}: {each['token_count']:,} tokens" for each in values["copies"]
    ]
    return lines or ["not exported: outside its source's share of the tokens"]


def _read_filtered(snapshot: Snapshot) -> Iterator[pa.Table]:
    """Yield the filtered documents, ranked as the filter ranks them: by unclipped score, in its direction."""
    from ko_edu_dagster.classifier.base import RANK_COLUMN
    from ko_edu_dagster.export.staging import PRIORITY_COLUMN, append_carried_columns
    from ko_edu_dagster.sources.reading import read_source
    from ko_edu_dagster.sources.source import Source

    project = snapshot.project
    for partition in snapshot.graph.partitions["filtered"]:
        source = project.sources[partition.source]
        if source.weight == 0 or not snapshot.get_metadata(partition)["passed"]:
            continue
        ranks = scan_decisions(project, partition).filter("passed").select(RANK_COLUMN).collect().to_series()
        priorities = -ranks if project.config.get_filter_rule(source).prefers_low_scores else ranks
        for batch in read_source(Source(str(get_filtered_path(project, partition))), keep="all"):
            assert batch.columns is not None
            table = append_carried_columns(batch.columns.select(["id", "source", "score", "text"]), batch.columns)
            yield table.append_column(PRIORITY_COLUMN, priorities[: len(table)].to_arrow())
            priorities = priorities[len(table) :]


@asset(
    name="export",
    group="results",
    kinds={"huggingface", "numpy"},
    description="One row per copy of a filtered document in the shuffled, tokenized shards that a trainer reads.",
    columns={
        **ID_COLUMN,
        **SOURCE_COLUMN,
        "score": ("float", "The classifier's score"),
        "token_count": ("int", "The length of `input_ids`"),
        "input_ids": ("list[int]", "The document's token ids, and one end-of-text id"),
    },
    row_count_key="documents",
    checks=[],
    code_version=1,
    pool="cpu",
    partitions=Partitioning(get_keys=lambda project: [None] if project.config.export else [], by_source=False),
    dependencies=lambda project, partition: Dependencies(project.graph.partitions["filtered"]),
    settings=_get_settings,
    trace=TraceSpec(look_up=_look_up_document, format_lines=_format_trace),
    hooks=Hooks(
        preflight=_check_export,
        pin=_pin_tokenizer,
        get_results=lambda snapshot: (
            {"Export": _get_directory(snapshot.project)} if snapshot.are_fresh([EXPORT]) else {}
        ),
    ),
)
def materialize_export(context: BuildContext) -> MaterializeResult:
    from ko_edu_dagster.export.pipeline import export_tables
    from ko_edu_dagster.export.shards import MANIFEST_FILE, check_output_directory

    project, directory = context.project, _get_directory(context.project)
    check_output_directory(directory)
    tables, tokenizer = _read_filtered(context.snapshot), _load_tokenizer(project)
    # If nothing passed the filter, the report that follows shows why.
    manifest = export_tables(
        tables, directory, _get_config(project), tokenizer, _get_weights(project), allow_empty=True
    )
    files = [directory / name for shard in manifest["shards"] for name in shard["files"]]
    metadata = {key: value for key, value in manifest.items() if key not in ("fingerprint", "warnings")}
    metadata["shards"] = len(manifest["shards"])
    return MaterializeResult([*files, directory / MANIFEST_FILE], metadata, notes=manifest["warnings"])
