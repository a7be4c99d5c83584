"""Distil the train split into a classifier, evaluate it on the test split, and store it as a new version."""

from __future__ import annotations

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ko_edu_dagster.build.asset import (
    BuildContext,
    CheckResult,
    CheckSpec,
    Dependencies,
    Hooks,
    MaterializeResult,
    Metadata,
    Partitioning,
    asset,
)
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.classifier.registry import (
    get_classifier_kind,
    get_detectors_fingerprint,
    hash_model,
    list_model_files,
)
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.project.encoder_settings import (
    ENCODER,
    check_encoder_extra,
    get_encoder_fingerprint,
    get_encoder_options,
    hold_device_for_kind,
)
from ko_edu_dagster.project.partitions import TEST, TRAIN
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.project.score_histograms import compute_natural_distribution
from ko_edu_dagster.utils.atomic_write import write_atomically, write_text
from ko_edu_dagster.utils.versioned_json import write_record

PRECISION_IS_USABLE = CheckSpec(
    "precision_is_usable",
    "At its threshold, at least half of the test documents that it keeps are good.",
    blocking=False,
)

_LEARNING_CURVE_KIND = "ngram"
"""A curve trains several more models, which only this kind does in seconds."""
_MIN_PRECISION = 0.5
_HEADLINE_METRICS = ("spearman", "average_precision", "precision", "recall", "f1")


def _get_dependencies(project: Project, partition: AssetPartition) -> Dependencies:
    return Dependencies(project.graph.partitions["splits"], project.graph.partitions["annotations"])


def _get_settings(snapshot: Snapshot, partition: AssetPartition) -> Metadata:
    score_range = load_rubric(snapshot.project.get_judge_settings()).scale
    return {
        "score_range": [score_range.lowest, score_range.highest],
        # The metrics are of the capped scores.
        "detectors": snapshot.project.config.uses_detectors and get_detectors_fingerprint(),
        "select": [source.name for source in snapshot.project.judged_sources if source.select != "random"],
        "encoder": get_encoder_fingerprint(snapshot.project) if partition.source == ENCODER else None,
    }


def _pin_base_model(project: Project, partition: AssetPartition) -> None:
    if partition.source == ENCODER:
        get_encoder_options(project, pin=True)


def _check_encoder(snapshot: Snapshot, pending: list[AssetPartition]) -> None:
    """Report a missing extra or a misspelt base model before the judge runs."""
    if any(partition.source == ENCODER for partition in pending):
        check_encoder_extra(snapshot.project)
        get_encoder_options(snapshot.project).resolve_revision()


def _summarize(metadata: Metadata) -> Metadata:
    """Replace `metrics` with its headline figures on the test split, weighted to the natural score distribution."""
    summary = dict(metadata)
    if metrics := summary.pop("metrics", None):
        summary |= {"threshold": metrics["threshold"], **{name: metrics["natural"][name] for name in _HEADLINE_METRICS}}
    return summary


def _get_results(snapshot: Snapshot) -> dict[str, Path]:
    partition = AssetPartition("classifier", snapshot.project.config.filter.classifier)
    model = snapshot.get_state(partition).fresh and snapshot.get_metadata(partition).get("model")
    return {"Classifier": snapshot.project.root / model} if model else {}


def check_precision(metrics: dict[str, Any]) -> CheckResult | None:
    """Check the `metrics` of `evaluate_classifier`; None if the classifier keeps no test document and none is good."""
    precision, recall = metrics["natural"]["precision"], metrics["natural"]["recall"]
    if precision is None and recall is None:
        return None
    threshold, label = metrics["threshold"], metrics["good_label"]
    if precision is None:
        detail = f"At threshold {threshold:g} it keeps no test document, although some are labelled {label} or more."
    else:
        detail = f"At threshold {threshold:g}, {precision:.0%} of what it keeps is labelled {label} or more."
    return PRECISION_IS_USABLE.make_result((precision or 0) >= _MIN_PRECISION, detail)


