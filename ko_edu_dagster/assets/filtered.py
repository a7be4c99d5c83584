"""Write the documents of one part that every row filter kept and whose score passes the source's rule."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ko_edu_dagster.assets.scores import load_filter_classifier
from ko_edu_dagster.build.asset import BuildContext, Columns, Dependencies, Hooks, MaterializeResult, asset
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.build.trace_spec import Step, TracedDocument, TraceSpec, make_step
from ko_edu_dagster.classifier.registry import CAP_REASON_COLUMN, get_classifier_kind
from ko_edu_dagster.filtering.rule import FilterRule, format_score
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.project.carried_columns import (
    CarriedColumns,
    describe_carried_columns,
    get_carrying_partitions,
    get_stored_names,
)
from ko_edu_dagster.project.columns import ID_COLUMN, SOURCE_COLUMN, TEXT_COLUMNS
from ko_edu_dagster.project.config import SourceConfig
from ko_edu_dagster.project.filter_outputs import DECISIONS_TABLE, get_filtered_path
from ko_edu_dagster.project.partitions import BY_SOURCE_PART, delete_obsolete_partitions, get_source_partitions
from ko_edu_dagster.project.preflight import prefix_errors
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.project.row_filters import get_row_filters, read_kept_rows
from ko_edu_dagster.project.stored_outputs import find_row, get_readable_manifest
from ko_edu_dagster.utils.hashing import hash_json

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

    from ko_edu_dagster.filtering.threshold import Threshold


def _get_rule(project: Project, partition: AssetPartition) -> FilterRule:
    return project.config.get_filter_rule(project.sources[partition.source])


@lru_cache(maxsize=16)
def _get_source_scores(source: SourceConfig) -> list[AssetPartition]:
    return get_source_partitions(source, "scores")


def _get_ranked_partitions(project: Project, partition: AssetPartition) -> list[AssetPartition]:
    """Return the partitions of `scores` that determine the threshold: `top` ranks a whole source."""
    is_ranked = _get_rule(project, partition).top is not None
    return _get_source_scores(project.sources[partition.source]) if is_ranked else [partition.with_asset("scores")]


def _get_last_row_filter(project: Project, partition: AssetPartition) -> AssetPartition:
    return partition.with_asset(get_row_filters(project)[-1].name)


def _get_columns(project: Project) -> Columns:
    columns = {**ID_COLUMN, **SOURCE_COLUMN, **TEXT_COLUMNS}
    score_column = {"score": ("float", "The classifier's score, followed by its other outputs")}
    if project.config.uses_detectors:
        score_column[CAP_REASON_COLUMN] = ("string", "The detector that capped the score, or null")
    return columns | describe_carried_columns(project.config.source, [*columns, *score_column]) | score_column


def _get_dependencies(project: Project, partition: AssetPartition) -> Dependencies:
    # All files share one schema, so each depends on the documents of every source that carries columns.
    carrying, documents = get_carrying_partitions(project.config.source), partition.with_asset("documents")
    parents = [*_get_ranked_partitions(project, partition), _get_last_row_filter(project, partition), *carrying]
    return Dependencies(parents, [] if project.sources[partition.source].columns else [documents])


def _hash_scores(snapshot: Snapshot, partition: AssetPartition) -> tuple[str, str]:
    """Return a name and one hash for the ranked partitions, so that a manifest's size is independent of `parts`."""
    ranked = _get_ranked_partitions(snapshot.project, partition)
    name = str(ranked[0]) if len(ranked) == 1 else f"scores/{partition.source}"
    # The metadata names the model and its default threshold, which can change while the scores do not.
    manifests = map(snapshot.get_fresh_manifest, ranked)
    return name, snapshot.memoize(
        ("scores_hash", name), lambda: hash_json([[manifest.content, manifest.metadata] for manifest in manifests])
    )


def _hash_inputs(snapshot: Snapshot, partition: AssetPartition) -> dict[str, str]:
    others = [_get_last_row_filter(snapshot.project, partition), partition.with_asset("documents")]
    inputs = dict([_hash_scores(snapshot, partition)]) | {
        str(other): snapshot.get_content_hash(other) for other in others
    }
    carried_hashes = map(snapshot.get_content_hash, get_carrying_partitions(snapshot.project.config.source))
    if any(source.columns for source in snapshot.project.config.source):
        inputs["carried_columns"] = snapshot.memoize("carried_columns_hash", lambda: hash_json(list(carried_hashes)))
    return inputs


def _check_rules(snapshot: Snapshot, pending: list[AssetPartition]) -> None:
    project, config = snapshot.project, snapshot.project.config.filter
    with prefix_errors("[filter]"):
        if config.model:
            classifier = load_filter_classifier(project, config.model)
            lowest, highest = classifier.lowest, classifier.highest
        else:
            rubric_range = load_rubric(project.get_judge_settings()).scale
            lowest, highest = get_classifier_kind(config.classifier).get_score_range(rubric_range)
        config.get_rule().check_score_range(lowest, highest)
    for source in project.config.source:
        with prefix_errors(f"Source {source.name}"):
            project.config.get_filter_rule(source).check_score_range(lowest, highest)


def delete_obsolete_filtered_files(project: Project) -> None:
    """Users read `filtered/` with globs, so delete the files of other partitions: by name, as manifests may be gone."""
    with project.store.lock("discard"):
        paths = {get_filtered_path(project, partition) for partition in delete_obsolete_partitions(project, "filtered")}
        for path in set(project.filtered.glob("*/[0-9][0-9][0-9][0-9].parquet")) - paths:
            path.unlink()
        for directory in set(project.filtered.glob("*")) - {path.parent for path in paths}:
            with suppress(OSError):
                directory.rmdir()


