"""Tables computed from manifests, which the report and the explorer's overview both show.

A table covers the partitions as they were last built, and is omitted when it has no rows.
"""

from collections import Counter
from collections.abc import Iterator

from ko_edu_dagster.build.asset import Metadata
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.classifier.encoder.settings import CascadeSummary, combine_summaries
from ko_edu_dagster.dedup.settings import LARGEST_CLUSTER_COUNT
from ko_edu_dagster.project.clusters import count_clusters, scan_duplicates
from ko_edu_dagster.project.contamination import summarize_contamination
from ko_edu_dagster.project.row_filters import DROPPED_TABLE, get_row_filters
from ko_edu_dagster.project.stored_outputs import get_readable_manifest, scan_tables
from ko_edu_dagster.report.data import SummaryTable, Table
from ko_edu_dagster.report.formatting import format_percent, format_ratio

_CLUSTER_EXCERPT_LENGTH = 80
_MAX_CONTAMINATED_ROWS = 20


def build_summary_tables(snapshot: Snapshot) -> list[SummaryTable]:
    """Return the tables that have rows, in pipeline order."""
    summaries = [
        _summarize_clusters(snapshot),
        _summarize_row_filters(snapshot),
        _summarize_evaluation_sets(snapshot),
        _summarize_contaminated_documents(snapshot),
        _summarize_caps(snapshot),
        _summarize_cascade(snapshot),
        *(summary for _, metadata in _read_metadata(snapshot, "export") for summary in _summarize_export(metadata)),
    ]
    return [summary for summary in summaries if summary.table.rows]


def _read_metadata(snapshot: Snapshot, asset: str) -> Iterator[tuple[str, Metadata]]:
    """Yield the source name and the metadata of each readable partition of `asset`."""
    for partition in snapshot.graph.partitions.get(asset, ()):
        if manifest := get_readable_manifest(snapshot, partition):
            yield partition.source, manifest.metadata


def _build_reason_rows(snapshot: Snapshot, asset: str, key: str) -> list[list[str]]:
    """Return reason, most affected sources, count and share for each reason in the metadata `key` of `asset`."""
    counts: dict[str, Counter[str]] = {}
    document_count = 0
    for source, metadata in _read_metadata(snapshot, asset):
        document_count += metadata["documents"]
        for reason, count in metadata[key].items():
            counts.setdefault(reason, Counter())[source] += count
    return [
        [
            reason,
            ", ".join(f"{source} ({count:,})" for source, count in by_source.most_common(3)),
            f"{by_source.total():,}",
            format_ratio(by_source.total(), document_count),
        ]
        for reason, by_source in sorted(counts.items(), key=lambda item: -item[1].total())
    ]


def _summarize_clusters(snapshot: Snapshot) -> SummaryTable:
    rows = []
    for cluster in count_clusters(scan_duplicates(snapshot)).head(LARGEST_CLUSTER_COUNT).iter_rows(named=True):
        path = snapshot.store.get_table_path(AssetPartition("documents", cluster["partition"]))
        text = scan_tables(path).select("text").slice(cluster["row"], 1).collect().item()
        excerpt = " ".join(text[:_CLUSTER_EXCERPT_LENGTH].split()) + "…" * (len(text) > _CLUSTER_EXCERPT_LENGTH)
        rows.append([cluster["id"], excerpt, f"{cluster['cluster_size']:,}"])
    table = Table(["Kept document", "Text", "Documents"], rows, text_column_count=2, has_document_ids=True)
    description = "If a cluster holds different documents on one template, raise their source's min_similarity."
    return SummaryTable("clusters", "Largest duplicate clusters", description, table)


def _summarize_row_filters(snapshot: Snapshot) -> SummaryTable:
    names = [asset.name for asset in get_row_filters(snapshot.project)[1:]]
    rows = [[name, *row] for name in names for row in _build_reason_rows(snapshot, name, "reasons")]
    table = Table(["Row filter", "Reason", "Most affected sources", "Dropped", "Share"], rows, text_column_count=3)
    return SummaryTable("row-filters", "Row filters", "Shares are of the documents that reached each filter.", table)


def _summarize_caps(snapshot: Snapshot) -> SummaryTable:
    rows = _build_reason_rows(snapshot, "scores", "cap_reasons")
    table = Table(["Reason", "Most affected sources", "Documents", "Share"], rows, text_column_count=2)
    description = "Documents in which a detector found spam or corrupt text. Shares are of all scored documents."
    return SummaryTable("caps", "Capped scores", description, table)


