"""Measure the judge's agreement with itself and with other judges, on a sample of `truncated`."""

from __future__ import annotations

from ko_edu_dagster.assets.judge_audit import require_audit
from ko_edu_dagster.build.asset import BuildContext, Dependencies, Hooks, MaterializeResult, Metadata, asset
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.judge.fingerprints import get_agreement_fingerprint, get_judge_fingerprint, list_tombstone_files
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.project.invalidation_guard import guard_judgements
from ko_edu_dagster.project.partitions import AUDIT, UNPARTITIONED_IF_JUDGING, get_source_partitions
from ko_edu_dagster.project.preflight import prefix_errors
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.utils.versioned_json import write_record


def _get_dependencies(project: Project, partition: AssetPartition) -> Dependencies:
    # Only the test sources, so that appending a source costs no new repeats.
    sources = [source for source in project.judged_sources if source.test] or project.judged_sources[:1]
    documents = [part for source in sources for part in get_source_partitions(source, "documents")]
    return Dependencies([AssetPartition("truncated", source.name) for source in sources], documents, gates=[AUDIT])


def _get_settings(snapshot: Snapshot, partition: AssetPartition) -> Metadata:
    judge = snapshot.project.get_judge_settings()
    tombstone_files = list_tombstone_files(snapshot.project.judgements, get_judge_fingerprint(judge))
    return {"judges": get_agreement_fingerprint(judge), "set_aside_judgements": tombstone_files or None}


def _hash_inputs(snapshot: Snapshot, partition: AssetPartition) -> dict[str, str]:
    """`truncated` holds a hash of every text that is read from `documents`."""
    return {str(parent): snapshot.get_content_hash(parent) for parent in snapshot.graph.edges[partition].parents}


def _check_label_files(snapshot: Snapshot, pending: list[AssetPartition]) -> None:
    judge = snapshot.project.get_judge_settings()
    for other in judge.compare:
        if other.path and judge.agreement_sample:
            from ko_edu_dagster.judge.agreement import read_labelled_sample

            with prefix_errors(f"[[judge.compare]] {other.label}"):
                read_labelled_sample(other, other.path, judge.agreement_sample, load_rubric(judge).scale)


@asset(
    name="judge_agreement",
    group="judging",
    kinds={"vllm", "json"},
    description="One row per pair of runs or judges compared on a sample.",
    columns={
        "kind": ("string", "repeat, mode, labels or judge"),
        "temperature": ("float", "The sampling temperature of repeats"),
        "first": ("string", "One of the runs or judges compared"),
        "second": ("string", "The other"),
        "documents": ("int", "How many both of them scored"),
        "spearman": ("float", "Rank correlation"),
        "weighted_kappa": ("float", "Quadratically weighted kappa"),
        "equal": ("float", "The share of documents with the same score"),
        "confusion": ("int[][]", "Documents by the two scores"),
    },
    row_count_key=None,
    checks=[],
    code_version=1,
    pool="gpu",
    partitions=UNPARTITIONED_IF_JUDGING,
    dependencies=_get_dependencies,
    settings=_get_settings,
    trace=None,
    hooks=Hooks(
        preflight=_check_label_files,
        pin=lambda project, partition: project.pin_judge_revision(),
        check_gates=require_audit,
        hash_inputs=_hash_inputs,
        uses_judge=True,
        is_retryable=True,
    ),
)
def materialize_judge_agreement(context: BuildContext) -> MaterializeResult:
    import polars as pl

    from ko_edu_dagster.judge.agreement import measure_agreement
    from ko_edu_dagster.judge.sampling import sample_indices
    from ko_edu_dagster.project.document_lookup import read_judged_texts

    snapshot, project = context.snapshot, context.project
    guard_judgements(snapshot, rejudge=context.options.rejudge)
    judge = project.get_judge_settings().apply_skip_audit(context.options.skip_audit)
    candidates = pl.concat(
        pl.read_parquet(path, columns=["part", "row", "judged_chars", "text_hash"], glob=False).with_columns(
            source=pl.lit(parent.source)
        )
        for parent in snapshot.graph.edges[context.partition].parents
        for path in snapshot.get_files(parent)
    )
    # Sampled by text hash, so that renaming a source costs no new repeats.
    sample = candidates[
        sample_indices(candidates["text_hash"].to_arrow(), min(judge.agreement_sample, len(candidates)))
    ]
    texts = [
        text
        for (source,), rows in sample.group_by("source", maintain_order=True)
        for text in read_judged_texts(snapshot, source, rows)
    ]
    pairs = measure_agreement(judge, project.judgements, texts, connect=context.gpu.connect_judge(judge))
    path = context.store.get_directory(context.partition) / "agreement.json"
    write_record(path, {"pairs": pairs})
    return MaterializeResult([path], {"documents": len(texts), "pairs": pairs})