def _get_results(snapshot: Snapshot) -> dict[str, Path]:
    return {"Filtered": snapshot.project.filtered} if snapshot.are_fresh(snapshot.graph.partitions["filtered"]) else {}


def _look_up_document(snapshot: Snapshot, document: TracedDocument) -> Step | None:
    if any(step.facts.get("kept") is False for step in document.steps.values()):
        return None
    partition = document.partition.with_asset("filtered")
    manifest, path = (
        get_readable_manifest(snapshot, partition),
        snapshot.store.get_table_path(partition, DECISIONS_TABLE),
    )
    if not (manifest and (row := find_row(path, ["score", "passed"], row=document.row))):
        return make_step(snapshot, partition)
    rule = asdict(FilterRule.from_metadata(manifest.metadata))
    return make_step(snapshot, partition, {**row, "classifier": manifest.metadata["classifier"], **rule})


def _format_trace(values: dict[str, Any]) -> list[str]:
    verdict = "passed" if values["passed"] else "did not pass"
    return [f"{verdict} {FilterRule.from_metadata(values).format_setting()} with score {format_score(values['score'])}"]


def _resolve_threshold(snapshot: Snapshot, partition: AssetPartition, rule: FilterRule) -> Threshold:
    from ko_edu_dagster.filtering.score_cache import read_ranks
    from ko_edu_dagster.filtering.threshold import resolve_threshold
    from ko_edu_dagster.project.threshold_cache import resolve_source_threshold

    paths = [snapshot.store.get_table_path(part) for part in _get_ranked_partitions(snapshot.project, partition)]
    if len(paths) == 1:
        return resolve_threshold(rule, lambda: read_ranks(paths))
    _, scores_hash = _hash_scores(snapshot, partition)
    return resolve_source_threshold(snapshot.store, partition, scores_hash, rule, lambda: read_ranks(paths))


def _write_documents(context: BuildContext, path: Path, passed: pl.DataFrame) -> None:
    """Write the documents of `passed`, rows of `scores`. The schema does not depend on whether there is any."""
    import polars as pl

    from ko_edu_dagster.filtering.score_cache import append_scores
    from ko_edu_dagster.project.document_lookup import join_documents
    from ko_edu_dagster.writers.tables import open_table_writer

    project, partition = context.project, context.partition
    locations = passed.select("id", "row", part=pl.lit(partition.index), source=pl.lit(partition.source))
    scores, names = passed.drop("id", "row"), ["id", "source", *TEXT_COLUMNS]
    carried = CarriedColumns.load(context.snapshot, project.config.source, [*names, *scores.columns])

    def build_table(documents: pl.DataFrame, offset: int) -> pa.Table:
        table = documents.select(names).to_arrow()
        for name, values in carried.extract_columns(documents).items():
            table = table.append_column(name, values)
        return append_scores(table, scores.slice(offset, len(documents)).to_arrow())

    stored_names = [*TEXT_COLUMNS, *get_stored_names(project.sources[partition.source])]
    empty = locations.clear().with_columns(pl.lit(None, pl.String).alias(name) for name in TEXT_COLUMNS)
    with open_table_writer(path, build_table(empty, 0).schema) as write:
        offset = 0
        for documents in join_documents(context.snapshot, partition.source, locations, stored_names):
            write(build_table(documents, offset))
            offset += len(documents)


@asset(
    name="filtered",
    group="results",
    kinds={"polars", "parquet"},
    description="One row per document that every row filter kept and whose score passes.",
    columns=_get_columns,
    row_count_key="passed",
    checks=[],
    code_version=2,
    pool="cpu",
    partitions=BY_SOURCE_PART,
    dependencies=_get_dependencies,
    settings=lambda snapshot, partition: asdict(_get_rule(snapshot.project, partition)),
    trace=TraceSpec(look_up=_look_up_document, format_lines=_format_trace),
    hooks=Hooks(
        preflight=_check_rules,
        hash_inputs=_hash_inputs,
        remove_obsolete=delete_obsolete_filtered_files,
        get_results=_get_results,
    ),
)
def materialize_filtered(context: BuildContext) -> MaterializeResult:
    import polars as pl

    from ko_edu_dagster.classifier.base import RANK_COLUMN
    from ko_edu_dagster.writers.tables import write_table

    snapshot, project, store, partition = context.snapshot, context.project, context.store, context.partition
    own_scores, ranked = partition.with_asset("scores"), _get_ranked_partitions(project, partition)
    model = snapshot.get_metadata(own_scores)
    rule = _get_rule(project, partition).with_default_bound(model["score_range"], model["good_score"])
    rule.check_score_range(*model["score_range"])
    threshold = _resolve_threshold(snapshot, partition, rule)
    offset = sum(snapshot.get_metadata(part)["documents"] for part in ranked[: ranked.index(own_scores)])

    scores = pl.read_parquet(store.get_table_path(own_scores), glob=False)
    mask = threshold.compute_mask(scores["score"].to_numpy(), scores[RANK_COLUMN].to_numpy(), offset)
    kept_rows = read_kept_rows(snapshot, _get_last_row_filter(project, partition)).select("row")
    decisions = scores.with_columns(passed=pl.Series(mask)).join(kept_rows, on="row", how="semi", maintain_order="left")
    passed = decisions.filter("passed").drop("passed")

    files = [get_filtered_path(project, partition), store.get_table_path(partition, DECISIONS_TABLE)]
    _write_documents(context, files[0], passed)
    write_table(files[1], decisions.select("row", "score", RANK_COLUMN, "passed").to_arrow())
    metadata = {
        "kept": len(decisions),
        "passed": len(passed),
        "share": round(len(passed) / max(len(decisions), 1), 4),
        "classifier": model["classifier"],
        **asdict(rule),
    }
    return MaterializeResult(files, metadata)
