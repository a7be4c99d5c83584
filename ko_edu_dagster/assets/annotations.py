"""Have the judge score one shard."""

from __future__ import annotations

import json
import math
from collections import Counter
from typing import Any

from ko_edu_dagster.assets.judge_audit import require_audit
from ko_edu_dagster.build.asset import (
    BuildContext,
    CheckResult,
    CheckSpec,
    Columns,
    Dependencies,
    Hooks,
    MaterializeResult,
    Metadata,
    Partitioning,
    asset,
)
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.build.trace_spec import Step, TracedDocument, TraceSpec, make_step
from ko_edu_dagster.judge.fingerprints import get_judge_fingerprint
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.project.columns import (
    ERROR_COLUMN,
    ID_COLUMN,
    LOCATION_COLUMNS,
    TEXT_HASH_COLUMN,
    TRUNCATION_COLUMNS,
    get_judgement_columns,
)
from ko_edu_dagster.project.invalidation_guard import guard_judgements
from ko_edu_dagster.project.partitions import AUDIT, get_shard_partitions, get_shard_path, get_sibling_partitions
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.project.score_histograms import format_score_histogram, sum_score_histograms
from ko_edu_dagster.project.set_aside import hash_shard_tombstones
from ko_edu_dagster.project.stored_outputs import find_row, get_readable_manifest

SCORES_OBEY_THE_RUBRIC = CheckSpec(
    "scores_obey_the_rubric", "Scores are in range and obey the rule, such as the critical-error cap.", blocking=True
)
# Not blocking: a source of short reviews can really be all zeros.
SCORES_HAVE_NOT_COLLAPSED = CheckSpec(
    "scores_have_not_collapsed", "In a shard of 50 or more, under 99% of the scores are one value.", blocking=False
)
SCORES_HAVE_NOT_DRIFTED = CheckSpec(
    "scores_have_not_drifted", "A new dump's scores are distributed like those of the earlier dumps.", blocking=False
)

_MIN_COLLAPSE_COUNT = 50
_COLLAPSED_SHARE = 0.99
_MAX_DRIFT = 0.2
_SHARD_COLUMNS = {**ID_COLUMN, **LOCATION_COLUMNS, **TRUNCATION_COLUMNS, **TEXT_HASH_COLUMN}
_TRACE_HEADLINE_KEYS = ("quality_score", "annotation_model", "judge_mode", "error", "rubric", "model_revision")


def _get_columns(project: Project) -> Columns:
    return {**_SHARD_COLUMNS, **get_judgement_columns(load_rubric(project.get_judge_settings())), **ERROR_COLUMN}


def _get_keys(project: Project) -> list[str | None]:
    return [shard.key for source in project.judged_sources for shard in get_shard_partitions(project, source)]


def _get_dependencies(project: Project, shard: AssetPartition) -> Dependencies:
    documents = get_sibling_partitions(project, shard, "documents")
    return Dependencies([AssetPartition("truncated", shard.source)], documents, gates=[AUDIT])


def _get_settings(snapshot: Snapshot, shard: AssetPartition) -> Metadata:
    def compute_settings() -> Metadata:
        judge = snapshot.project.get_judge_settings()
        return {"judge": get_judge_fingerprint(judge), "combining_rule": load_rubric(judge).rule_digest}

    settings = snapshot.memoize("annotations_settings", compute_settings)
    return settings | {"set_aside_judgements": hash_shard_tombstones(snapshot.project, settings["judge"], shard)}


def _hash_inputs(snapshot: Snapshot, shard: AssetPartition) -> dict[str, str]:
    """Only the shard's own table counts, which hashes its texts, so a larger quota leaves the earlier shards fresh."""
    truncated = AssetPartition("truncated", shard.source)
    name = snapshot.store.get_relative_name(get_shard_path(snapshot.project, shard))
    return {str(truncated): snapshot.get_fresh_manifest(truncated).files[name]}


def _look_up_document(snapshot: Snapshot, document: TracedDocument) -> Step | None:
    truncated = document.steps.get("truncated")
    shard = AssetPartition("annotations", truncated.facts.get("shard") if truncated else None)
    if shard not in snapshot.graph.edges:
        return None
    manifest = get_readable_manifest(snapshot, shard)
    if not (manifest and (row := find_row(snapshot.store.get_table_path(shard), id=document.id))):
        return make_step(snapshot, shard)
    judgement = {column: value for column, value in row.items() if column not in _SHARD_COLUMNS}
    return make_step(snapshot, shard, judgement | {key: manifest.metadata[key] for key in ("rubric", "model_revision")})


def _format_trace(values: dict[str, Any]) -> list[str]:
    if values["quality_score"] is None:
        return [f"{values['annotation_model']} could not judge it: {values['error']}"]
    judge = f"{values['annotation_model']} ({values['judge_mode']}, rubric {values['rubric']})"
    details = (
        f"{name} {value:.2f}" if isinstance(value, float) else f"{name} {json.dumps(value)}"
        for name, value in values.items()
        if name not in _TRACE_HEADLINE_KEYS and value is not None
    )
    return [f"quality_score {values['quality_score']}, by {judge}", ", ".join(details)]


