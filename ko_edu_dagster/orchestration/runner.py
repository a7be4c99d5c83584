"""`ko-edu run`: report the cost, then materialize what is missing or stale. Imports Dagster only if needed."""

from ko_edu_dagster.build.asset import BuildOptions
from ko_edu_dagster.build.manifest_store import RUN_LOCK
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.orchestration.run_result import RunResult
from ko_edu_dagster.project.cost_estimate import estimate_workload
from ko_edu_dagster.project.invalidation_guard import guard_judgements
from ko_edu_dagster.project.partitions import AUDIT, TEST, TRAIN
from ko_edu_dagster.project.preflight import check_judges, run_preflight
from ko_edu_dagster.project.project import Project, ProjectPath
from ko_edu_dagster.utils.progress import format_truncated_list, log


def _materialize_selection(
    project: Project, selection: list[AssetPartition], options: BuildOptions, redrawn: set[AssetPartition]
) -> RunResult:
    run_preflight(project, selection)
    snapshot = Snapshot(project)
    estimate = estimate_workload(snapshot, selection)
    log.info(f"Partitions to build: {len({*snapshot.get_pending(selection), *redrawn}):,} at most. {estimate}")
    uses_judge = (project.graph.assets[partition.asset].hooks.uses_judge for partition in selection)
    judge_index = next((index for index, is_judged in enumerate(uses_judge) if is_judged), len(selection))
    before_judge, from_judge_on = selection[:judge_index], selection[judge_index:]
    if from_judge_on:
        guard_judgements(snapshot, rejudge=options.rejudge)

    from ko_edu_dagster.orchestration.backfill import open_daemon_builder
    from ko_edu_dagster.orchestration.in_process_runner import open_in_process_builder

    result = RunResult()
    with (open_daemon_builder if project.config.cluster else open_in_process_builder)(
        project, options, result
    ) as build:
        build(before_judge)
        if from_judge_on:
            # The documents are sampled now, so the workload is exact, and no GPU time has been spent yet.
            snapshot = Snapshot(project)
            if (workload := estimate_workload(snapshot, selection)) != estimate:
                log.info(str(workload))
            if workload.expects_cache_misses and not estimate.expects_cache_misses:
                check_judges(snapshot, selection)
            guard_judgements(snapshot, rejudge=options.rejudge)
            # After every check, so that a refused run leaves the test split unchanged.
            if redrawn:
                project.pins.reset_test_split()
            build(from_judge_on)
    return result


def _format_failures(project: Project, result: RunResult, selection: list[AssetPartition]) -> str:
    partitions_by_message: dict[str, list[AssetPartition]] = {}
    for partition, message in result.failed.items():
        partitions_by_message.setdefault(message, []).append(partition)
    lines = [f"{format_truncated_list(failed)} failed: {message}" for message, failed in partitions_by_message.items()]
    blocked_count = len(result.get_blocked_partitions(project.graph).intersection(selection))
    return "\n".join([*lines, f"Partitions built: {len(result.built):,}; left waiting: {blocked_count:,}."])


def run_project(
    project: ProjectPath = None,
    *,
    until: str | None = None,
    partition: str | None = None,
    skip_audit: bool = False,
    rejudge: bool = False,
    redraw_test: bool = False,
) -> list[str]:
    """Materialize the partitions that are missing, stale or failed.

    Args:
        project: The project directory; default: found as the command finds it.
        until: Only this asset and its ancestors.
        partition: Only this partition key, source name or `ASSET/KEY`, and its ancestors.
        skip_audit: Judge without passing the audit.
        rejudge: Approve a change that invalidates over 10,000 judgements.
        redraw_test: Sample a new test split.

    Returns:
        The names of the partitions that were materialized.

    Raises:
        KoEduError: Preflight failed, or a partition failed. Everything that does not depend on it is built first.
    """
    with Project(project).store.lock(RUN_LOCK, "Another `ko-edu run` is building this project; waiting for it."):
        loaded_project = Project(project)
        graph = loaded_project.graph
        selection = [selected for selected in graph.select(until, partition) if not (skip_audit and selected == AUDIT)]
        redrawn = {TEST, TRAIN, *graph.get_descendants([TEST, TRAIN])}.intersection(selection) if redraw_test else set()
        if redraw_test and not redrawn:
            raise KoEduError("--redraw-test needs a run that builds the splits. Leave out --until and --partition.")
        if not redrawn and not Snapshot(loaded_project).get_pending(selection):
            for name in {selected.asset for selected in selection}:
                if remove_obsolete := graph.assets[name].hooks.remove_obsolete:
                    remove_obsolete(loaded_project)
            return []
        result = _materialize_selection(loaded_project, selection, BuildOptions(skip_audit, rejudge), redrawn)
    if result.failed:
        raise KoEduError(_format_failures(loaded_project, result, selection))
    return list(map(str, result.built))
