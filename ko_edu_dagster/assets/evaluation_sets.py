"""Read one `[[evaluation_set]]` into a table of items."""

from __future__ import annotations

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
from ko_edu_dagster.decontamination.definitions import EvaluationSet
from ko_edu_dagster.project.config import SourceConfig
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.sources.file_discovery import list_local_files
from ko_edu_dagster.utils.hashing import hash_json


def _get_config(project: Project, partition: AssetPartition) -> SourceConfig:
    return next(each for each in project.config.evaluation_set if each.name == partition.key).to_source_config()


def _get_evaluation_set(project: Project, partition: AssetPartition, *, pin: bool = False) -> EvaluationSet:
    config = _get_config(project, partition)
    return EvaluationSet(config.name, project.get_source(config, pin=pin))


def _get_settings(snapshot: Snapshot, partition: AssetPartition) -> Metadata:
    source = _get_evaluation_set(snapshot.project, partition).source
    paths = list_local_files(source.path, source.format) if source.is_local else []
    return {
        **_get_config(snapshot.project, partition).model_dump(mode="json", exclude_defaults=True),
        "revision": source.revision,
        "input_files": hash_json([[path.name, snapshot.store.get_file_hash(path)] for path in paths]),
    }


def _pin_revision(project: Project, partition: AssetPartition) -> None:
    _get_evaluation_set(project, partition, pin=True)


def _check_evaluation_sets(snapshot: Snapshot, pending: list[AssetPartition]) -> None:
    from ko_edu_dagster.decontamination.evaluation_sets import read_evaluation_items

    for partition in pending:
        read_evaluation_items([_get_evaluation_set(snapshot.project, partition, pin=True)])


@asset(
    name="evaluation_sets",
    group="corpus",
    kinds={"polars", "huggingface"},
    description="One row per test item that is kept out of `filtered` and `export`.",
    columns={
        "evaluation_set": ("string", "The set's name"),
        "item": ("string", "The item's id, else its file and row"),
        "text": ("string", "Its fields, one per line"),
    },
    row_count_key="items",
    checks=[],
    code_version=1,
    pool="cpu",
    partitions=Partitioning(
        get_keys=lambda project: [each.name for each in project.config.evaluation_set], by_source=False
    ),
    dependencies=lambda project, partition: Dependencies(),
    settings=_get_settings,
    trace=None,
    hooks=Hooks(preflight=_check_evaluation_sets, pin=_pin_revision, is_retryable=True),
)
def materialize_evaluation_sets(context: BuildContext) -> MaterializeResult:
    from ko_edu_dagster.decontamination.evaluation_sets import read_evaluation_items
    from ko_edu_dagster.decontamination.items import segment_items
    from ko_edu_dagster.writers.tables import write_table

    evaluation_set = _get_evaluation_set(context.project, context.partition)
    items, path = read_evaluation_items([evaluation_set]), context.store.get_table_path(context.partition)
    write_table(path, items.to_arrow())
    too_short_count = int((segment_items(items).lengths == 0).sum())
    metadata = {"items": len(items), "too_short": too_short_count, "revision": evaluation_set.source.revision}
    note = f"{too_short_count:,} of {len(items):,} items are too short or generic to search. Check `text`."
    return MaterializeResult([path], metadata, notes=[note] if 2 * too_short_count > len(items) else [])