@asset(
    name="classifier",
    group="results",
    kinds={"python"},
    description="One model per kind, with its metrics on the test split. Every version is kept in `models/`.",
    columns={"score": ("float", "What the model gives a text: the rubric's scale, or for fasttext a probability")},
    row_count_key=None,
    checks=[PRECISION_IS_USABLE],
    code_version=2,
    pool=lambda project, partition: get_classifier_kind(partition.source).pool,
    partitions=Partitioning(
        get_keys=lambda project: project.config.classifier_kinds if project.judged_sources else [], by_source=False
    ),
    dependencies=_get_dependencies,
    settings=_get_settings,
    trace=None,
    hooks=Hooks(
        preflight=_check_encoder,
        pin=_pin_base_model,
        summarize=_summarize,
        get_results=_get_results,
        keeps_old_files=True,
    ),
)
def materialize_classifier(context: BuildContext) -> MaterializeResult:
    with hold_device_for_kind(context, context.partition.source):
        return _train_and_evaluate(context)


def _train_and_evaluate(context: BuildContext) -> MaterializeResult:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from ko_edu_dagster.classifier.evaluation import evaluate_classifier
    from ko_edu_dagster.classifier.learning_curve import measure_learning_curve
    from ko_edu_dagster.classifier.loading import load_classifier
    from ko_edu_dagster.classifier.model_card import render_model_card
    from ko_edu_dagster.classifier.training import TooFewLabelsError, train_classifier, write_directory_atomically

    snapshot, project, kind = context.snapshot, context.project, get_classifier_kind(context.partition.source)
    judge = project.get_judge_settings()
    rubric, natural = load_rubric(judge), compute_natural_distribution(snapshot)
    trained_path = context.store.get_directory(context.partition) / kind.model_file_name
    try:
        if not (train_files := list(map(str, snapshot.get_files(TRAIN)))):
            raise TooFewLabelsError("The train split is empty, so there is nothing to train on.")
        train_classifier(
            train_files,
            trained_path,
            kind=kind.name,
            scale=rubric.scale,
            natural=natural,
            detectors=project.config.uses_detectors,
            options=asdict(get_encoder_options(project)) if kind.name == ENCODER else None,
        )
    except TooFewLabelsError as error:
        # This fails only the assets that need this kind.
        return MaterializeResult([], {"skipped": str(error)}, notes=[f"Not trained. {error}"])

    version_directory = project.models / f"{kind.name}-{hash_model(trained_path)[:8]}"
    model_path, metrics_path, card_path = (
        version_directory / name for name in (kind.model_file_name, "metrics.json", "README.md")
    )
    with (write_directory_atomically if kind.is_directory else write_atomically)(model_path) as temporary_path:
        shutil.move(trained_path, temporary_path)

    classifier = load_classifier(model_path, detectors=project.config.uses_detectors)
    schema = pa.schema([("text", pa.string()), ("quality_score", pa.int64()), ("source", pa.string())])
    test_tables = [pq.read_table(file, columns=schema.names) for file in snapshot.get_files(TEST)]
    test = pa.concat_tables(test_tables) if test_tables else schema.empty_table()
    metrics = evaluate_classifier(classifier, test, scale=rubric.scale, natural=natural)
    if kind.name == _LEARNING_CURVE_KIND:
        metrics["learning_curve"] = measure_learning_curve(
            classifier, snapshot.get_files(TRAIN), test, score_range=rubric.scale, natural=natural
        )
    write_record(metrics_path, metrics)
    train_count = snapshot.get_metadata(TRAIN)["rows"]
    card = render_model_card(
        classifier, metrics, judge=judge.model_name, rubric=rubric.name, train_documents=train_count
    )
    write_text(card_path, card)
    metadata = {
        "version": version_directory.name,
        "model": context.store.get_relative_name(model_path),
        "train_rows": train_count,
        "test_rows": len(test),
        "metrics": metrics,
    }
    files = [*list_model_files(model_path), metrics_path, card_path]
    return MaterializeResult(files, metadata, list(filter(None, [check_precision(metrics)])))