def check_collapse(scores: Counter[int]) -> CheckResult | None:
    """Check the histogram `scores` of one shard; None if it has too few documents."""
    if scores.total() < _MIN_COLLAPSE_COUNT:
        return None
    score, count = scores.most_common(1)[0]
    share = count / scores.total()
    return SCORES_HAVE_NOT_COLLAPSED.make_result(
        share < _COLLAPSED_SHARE, f"{share:.0%} of the documents scored {score}."
    )


def check_drift(scores: Counter[int], earlier_scores: Counter[int]) -> CheckResult | None:
    """Compare the histogram `scores` with `earlier_scores`; None if either is empty."""
    count, earlier_count = scores.total(), earlier_scores.total()
    if not (count and earlier_count):
        return None
    distance = (
        sum(abs(scores[key] / count - earlier_scores[key] / earlier_count) for key in scores | earlier_scores) / 2
    )
    sampling_noise = math.sqrt(1 / count + 1 / earlier_count)
    detail = f"The scores differ from those of earlier dumps by {distance:.0%} (total variation distance)."
    return SCORES_HAVE_NOT_DRIFTED.make_result(distance <= _MAX_DRIFT + sampling_noise, detail)


def _sum_earlier_dump_scores(snapshot: Snapshot, shard: AssetPartition) -> Counter[int]:
    """Return the histogram of the dumps before the shard's source; empty if that source is not a dump."""
    shards, sources = snapshot.graph.partitions["annotations"], snapshot.project.sources
    if not sources[shard.source].dump:
        return Counter()
    earlier_shards = shards[: shards.index(shard) - shard.index]
    return sum_score_histograms(
        snapshot, [other for other in earlier_shards if sources[other.source].dump and snapshot.get_state(other).fresh]
    )


@asset(
    name="annotations",
    group="judging",
    kinds={"vllm", "parquet"},
    description="One row per judgement. Each is stored as it arrives, and never paid for twice.",
    columns=_get_columns,
    row_count_key="documents",
    checks=[SCORES_OBEY_THE_RUBRIC, SCORES_HAVE_NOT_COLLAPSED, SCORES_HAVE_NOT_DRIFTED],
    code_version=1,
    pool="gpu",
    partitions=Partitioning(get_keys=_get_keys, by_source=True),
    dependencies=_get_dependencies,
    settings=_get_settings,
    trace=TraceSpec(look_up=_look_up_document, format_lines=_format_trace),
    hooks=Hooks(
        pin=lambda project, shard: project.pin_judge_revision(),
        check_gates=require_audit,
        hash_inputs=_hash_inputs,
        is_incomplete=lambda metadata: metadata["retryable_count"] > 0,
        uses_judge=True,
        is_retryable=True,
        max_attempts=3,
    ),
)
def materialize_annotations(context: BuildContext) -> MaterializeResult:
    import polars as pl

    from ko_edu_dagster.judge.annotate import annotate_texts
    from ko_edu_dagster.judge.judgement_cache import find_retryable
    from ko_edu_dagster.project.document_lookup import read_judged_texts
    from ko_edu_dagster.writers.tables import write_table

    snapshot, project, shard = context.snapshot, context.project, context.partition
    guard_judgements(snapshot, rejudge=context.options.rejudge)
    judge = project.get_judge_settings().apply_skip_audit(context.options.skip_audit)
    rubric = load_rubric(judge)
    rows = pl.read_parquet(get_shard_path(project, shard), glob=False)
    texts = read_judged_texts(snapshot, shard.source, rows)
    result = annotate_texts(judge, project.judgements, texts, connect=context.gpu.connect_judge(judge))
    table, path = rows.hstack(pl.DataFrame(result.table)), context.store.get_table_path(shard)
    write_table(path, table.rechunk().to_arrow())

    failed = table.filter(pl.col("quality_score").is_null())
    retryable_count, notes = 0, []
    if len(failed):
        is_retryable = find_retryable(project.judgements, get_judge_fingerprint(judge), failed["text_hash"].to_list())
        retryable_count = int(is_retryable.sum())
        retry = f" {retryable_count:,} will be tried again by the next run." if retryable_count else ""
        notes.append(f"{len(failed):,} documents could not be judged and have no score ({failed['error'][0]}).{retry}")

    scores, stats = Counter(table["quality_score"].drop_nulls().to_list()), result.stats
    miss_count = stats.documents - stats.cache_hits
    metadata = {
        "documents": len(table),
        "judged": scores.total(),
        "failed": len(failed),
        "retryable_count": retryable_count,
        "scores": format_score_histogram(scores, rubric.scale),
        "model": next(iter(table["annotation_model"].drop_nulls()), None),
        "model_revision": judge.revision,
        "rubric": rubric.name,
        "rubric_hash": rubric.digest,
        "cache_hits": stats.cache_hits,
        "canaries": stats.canaries,
        "prompt_tokens": stats.prompt_tokens,
        "cached_prompt_tokens": stats.cached_tokens,
        "output_tokens": stats.output_tokens,
        "seconds": round(stats.seconds, 3),
        "documents_per_second": round(miss_count / stats.seconds, 2) if miss_count and stats.seconds else None,
    }
    violation_count = rubric.count_violations(result.table)
    detail = f"{violation_count:,} scores are out of range or break the combining rule."
    checks = [
        SCORES_OBEY_THE_RUBRIC.make_result(not violation_count, detail),
        check_collapse(scores),
        check_drift(scores, _sum_earlier_dump_scores(snapshot, shard)),
    ]
    return MaterializeResult([path], metadata, list(filter(None, checks)), notes)
