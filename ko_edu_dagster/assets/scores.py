"""Score the deduplicated documents of one part with the classifier that `[filter]` selects."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from functools import cache, lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from ko_edu_dagster.build.asset import BuildContext, Dependencies, Hooks, MaterializeResult, Metadata, asset
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.build.trace_spec import Step, TracedDocument, TraceSpec, make_step
from ko_edu_dagster.classifier.encoder.settings import DECIDED_BY_COLUMN
from ko_edu_dagster.classifier.registry import CAP_REASON_COLUMN, get_detectors_fingerprint
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.filtering.rule import FilterRule, format_score
from ko_edu_dagster.project.encoder_settings import check_encoder_extra, filters_with_encoder, hold_device_for_kind
from ko_edu_dagster.project.partitions import BY_SOURCE_PART, get_source_partitions
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.project.row_filters import KEPT_COLUMNS, read_kept_rows
from ko_edu_dagster.project.stored_outputs import find_row, get_readable_manifest
from ko_edu_dagster.utils.hashing import hash_json
from ko_edu_dagster.utils.progress import Progress

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

    from ko_edu_dagster.classifier.base import Classifier
    from ko_edu_dagster.filtering.threshold import RankReader


_get_source_partitions = lru_cache(maxsize=32)(get_source_partitions)


def _get_ranked_parts(project: Project, partition: AssetPartition, asset_name: str) -> list[AssetPartition]:
    """Return the partitions of `asset_name` that `partition` reads. A cascade for `top` ranks the whole source."""
    source, config = project.sources[partition.source], project.config
    if config.get_filter_rule(source).top and config.filter.cascade and filters_with_encoder(project):
        return _get_source_partitions(source, asset_name)
    return [partition.with_asset(asset_name)]


def _get_dependencies(project: Project, partition: AssetPartition) -> Dependencies:
    config = project.config.filter
    if not (config.model or project.judged_sources):
        raise KoEduError(
            "Every source has `annotate = 0`, so no classifier is trained. Set `model` under [filter], "
            'for example `model = "builtin"`, or let a source be annotated.'
        )
    classifier = [] if config.model else [AssetPartition("classifier", config.classifier)]
    parents = [*_get_ranked_parts(project, partition, "deduplicated"), *classifier]
    return Dependencies(parents, _get_ranked_parts(project, partition, "documents"))


def _hash_inputs(snapshot: Snapshot, partition: AssetPartition) -> dict[str, str]:
    """Several ranked parts have one hash, so that a manifest's size is independent of `parts`."""

    def hash_each_input() -> dict[str, str]:
        return {str(other): snapshot.get_content_hash(other) for other in snapshot.graph.edges[partition].inputs}

    if len(_get_ranked_parts(snapshot.project, partition, "deduplicated")) == 1:
        return hash_each_input()
    name = f"the classifier or deduplicated/{partition.source}"
    return {name: snapshot.memoize(("scores_inputs", name), lambda: hash_json(hash_each_input()))}


def _get_cascade_rule(snapshot: Snapshot, partition: AssetPartition) -> FilterRule | None:
    """Return the rule around whose threshold an encoder scores `partition`; None if there is no cascade."""
    project = snapshot.project
    is_cascade = snapshot.memoize("is_cascade", lambda: project.config.filter.cascade and filters_with_encoder(project))
    return project.config.get_filter_rule(project.sources[partition.source]) if is_cascade else None


def _check_encoder(snapshot: Snapshot, pending: list[AssetPartition]) -> None:
    if filters_with_encoder(snapshot.project):
        check_encoder_extra(snapshot.project)


def _get_settings(snapshot: Snapshot, partition: AssetPartition) -> Metadata:
    config = snapshot.project.config.filter
    settings = snapshot.memoize(
        "scores_settings",
        lambda: {
            "classifier": None if config.model else config.classifier,
            "model": config.model and [config.model, snapshot.project.get_model_hash(config.model)],
            "positive_label": config.positive_label,
            "detectors": snapshot.project.config.uses_detectors and get_detectors_fingerprint(),
        },
    )
    return {**settings, "cascade": asdict(rule)} if (rule := _get_cascade_rule(snapshot, partition)) else settings


def _look_up_document(snapshot: Snapshot, document: TracedDocument) -> Step:
    partition = document.partition.with_asset("scores")
    manifest = get_readable_manifest(snapshot, partition)
    if not (manifest and (row := find_row(snapshot.store.get_table_path(partition), row=document.row))):
        return make_step(snapshot, partition)
    outputs = {column: value for column, value in row.items() if column not in KEPT_COLUMNS}
    return make_step(snapshot, partition, {**outputs, "classifier": manifest.metadata["classifier"]})


def _format_trace(values: dict[str, Any]) -> list[str]:
    unclipped = f" ({format_score(values['rank_score'])} unclipped)" if values["rank_score"] != values["score"] else ""
    cap = [f"capped: {reason}"] if (reason := values.get(CAP_REASON_COLUMN)) else []
    stage = [f"decided by: {name}"] if (name := values.get(DECIDED_BY_COLUMN)) else []
    return [f"score {format_score(values['score'])}{unclipped}, by {values['classifier']}", *stage, *cap]


