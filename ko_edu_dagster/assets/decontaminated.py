"""Drop the documents of one part that contain an item of an evaluation set."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ko_edu_dagster.build.asset import BuildContext
from ko_edu_dagster.project.row_filters import RowFilterResult, row_filter
from ko_edu_dagster.utils.parallel import map_ordered
from ko_edu_dagster.utils.progress import Progress

if TYPE_CHECKING:
    import polars as pl

_EXCERPT_LENGTH = 60


def _describe_drop(row: dict[str, Any]) -> str:
    excerpt = " ".join(row["excerpt"].split())
    excerpt = excerpt if len(excerpt) <= _EXCERPT_LENGTH else f"{excerpt[:_EXCERPT_LENGTH]}…"
    others = f", and {len(row['matches']) - 1:,} more" if len(row["matches"]) > 1 else ""
    return f'dropped: contains {row["overlap"]:.0%} of {row["evaluation_set"]} item {row["item"]}, "{excerpt}"{others}'


@row_filter(
    name="decontaminated",
    description="One row per document that contains no item of an evaluation set. A drop names the set and the item.",
    code_version=1,
    is_configured=lambda project: bool(project.config.evaluation_set),
    dependencies=lambda project, partition: project.graph.partitions["evaluation_sets"],
    settings=lambda snapshot, partition: {
        "evaluation_sets": [each.name for each in snapshot.project.config.evaluation_set]
    },
    describe_drop=_describe_drop,
)
def find_contaminated_documents(context: BuildContext, rows: pl.DataFrame) -> RowFilterResult:
    import polars as pl

    from ko_edu_dagster.decontamination.index import ItemIndex
    from ko_edu_dagster.project.document_lookup import join_documents

    paths = map(context.store.get_table_path, context.snapshot.graph.partitions["evaluation_sets"])
    index = ItemIndex(pl.concat(pl.read_parquet(path, glob=False) for path in paths))

    def find_drops(frame: pl.DataFrame) -> tuple[pl.DataFrame, int]:
        drops = index.find_contaminated(frame["text"].rechunk().to_arrow())
        return drops.select(frame["row"].gather(drops["document"]), pl.exclude("document")), len(frame)

    frames = [find_drops(rows.clear().with_columns(text=pl.lit("")))[0]]
    progress = Progress(str(context.partition), len(rows))
    documents = join_documents(context.snapshot, context.partition.source, rows, ["text"])
    for drops, document_count in map_ordered(find_drops, documents):
        frames.append(drops)
        progress.advance(document_count)
    dropped = pl.concat(frames).with_columns(reason=pl.lit("contaminated"))
    counts = dropped.group_by("evaluation_set").len().sort("evaluation_set")
    return RowFilterResult(dropped, {"evaluation_sets": dict(counts.iter_rows())})
