"""Test the judge on the edge cases before it is sent a shard."""

from __future__ import annotations

from ko_edu_dagster.build.asset import BuildContext, Dependencies, Hooks, MaterializeResult, Metadata, asset
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.fingerprints import get_audit_fingerprint, get_judge_fingerprint, list_audit_resets
from ko_edu_dagster.project.columns import ERROR_COLUMN, JUDGE_MODE_COLUMN
from ko_edu_dagster.project.cost_estimate import has_judgements
from ko_edu_dagster.project.partitions import AUDIT, UNPARTITIONED_IF_JUDGING
from ko_edu_dagster.project.project import Project


def require_audit(context: BuildContext) -> None:
    """Raise KoEduError unless the audit has passed, is skipped, or does not apply."""
    judge = context.project.config.judge
    if context.options.skip_audit or not judge.audit or judge.kind == "builtin":
        return
    if not (state := context.snapshot.get_state(AUDIT)).fresh:
        raise KoEduError(
            f"{context.partition} starts only after the judge has passed {AUDIT}, which is {state.status}. "
            "To go on without it, use --skip-audit (`skip_audit` in the UI) or set `audit = false` under [judge]."
        )


def _get_settings(snapshot: Snapshot, partition: AssetPartition) -> Metadata:
    judge = snapshot.project.get_judge_settings()
    resets = list_audit_resets(snapshot.project.judgements, get_judge_fingerprint(judge))
    return {"judge": get_audit_fingerprint(judge), "audit": judge.audit, "set_aside_audits": resets or None}


def _pin_revision(project: Project, partition: AssetPartition) -> None:
    if not project.store.read_manifest(partition) and not has_judgements(project, project.get_judge_settings()):
        # The UI runs this asset first, so report a missing GPU rather than the failed download that would follow.
        from ko_edu_dagster.judge.client.endpoint_factory import check_judge

        check_judge(project.get_judge_settings())
    project.pin_judge_revision()


@asset(
    name="judge_audit",
    group="judging",
    kinds={"vllm"},
    description="One row per edge case. Fails when the judge cannot tell good from bad, before GPU hours are spent.",
    columns={
        "name": ("string", "The edge case"),
        "expected": ("int", "Its model-labelled score"),
        "quality_score": ("int", "The judge's score"),
        "readout_score": ("int", "Its score in readout"),
        "generate_score": ("int", "Its score in free generation; without readout, in the configured mode"),
        **JUDGE_MODE_COLUMN,
        **ERROR_COLUMN,
        "why": ("string", "What the case tests"),
        "text": ("string", "The case's text"),
    },
    row_count_key=None,
    checks=[],
    code_version=1,
    pool="gpu",
    partitions=UNPARTITIONED_IF_JUDGING,
    dependencies=lambda project, partition: Dependencies(),
    settings=_get_settings,
    trace=None,
    hooks=Hooks(pin=_pin_revision, uses_judge=True, is_retryable=True),
)
def materialize_judge_audit(context: BuildContext) -> MaterializeResult:
    judge = context.project.get_judge_settings()
    if judge.kind == "builtin" or not judge.audit:
        reason = "the builtin judge needs no audit" if judge.kind == "builtin" else "`audit = false` in the config"
        return MaterializeResult([], {"skipped": reason})

    from ko_edu_dagster.judge.audit import run_audit
    from ko_edu_dagster.writers.tables import write_table

    result = run_audit(judge, context.project.judgements, connect=context.gpu.connect_judge(judge))
    path = context.store.get_table_path(context.partition)
    write_table(path, result.table)
    if result.failure:
        raise KoEduError(result.failure)
    return MaterializeResult([path], {"model": judge.model, **result.summary})