def _get_model_version(snapshot: Snapshot) -> str:
    config = snapshot.project.config.filter
    if config.model:
        return config.model
    metadata = snapshot.get_metadata(AssetPartition("classifier", config.classifier))
    if "skipped" in metadata:
        raise KoEduError(
            f"There is no {config.classifier} classifier. {metadata['skipped']} "
            'Or set model = "builtin" under [filter].'
        )
    return str(metadata["version"])


def load_filter_classifier(project: Project, version: str) -> Classifier:
    """Load the model `version` (a kept version, a path or `builtin`) with the options under `[filter]`."""
    from ko_edu_dagster.classifier.loading import load_classifier

    config, path = project.config, project.resolve_model_path(version)
    return load_classifier(path, positive_label=config.filter.positive_label, detectors=config.uses_detectors)


def _read_tables(snapshot: Snapshot, source: str, rows: pl.DataFrame) -> Iterator[pa.Table]:
    from ko_edu_dagster.project.document_lookup import join_documents

    return (frame.to_arrow() for frame in join_documents(snapshot, source, rows, ["text"]))


def _make_cascade(
    snapshot: Snapshot, partition: AssetPartition, classifier: Classifier, rule: FilterRule
) -> Classifier:
    """Return the cascade of `classifier` for `rule`, with the same band in every part of the source."""
    from ko_edu_dagster.filtering.cascade import make_cascade
    from ko_edu_dagster.filtering.score_cache import read_ranks, write_scores
    from ko_edu_dagster.project.threshold_cache import resolve_source_threshold

    @cache
    def write_first_stage_scores(first_stage: Classifier, path: Path) -> Path:
        parts = map(partial(read_kept_rows, snapshot), _get_ranked_parts(snapshot.project, partition, "deduplicated"))
        tables = (table for rows in parts for table in _read_tables(snapshot, partition.source, rows))
        write_scores(path, first_stage, tables, Progress(f"Ranking {partition.source}"))
        return path

    def rank_source(first_stage: Classifier) -> RankReader:
        return lambda: read_ranks([write_first_stage_scores(first_stage, Path(directory, "scores.parquet"))])

    resolve_rule = partial(resolve_source_threshold, snapshot.store, partition, snapshot.get_fingerprint(partition))
    with TemporaryDirectory() as directory:
        return make_cascade(classifier, rule, rank_source, resolve_rule)


@asset(
    name="scores",
    group="results",
    kinds={"numba", "parquet"},
    description="One row per deduplicated document, with the classifier's outputs. Only a cascade uses the threshold.",
    columns={
        **KEPT_COLUMNS,
        "score": ("float", "The classifier's score. fastText adds `label` and `confidence`."),
        CAP_REASON_COLUMN: ("string", "The detector that capped the score, or null. Absent with `detectors = false`."),
        DECIDED_BY_COLUMN: ("string", "`ngram` or `encoder`. Present only with an encoder's cascade."),
        "rank_score": ("float", "The score before it is clipped to the top of the scale; `top` ranks by it"),
    },
    row_count_key="documents",
    checks=[],
    code_version=2,
    pool=lambda project, partition: "gpu" if filters_with_encoder(project) else "cpu",
    partitions=BY_SOURCE_PART,
    dependencies=_get_dependencies,
    settings=_get_settings,
    trace=TraceSpec(look_up=_look_up_document, format_lines=_format_trace),
    hooks=Hooks(preflight=_check_encoder, hash_inputs=_hash_inputs),
)
def materialize_scores(context: BuildContext) -> MaterializeResult:
    from ko_edu_dagster.filtering.cascade import summarize_cascade
    from ko_edu_dagster.filtering.score_cache import count_cap_reasons, write_scores

    snapshot, partition = context.snapshot, context.partition
    version = _get_model_version(snapshot)
    classifier = load_filter_classifier(context.project, version)
    rows = read_kept_rows(snapshot, partition.with_asset("deduplicated"))
    if rule := _get_cascade_rule(snapshot, partition):
        rule = rule.with_default_bound((classifier.lowest, classifier.highest), classifier.threshold)
        classifier = _make_cascade(snapshot, partition, classifier, rule)
    path, key_schema = context.store.get_table_path(partition), rows.select(*KEPT_COLUMNS).clear().to_arrow().schema
    with hold_device_for_kind(context, classifier.kind):
        tables = _read_tables(snapshot, partition.source, rows)
        write_scores(path, classifier, tables, Progress(str(partition), len(rows)), key_schema)
    cap_reasons = count_cap_reasons(path)
    metadata = {
        "documents": len(rows),
        "classifier": version,
        "score_range": [float(classifier.lowest), float(classifier.highest)],
        "good_score": float(classifier.threshold),
        "capped": sum(cap_reasons.values()),
        "cap_reasons": cap_reasons,
        **({"cascade": asdict(summary)} if (summary := summarize_cascade(classifier)) else {}),
    }
    return MaterializeResult([path], metadata)
