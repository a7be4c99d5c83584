"""Detect what would make a run fail, before any long work starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.fingerprints import Sampling
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.settings import AGREEMENT_REPEAT_COUNT, JudgeSettings
from ko_edu_dagster.project.cost_estimate import estimate_workload, has_judgements
from ko_edu_dagster.project.partitions import AGREEMENT, AUDIT
from ko_edu_dagster.project.project import Project


@contextmanager
def prefix_errors(prefix: str) -> Iterator[None]:
    """Prepend `prefix`, which names a part of the config, to the message of any KoEduError."""
    try:
        yield
    except KoEduError as error:
        raise KoEduError(f"{prefix}: {error}") from None


def _check_judge_is_available(project: Project, judge: JudgeSettings) -> None:
    from ko_edu_dagster.judge.client.endpoint_factory import check_judge

    # In a cluster, only the workers have GPUs.
    if not (project.config.cluster and judge.kind == "vllm"):
        check_judge(judge)


def check_judges(snapshot: Snapshot, partitions: list[AssetPartition]) -> None:
    """Check the judges that materializing `partitions` will probably query; with cached judgements, that is none."""
    project, judge, pending = snapshot.project, snapshot.project.get_judge_settings(), snapshot.get_pending(partitions)
    needs_annotations = estimate_workload(snapshot, partitions).expects_cache_misses
    needs_audit = AUDIT in pending and judge.audit
    needs_agreement = AGREEMENT in pending and judge.agreement_sample
    last_repeat = Sampling(judge.agreement_temperature, AGREEMENT_REPEAT_COUNT)
    if (
        needs_annotations
        or (needs_audit and not has_judgements(project, judge))
        or (needs_agreement and not has_judgements(project, judge, last_repeat))
    ):
        _check_judge_is_available(project, judge)
    for other in judge.compare if needs_agreement else ():
        with prefix_errors(f"[[judge.compare]] {other.label}"):
            other_judge = judge.derive_comparison_settings(other)
            if other.path is None and (needs_annotations or not has_judgements(project, other_judge)):
                _check_judge_is_available(project, other_judge)


def run_preflight(project: Project, partitions: list[AssetPartition]) -> None:
    """Check the judges, and run the preflight hook of every asset that has a pending partition in `partitions`."""
    snapshot = Snapshot(project)
    load_rubric(project.get_judge_settings())
    check_judges(snapshot, partitions)
    for name, pending in groupby(snapshot.get_pending(partitions), lambda partition: partition.asset):
        if preflight := project.graph.assets[name].hooks.preflight:
            preflight(snapshot, list(pending))
