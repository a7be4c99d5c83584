"""Write one split of the data set: the annotated documents, with their whole text."""

from __future__ import annotations

import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ko_edu_dagster.build.asset import (
    BuildContext,
    CheckResult,
    CheckSpec,
    Columns,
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
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.project.carried_columns import CarriedColumns, describe_carried_columns, get_stored_names
from ko_edu_dagster.project.checks import IDS_ARE_UNIQUE, check_ids_are_unique
from ko_edu_dagster.project.columns import (
    CORRECTION_MODE,
    ID_COLUMN,
    RANDOM_SAMPLE_COLUMN,
    SOURCE_COLUMN,
    TEXT_COLUMNS,
    TRUNCATION_COLUMNS,
    get_judgement_columns,
)
from ko_edu_dagster.project.corrections import CORRECTIONS_NAME, hash_corrections, read_corrections, resolve_corrections
from ko_edu_dagster.project.partitions import TEST, TRAIN, delete_obsolete_partitions, get_source_partitions
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.project.score_histograms import format_score_histogram
from ko_edu_dagster.project.stored_outputs import find_row, get_readable_manifest
from ko_edu_dagster.utils.hashing import hash_json
from ko_edu_dagster.utils.progress import Progress, format_truncated_list, log

if TYPE_CHECKING:
    import polars as pl

TRAIN_AND_TEST_ARE_APART = CheckSpec(
    "train_and_test_are_apart",
    "The written splits share no id, text or judged prefix, and no near-duplicate. Runs once both are written.",
    blocking=True,
)


def _get_columns(project: Project) -> Columns:
    columns = {
        **ID_COLUMN,
        **SOURCE_COLUMN,
        "source_dataset": ("string", "The Hub data set, dump or file"),
        **TEXT_COLUMNS,
        **TRUNCATION_COLUMNS,
        **get_judgement_columns(load_rubric(project.get_judge_settings())),
    }
    return columns | describe_carried_columns(project.judged_sources, columns)


def _get_dependencies(project: Project, partition: AssetPartition) -> Dependencies:
    reads = [
        part
        for name in ("documents", "signatures")
        for source in project.judged_sources
        for part in get_source_partitions(source, name)
    ]
    return Dependencies(project.graph.partitions["annotations"], reads)


def _get_settings(snapshot: Snapshot, partition: AssetPartition) -> Metadata:
    sources, test_ids = snapshot.project.judged_sources, snapshot.project.pins.get_test_split()["ids"]
    return {
        "mask": snapshot.project.config.documents.mask,
        "corrections": hash_corrections(snapshot.project),
        "test_ids": hash_json(test_ids),
        "test_sources": None if test_ids else [source.name for source in sources if source.test],
        "sources": hash_json([[source.name, source.path] for source in sources]),
    }


def _pin_decisions(project: Project, partition: AssetPartition) -> None:
    from ko_edu_dagster.project.split_assignment import sample_test_split

    resolve_corrections(project)
    project.pins.get_test_split(lambda seed: sample_test_split(Snapshot(project), seed))


def _validate_corrections(project: Project) -> None:
    read_corrections(project)


def _delete_obsolete_shards(project: Project) -> None:
    """The invalidation guard would otherwise count their judgements on every run."""
    with project.store.lock("discard"):
        delete_obsolete_partitions(project, "annotations")


def _look_up_document(snapshot: Snapshot, document: TracedDocument) -> Step | None:
    annotation = document.steps.get("annotations")
    if not annotation or annotation.facts.get("quality_score") is None:
        return None
    for split in (TEST, TRAIN):
        manifest = get_readable_manifest(snapshot, split)
        for name in manifest.files if manifest else ():
            if row := find_row(snapshot.store.root / name, ["quality_score", "judge_mode"], id=document.id):
                correction = {"corrected_score": row["quality_score"]} if row["judge_mode"] == CORRECTION_MODE else {}
                return make_step(snapshot, split, {"split": split.key, **correction})
    pending = next((split for split in (TRAIN, TEST) if not snapshot.get_state(split).fresh), None)
    # Of the documents with a score, the splits exclude only the near-duplicates of a test document.
    return make_step(snapshot, pending) if pending else make_step(snapshot, TRAIN, {"split": None})


def _format_trace(values: dict[str, Any]) -> list[str]:
    if not values["split"]:
        return ["excluded from train, as a near-duplicate of a test document"]
    correction = f", with the user's score {values['corrected_score']}" if "corrected_score" in values else ""
    return [f"in {values['split']}{correction}"]


def _back_up_edited_files(context: BuildContext, split: AssetPartition) -> None:
    """Move each file of `split` that differs from its manifest to `build/`, and say how to make an edit permanent."""
    store, manifest = context.store, context.snapshot.get_manifest(split)
    for name, written_hash in manifest.files.items() if manifest else ():
        path = store.root / name
        if path.is_file() and (file_hash := store.get_file_hash(path)) != written_hash:
            backup_path = store.get_directory(split) / f"modified-{file_hash[:8]}-{path.name}"
            shutil.move(path, backup_path)
            log.warning(
                f"{name} has changed since it was built; it is moved to {store.get_relative_name(backup_path)}. "
                f"To change a score permanently, use `ko-edu correct` or {CORRECTIONS_NAME}."
            )


def _write_rows(context: BuildContext, rows: pl.DataFrame) -> list[Path]:
    import polars as pl

    from ko_edu_dagster.dataset.splits import get_source_dataset_name, get_split_columns, write_split
    from ko_edu_dagster.project.document_lookup import join_documents

    project, is_masked = context.project, context.project.config.documents.mask
    columns = get_split_columns(load_rubric(project.get_judge_settings()).columns)
    columns += [RANDOM_SAMPLE_COLUMN] if RANDOM_SAMPLE_COLUMN in rows.columns else []
    carried = CarriedColumns.load(context.snapshot, project.judged_sources, columns)
    progress = Progress(str(context.partition), len(rows))

    def generate_batches() -> Iterator[pl.DataFrame]:
        for (source,), group in rows.group_by("source", maintain_order=True):
            source_dataset = pl.lit(get_source_dataset_name(project.sources[source].path, masked=is_masked))
            stored_names = ["url", "text", *get_stored_names(project.sources[source])]
            for frame in join_documents(context.snapshot, source, group, stored_names):
                carried_columns = [pl.Series(name, values) for name, values in carried.extract_columns(frame).items()]
                yield frame.with_columns(source_dataset=source_dataset).select(*columns, *carried_columns)
                progress.advance(len(frame))

    return write_split(project.dataset, context.partition.source, generate_batches())


def _check_leakage(snapshot: Snapshot, annotated: pl.DataFrame, files: dict[AssetPartition, list[Path]]) -> CheckResult:
    from ko_edu_dagster.project.split_leakage import find_leaked_ids

    leaked_ids = find_leaked_ids(snapshot, annotated, files[TRAIN], files[TEST])
    examples = f": {format_truncated_list(leaked_ids)}" if leaked_ids else ""
    return TRAIN_AND_TEST_ARE_APART.make_result(
        not leaked_ids, f"{len(leaked_ids):,} train rows duplicate a test row{examples}."
    )


@asset(
    name="splits",
    group="results",
    kinds={"parquet", "huggingface"},
    description="One row per annotated document, in train or in test. The test ids are drawn once and pinned.",
    columns=_get_columns,
    row_count_key="rows",
    checks=[IDS_ARE_UNIQUE, TRAIN_AND_TEST_ARE_APART],
    code_version=3,
    pool="cpu",
    partitions=Partitioning(
        get_keys=lambda project: [TEST.key, TRAIN.key] if project.judged_sources else [], by_source=False
    ),
    dependencies=_get_dependencies,
    settings=_get_settings,
    trace=TraceSpec(look_up=_look_up_document, format_lines=_format_trace),
    hooks=Hooks(
        preflight=lambda snapshot, pending: _validate_corrections(snapshot.project),
        pin=_pin_decisions,
        remove_obsolete=_delete_obsolete_shards,
        get_results=lambda snapshot: (
            {"Data set": snapshot.project.dataset} if snapshot.are_fresh([TRAIN, TEST]) else {}
        ),
        shares_lock=True,
    ),
)
def materialize_splits(context: BuildContext) -> MaterializeResult:
    from ko_edu_dagster.dataset.splits import write_split
    from ko_edu_dagster.project import split_assignment

    snapshot, project, split = context.snapshot, context.project, context.partition
    annotated = split_assignment.read_annotated_rows(snapshot)
    test = split_assignment.select_test_rows(snapshot, annotated)
    rows = test if split == TEST else split_assignment.select_train_rows(snapshot, annotated, test)

    other_split = TRAIN if split == TEST else TEST
    for partition in (split, other_split):
        _back_up_edited_files(context, partition)
    if snapshot.get_state(other_split).fresh:
        other_files = snapshot.get_files(other_split)
    else:
        # A stale split could share documents with this one, or have another judge's scores.
        other_files = write_split(project.dataset, other_split.source, [])
    files = _write_rows(context, rows)

    checks = [check_ids_are_unique(rows["id"])]
    if files and other_files:
        checks.append(_check_leakage(snapshot, annotated, {split: files, other_split: other_files}))
    score_range = load_rubric(project.get_judge_settings()).scale
    metadata = {
        "annotated": len(annotated),
        "rows": len(rows),
        "corrected": int((rows["judge_mode"] == CORRECTION_MODE).sum()),
        "scores": format_score_histogram(Counter(rows["quality_score"].to_list()), score_range),
        "sources": dict(Counter(rows["source"].to_list())),
    }
    if split == TEST:
        notes = split_assignment.get_test_split_notes(snapshot, annotated, len(test))
        return MaterializeResult(files, metadata, checks, notes)
    metadata["near_test_count"] = len(annotated) - len(test) - len(rows)
    correction_count = len({correction.text_hash for correction in read_corrections(project)})
    unmatched_count = correction_count - int((annotated["judge_mode"] == CORRECTION_MODE).sum())
    note = f"{unmatched_count:,} of the {correction_count:,} corrections match the text of no sampled document."
    return MaterializeResult(files, metadata, checks, [note] if unmatched_count > 0 else [])
