"""Collect the report's data. Counts come from manifests; only short columns and a few texts are read."""

from collections import Counter
from typing import Any

import polars as pl

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.project.config import SourceConfig
from ko_edu_dagster.project.dataset_card import get_split_files, make_card_source, read_split_statistics
from ko_edu_dagster.project.document_counts import collect_warnings, count_source_documents
from ko_edu_dagster.project.label_forecast import forecast_labels
from ko_edu_dagster.project.partitions import AGREEMENT, AUDIT, get_shard_partitions, get_source_partitions
from ko_edu_dagster.project.row_filters import get_row_filters
from ko_edu_dagster.project.score_histograms import sum_score_histograms
from ko_edu_dagster.report.data import ReportData, SourceReport
from ko_edu_dagster.report.example_documents import collect_filter_report, select_judged_examples
from ko_edu_dagster.report.summary_tables import build_summary_tables
from ko_edu_dagster.sources.pii import mask_string


def _mask(snapshot: Snapshot, text: str) -> str:
    """Mask `text` like a document: a directory name, a note or a reason can quote personal data."""
    return mask_string(text) if snapshot.project.config.documents.mask else text


def _collect_source(snapshot: Snapshot, source: SourceConfig) -> SourceReport:
    def sum_counters(asset: str, key: str) -> Counter[str]:
        return sum(
            (Counter(snapshot.get_metadata(part)[key]) for part in get_source_partitions(source, asset)), Counter()
        )

    counts = {name: count or 0 for name, count in count_source_documents(snapshot, source).flatten().items()}
    counts["truncated"] = (
        snapshot.get_metadata(AssetPartition("truncated", source.name))["cut"]
        if source in snapshot.project.judged_sources
        else 0
    )
    rejection_reasons: Counter[str] = Counter()
    for reason, count in sum_counters("documents", "reasons").items():
        rejection_reasons[_mask(snapshot, reason)] += count
    return SourceReport(
        source.name,
        counts,
        rejection_reasons=rejection_reasons,
        duplicates_of=sum_counters("deduplicated", "duplicates_of"),
        score_counts=sum_score_histograms(snapshot, get_shard_partitions(snapshot.project, source)),
        license=source.license,
        non_commercial=make_card_source(snapshot, source).non_commercial,
    )


def _collect_audit(snapshot: Snapshot) -> dict[str, Any]:
    if not snapshot.project.judged_sources:
        return {"skipped": "no source is annotated"}
    if snapshot.project.config.judge.kind == "builtin":
        return {"skipped": "the builtin judge needs no audit"}
    if not (state := snapshot.get_state(AUDIT)).fresh:
        return {"skipped": "it was skipped", "failure": state.reason if state.status == "failed" else None}
    metadata = snapshot.get_metadata(AUDIT)
    if "skipped" in metadata:
        return metadata
    return metadata | {"rows": pl.read_parquet(snapshot.store.get_table_path(AUDIT), glob=False).to_dicts()}


def collect_report_data(snapshot: Snapshot) -> ReportData:
    """Return the report's data from `snapshot`, in which every input of the `report` asset is fresh."""
    judge = snapshot.project.get_judge_settings()
    is_judged = bool(snapshot.project.judged_sources)
    is_builtin = judge.kind == "builtin"
    return ReportData(
        title=_mask(snapshot, snapshot.project.root.name),
        judge=judge.model_name if is_judged else None,
        revision=None if is_builtin else judge.revision,
        rubric=load_rubric(judge),
        window=None if is_builtin else judge.document_tokens,
        sources=[_collect_source(snapshot, source) for source in snapshot.project.sources.values()],
        splits=read_split_statistics(snapshot, get_split_files(snapshot)) if is_judged else {},
        audit=_collect_audit(snapshot),
        agreement=snapshot.get_metadata(AGREEMENT)["pairs"] if is_judged else [],
        classifiers={
            partition.source: snapshot.get_metadata(partition) for partition in snapshot.graph.partitions["classifier"]
        },
        filtering=collect_filter_report(snapshot),
        examples=select_judged_examples(snapshot) if is_judged else {},
        notes=[_mask(snapshot, note) for note in collect_warnings(snapshot)],
        row_filters=[asset.name for asset in get_row_filters(snapshot.project)[1:]],
        summary_tables=build_summary_tables(snapshot),
        label_forecast=forecast_labels(snapshot),
    )
