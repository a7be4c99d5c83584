"""Write the HTML report and the data set's card."""

from __future__ import annotations

from ko_edu_dagster.assets.filtered import delete_obsolete_filtered_files
from ko_edu_dagster.build.asset import BuildContext, Dependencies, Hooks, MaterializeResult, Metadata, asset
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.project.clusters import count_clusters, scan_duplicates
from ko_edu_dagster.project.partitions import AUDIT, REPORT, UNPARTITIONED
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.utils.atomic_write import write_text
from ko_edu_dagster.utils.hashing import hash_json

_UNREAD_ASSETS = ("report", "signatures", "judge_audit")
"""The audit may be skipped, so it is among the settings instead."""


def _get_dependencies(project: Project, partition: AssetPartition) -> Dependencies:
    partitions = project.graph.partitions
    return Dependencies([other for name in partitions if name not in _UNREAD_ASSETS for other in partitions[name]])


def _get_settings(snapshot: Snapshot, partition: AssetPartition) -> Metadata:
    return {
        "sources": hash_json([source.model_dump(mode="json") for source in snapshot.project.config.source]),
        "audit": snapshot.get_content_hash(AUDIT) if snapshot.get_state(AUDIT).fresh else None,
    }


def _hash_inputs(snapshot: Snapshot, partition: AssetPartition) -> dict[str, str]:
    """The report states settings and warnings too, which can change without changing a row."""
    manifests = {str(other): snapshot.get_fresh_manifest(other) for other in snapshot.graph.edges[partition].inputs}
    return {
        name: hash_json([manifest.content, manifest.settings, manifest.warnings])
        for name, manifest in manifests.items()
    }


@asset(
    name="report",
    group="results",
    kinds={"matplotlib", "html"},
    description="The HTML report and the data set's card.",
    columns={"report.html": ("HTML", "One file that works offline"), "dataset/README.md": ("Markdown", "The Hub card")},
    row_count_key=None,
    checks=[],
    code_version=2,
    pool="cpu",
    partitions=UNPARTITIONED,
    dependencies=_get_dependencies,
    settings=_get_settings,
    trace=None,
    hooks=Hooks(
        remove_obsolete=delete_obsolete_filtered_files,
        hash_inputs=_hash_inputs,
        get_results=lambda snapshot: {"Report": snapshot.project.report} if snapshot.get_state(REPORT).fresh else {},
    ),
)
def materialize_report(context: BuildContext) -> MaterializeResult:
    from ko_edu_dagster.project.dataset_card import CARD_NAME, render_dataset_card
    from ko_edu_dagster.report.collect import collect_report_data
    from ko_edu_dagster.report.html import render_report
    from ko_edu_dagster.writers.tables import write_table

    project, data = context.project, collect_report_data(context.snapshot)
    contents = {project.report: render_report(data)}
    if project.judged_sources:
        contents[project.dataset / CARD_NAME] = render_dataset_card(context.snapshot, data.splits)
    for path, content in contents.items():
        write_text(path, content)
    clusters_path = context.store.get_table_path(context.partition, "clusters")
    write_table(
        clusters_path, count_clusters(scan_duplicates(context.snapshot)).select("id", "cluster_size").to_arrow()
    )
    counts = {name: data.sum_counts(name) for name in ("read", "kept", "train", "test", "passed")}
    return MaterializeResult([*contents, clusters_path], {"sources": len(data.sources), **counts})
