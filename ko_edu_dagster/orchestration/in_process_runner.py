"""Build a project without the daemon: the same assets, one run per partition, recorded in the project's instance."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby

import dagster as dg
from sqlalchemy.exc import DatabaseError

from ko_edu_dagster.build.asset import Asset, BuildOptions
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.orchestration.asset_factory import NO_RETRIES, make_launch_config
from ko_edu_dagster.orchestration.code_location import build_standalone_definitions
from ko_edu_dagster.orchestration.instance.factory import get_dagster_home, open_instance
from ko_edu_dagster.orchestration.instance.job_subsets import cache_job_subsets
from ko_edu_dagster.orchestration.run_result import Builder, RunResult
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.project.project_cache import ProjectCache
from ko_edu_dagster.utils.progress import Progress, log

_QUIET_LOGGERS = {"console": {"config": {"log_level": "CRITICAL"}}}


def _execute_run(
    job: dg.JobDefinition, instance: dg.DagsterInstance, options: BuildOptions, partition: AssetPartition
) -> str | None:
    """Materialize `partition` in a run of `job`, and return the error message if the run failed."""
    result = job.execute_in_process(
        {"loggers": _QUIET_LOGGERS, "ops": make_launch_config([partition.asset], options)},
        instance=instance,
        asset_selection=[dg.AssetKey(partition.asset)],
        partition_key=partition.key,
        tags=NO_RETRIES,
        raise_on_error=False,
    )
    if result.success:
        return None
    for failure in (event.step_failure_data for event in result.get_step_failure_events()):
        if failure.user_failure_data:
            return failure.user_failure_data.description
        if failure.error and failure.error.cls_name not in ("DagsterExecutionInterruptedError", "KeyboardInterrupt"):
            return f"{(failure.error.cause or failure.error).message.strip()} (run {result.run_id[:8]} has the details)"
    # Dagster catches KeyboardInterrupt and reports a run that did not succeed.
    raise KeyboardInterrupt


def _build_asset(
    asset: Asset, queue: deque[AssetPartition], execute_run: Callable[[AssetPartition], str | None], result: RunResult
) -> None:
    log.info(f"Building {asset.name}" + (f" ({len(queue)} partitions)" if len(queue) > 1 else ""))
    progress = Progress(asset.name, len(queue), "partitions", interval=60)
    attempt_counts: Counter[AssetPartition] = Counter()
    while queue:
        partition = queue.popleft()
        attempt_counts[partition] += 1
        if not (message := execute_run(partition)):
            result.built.append(partition)
        elif attempt_counts[partition] < asset.hooks.max_attempts:
            log.warning(f"{partition} failed, and will be tried again after the other shards: {message}")
            queue.append(partition)
            continue
        else:
            result.failed[partition] = message
        progress.advance()


@contextmanager
def open_in_process_builder(project: Project, options: BuildOptions, result: RunResult) -> Iterator[Builder]:
    """Yield a builder that executes its runs in this process.

    Args:
        project: The project to build.
        options: The launch options.
        result: Receives the partitions that were built or that failed.
    """
    cache = ProjectCache()
    job = build_standalone_definitions(project, cache).resolve_implicit_global_asset_job_def()
    cache_job_subsets(job)

    def build_partitions(partitions: list[AssetPartition]) -> None:
        for name, group in groupby(partitions, lambda partition: partition.asset):
            cache.start_asset(name)
            # Partitions of one asset never depend on one another, so one snapshot serves them all.
            snapshot, blocked = Snapshot(project), result.get_blocked_partitions(project.graph)
            if queue := deque(one for one in group if one not in blocked and snapshot.needs_work(one)):
                _build_asset(project.graph.assets[name], queue, partial(_execute_run, job, instance, options), result)

    try:
        with open_instance(project) as instance:
            yield build_partitions
    except DatabaseError as error:
        raise KoEduError(
            f"Dagster cannot write its run history in {get_dagster_home(project)}: {error.orig}. If the disk is full, "
            "free some space; if the history is corrupt, delete that directory. Outputs and judgements are kept."
        ) from None
