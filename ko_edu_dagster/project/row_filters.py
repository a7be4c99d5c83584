"""Row filters: assets that drop documents and record why.

They form a chain in registration order, each reading the rows that the previous one kept. Every partition has the
table `ASSET.parquet` (`id`, `row`) of kept documents, `dropped.parquet` (`id`, `row`, `reason`, ...), and the metadata
`kept` and `dropped`. The first in the chain assigns the ids, and also determines what the judge can be sent.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ko_edu_dagster.build.asset import (
    Asset,
    BuildContext,
    Dependencies,
    Hooks,
    MaterializeResult,
    Metadata,
    Partitioning,
)
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.build.trace_spec import Step, TracedDocument, TraceSpec, make_step
from ko_edu_dagster.project.checks import DOCUMENTS_ADD_UP, check_documents_add_up
from ko_edu_dagster.project.columns import ID_COLUMN
from ko_edu_dagster.project.partitions import BY_SOURCE_PART
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.project.stored_outputs import find_row, get_readable_manifest

if TYPE_CHECKING:
    import polars as pl

DROPPED_TABLE = "dropped"
KEPT_COLUMNS = {**ID_COLUMN, "row": ("int", "Its row index in `documents`")}


@dataclass(frozen=True, kw_only=True)
class RowFilterTrace(TraceSpec):
    """The trace of a row filter; declaring it is what makes an asset one."""


@dataclass(frozen=True)
class RowFilterResult:
    dropped: pl.DataFrame
    """`row` and `reason` of each dropped document, and any further columns to record."""
    metadata: Metadata = field(default_factory=dict)
    notes: Sequence[str] = ()


def get_row_filters(project: Project) -> list[Asset]:
    """Return the configured row filters in the order in which they apply."""
    return [asset for asset in project.graph.assets.values() if isinstance(asset.trace, RowFilterTrace)]


def make_row_filter_trace(name: str, describe_drop: Callable[[dict[str, Any]], str]) -> RowFilterTrace:
    """Return the trace of the row filter `name`; `describe_drop` formats one of its dropped rows."""

    def look_up(snapshot: Snapshot, document: TracedDocument) -> Step | None:
        if any(step.facts.get("kept") is False for step in document.steps.values()):
            return None
        partition = document.partition.with_asset(name)
        if not get_readable_manifest(snapshot, partition):
            return make_step(snapshot, partition)
        drop = find_row(snapshot.store.get_table_path(partition, DROPPED_TABLE), row=document.row) or {}
        details = {column: value for column, value in drop.items() if column not in KEPT_COLUMNS}
        return make_step(snapshot, partition, {"kept": not drop, **details})

    return RowFilterTrace(
        look_up=look_up, format_lines=lambda values: ["kept" if values["kept"] else describe_drop(values)]
    )


def read_kept_rows(snapshot: Snapshot, partition: AssetPartition) -> pl.DataFrame:
    """Return `id`, `row` and `part` of the documents that a row filter's `partition` kept, in row order."""
    import polars as pl

    rows = pl.read_parquet(snapshot.store.get_table_path(partition), columns=list(KEPT_COLUMNS), glob=False)
    return rows.with_columns(part=pl.lit(partition.index, pl.Int32))


def row_filter(
    *,
    name: str,
    description: str,
    code_version: int,
    is_configured: Callable[[Project], bool],
    dependencies: Callable[[Project, AssetPartition], list[AssetPartition]],
    settings: Callable[[Snapshot, AssetPartition], Metadata],
    describe_drop: Callable[[dict[str, Any]], str],
) -> Callable[[Callable[[BuildContext, pl.DataFrame], RowFilterResult]], Asset]:
    """Declare a row filter. The decorated function receives `id`, `part` and `row` of one part's remaining documents.

    Args:
        name: The asset's name.
        description: Its description in the UI, in Markdown.
        code_version: Raise it when the same settings and inputs drop different documents.
        is_configured: Whether the project has this asset.
        dependencies: Returns the inputs other than `documents` and the previous row filter.
        settings: Returns the values that make a partition stale when they change.
        describe_drop: Formats a dropped row for a trace.
    """

    def get_dependencies(project: Project, partition: AssetPartition) -> Dependencies:
        names = [asset.name for asset in get_row_filters(project)]
        previous = partition.with_asset(names[names.index(name) - 1])
        return Dependencies([previous, *dependencies(project, partition)], [partition.with_asset("documents")])

    def declare(find_dropped: Callable[[BuildContext, pl.DataFrame], RowFilterResult]) -> Asset:
        return Asset(
            name=name,
            group="corpus",
            kinds={"polars", "parquet"},
            description=description,
            columns=KEPT_COLUMNS,
            row_count_key="kept",
            checks=[DOCUMENTS_ADD_UP],
            code_version=code_version,
            pool="cpu",
            partitions=Partitioning(
                get_keys=lambda project: BY_SOURCE_PART.get_keys(project) if is_configured(project) else [],
                by_source=True,
            ),
            dependencies=get_dependencies,
            settings=settings,
            trace=make_row_filter_trace(name, describe_drop),
            hooks=Hooks(),
            materialize=lambda context: _materialize_row_filter(context, find_dropped),
        )

    return declare


def _materialize_row_filter(
    context: BuildContext, find_dropped: Callable[[BuildContext, pl.DataFrame], RowFilterResult]
) -> MaterializeResult:
    import polars as pl

    from ko_edu_dagster.writers.tables import write_table

    snapshot, partition = context.snapshot, context.partition
    rows = read_kept_rows(snapshot, snapshot.graph.edges[partition].parents[0])
    result = find_dropped(context, rows)
    drops = result.dropped.select(
        pl.col("row").cast(pl.Int64), pl.col("reason").cast(pl.String), pl.exclude("id", "part", "row", "reason")
    )
    dropped = rows.select(*KEPT_COLUMNS).join(drops, on="row", maintain_order="left")
    kept = rows.select(*KEPT_COLUMNS).join(drops, on="row", how="anti", maintain_order="left")
    files = [context.store.get_table_path(partition), context.store.get_table_path(partition, DROPPED_TABLE)]
    write_table(files[0], kept.to_arrow())
    write_table(files[1], dropped.to_arrow())
    reasons = dict(dropped.group_by("reason").len().sort("reason").iter_rows())
    metadata = {"documents": len(rows), "dropped": len(dropped), "kept": len(kept), "reasons": reasons}
    check = check_documents_add_up(len(rows), dropped=len(drops), kept=len(kept))
    return MaterializeResult(files, metadata | result.metadata, [check], result.notes)