def _summarize_cascade(snapshot: Snapshot) -> SummaryTable:
    parts: dict[str, list[CascadeSummary]] = {}
    for source, metadata in _read_metadata(snapshot, "scores"):
        if "cascade" in metadata:
            parts.setdefault(source, []).append(CascadeSummary(**metadata["cascade"]))
    rows = []
    for source, summary in zip(parts, map(combine_summaries, parts.values()), strict=True):
        hours = summary.project_hours(1_000_000)
        rows.append(
            [
                source,
                f"{summary.documents:,}",
                format_ratio(summary.encoder_documents, summary.documents),
                format_percent(summary.agreement),
                *([f"{value:,.2f}" for value in hours] if hours else ["–", "–"]),
            ]
        )
    header = ["Source", "Documents", "Sent to the encoder", "Agreement", "Hours per million", "Without the cascade"]
    description = (
        "Agreement is the share of held-out training labels on which the cascade gives the full model's decision. "
        "Hours are the encoder's, per million documents, projected from its speed in this build."
    )
    return SummaryTable("cascade", "Encoder cascade", description, Table(header, rows))


def _summarize_evaluation_sets(snapshot: Snapshot) -> SummaryTable:
    is_fresh = snapshot.are_fresh(snapshot.graph.partitions["decontaminated"])
    rows = [
        [
            summary.name,
            *(f"{count:,}" for count in (summary.items, summary.too_short, summary.found)),
            format_ratio(summary.found, summary.items),
            f"{summary.dropped:,}",
        ]
        for summary in (summarize_contamination(snapshot) if is_fresh else ())
    ]
    table = Table(["Evaluation set", "Items", "Too short", "Found", "Share found", "Documents dropped"], rows)
    description = "An item that is too short to identify is not searched for."
    return SummaryTable("contamination", "Contamination", description, table)


def _summarize_contaminated_documents(snapshot: Snapshot) -> SummaryTable:
    paths = [
        snapshot.store.get_table_path(partition, DROPPED_TABLE)
        for partition in snapshot.graph.partitions["decontaminated"]
        if (manifest := get_readable_manifest(snapshot, partition)) and manifest.metadata["dropped"]
    ]
    rows = []
    if paths:
        drops = scan_tables(paths).select("id", "evaluation_set", "item", "overlap")
        largest = drops.sort("overlap", "id", descending=[True, False]).head(_MAX_CONTAMINATED_ROWS).collect()
        rows = [[*names, format_percent(overlap)] for *names, overlap in largest.iter_rows()]
    table = Table(["Document", "Evaluation set", "Item", "Overlap"], rows, text_column_count=3, has_document_ids=True)
    description = (
        f"Up to {_MAX_CONTAMINATED_ROWS} dropped documents, those that contain the largest share of an item first. "
        "build/decontaminated/SOURCE/dropped.parquet lists them all."
    )
    return SummaryTable("contaminated-documents", "Contaminated documents", description, table, is_detail=True)


def _summarize_export(metadata: Metadata) -> list[SummaryTable]:
    """Return the tables of the export's documents and tokens: per source, and per source and score."""
    sources = metadata["sources"]
    source_rows = [
        [
            name,
            *(f"{source[key]:,}" for key in ("documents", "tokens", "available_tokens")),
            *(format_percent(source[key]) for key in ("share", "target_share")),
            f"{source['epochs']:.2f}",
        ]
        for name, source in sources.items()
    ]
    available_tokens = sum(source["available_tokens"] for source in sources.values())
    total = ["All", *(f"{count:,}" for count in (metadata["documents"], metadata["tokens"], available_tokens))]
    header = ["Source", "Documents", "Tokens", "Available tokens", "Share", "Target share", "Epochs"]
    source_table = Table(header, source_rows, total=[*total, "", "", ""] if len(sources) > 1 else ())
    description = f"Format: {metadata['output_format']}. Tokenizer: {metadata['tokenizer']}."
    if metadata["shortfall"]:
        description += f" The export is {metadata['shortfall']:,} tokens short of what was requested."

    bins = sorted({score for source in sources.values() for score in source["scores"]}, key=float)
    score_rows = [
        [
            name,
            *(
                f"{counts['documents']:,} / {counts['tokens']:,}" if (counts := source["scores"].get(score)) else "–"
                for score in bins
            ),
        ]
        for name, source in sources.items()
    ]
    score_table = Table(["Source", *(f"From {score}" for score in bins)], score_rows)
    return [
        SummaryTable("export", "Export", description, source_table),
        SummaryTable(
            "export-scores",
            "Export by score",
            "Documents / tokens in each range of scores.",
            score_table,
            is_detail=True,
        ),
    ]
