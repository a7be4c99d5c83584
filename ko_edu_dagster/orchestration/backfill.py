"""Build partitions through the daemon: for the schedule, the UI's status page, and `ko-edu run` on a cluster."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import dagster as dg

from ko_edu_dagster.assets import ASSETS
from ko_edu_dagster.build.asset import BuildOptions
from ko_edu_dagster.build.manifest_store import RUN_LOCK
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.orchestration.asset_factory import make_launch_config
from ko_edu_dagster.orchestration.instance.backfills import is_backfill_active, list_active_backfills, submit_backfill
from ko_edu_dagster.orchestration.instance.factory import open_instance
from ko_edu_dagster.orchestration.instance.run_launcher import is_run_dead
from ko_edu_dagster.orchestration.namespace import DUMP_JOB_NAME, STANDALONE, Namespace
from ko_edu_dagster.orchestration.run_result import Builder, RunResult
from ko_edu_dagster.orchestration.ui.process import is_ui_running, serve_ui
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.utils.locks import is_locked
from ko_edu_dagster.utils.progress import Progress, log

_POLL_INTERVAL_SECONDS = 2
_UNFINISHED_STATUSES = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]


def find_active_build(
    project: Project,
    instance: dg.DagsterInstance,
    namespace: Namespace = STANDALONE,
    *,
    has_daemon: bool = True,
    ignored_run_id: str | None = None,
) -> str | None:
    """Return a description of the command, backfill or run that is building `project`, or None.

    Args:
        project: The project.
        instance: The instance that holds its runs, and possibly runs of other definitions.
        namespace: The project's names in that instance.
        has_daemon: If False, queued runs and requested backfills cannot start and are ignored.
        ignored_run_id: The caller's own run.
    """
    if is_locked(project.store.get_lock_path(RUN_LOCK)):
        return "`ko-edu run`"

    def is_own_asset(key: dg.AssetKey) -> bool:
        return key == namespace.get_asset_key(key.path[-1]) and any(key.path[-1] == asset.name for asset in ASSETS)

    if has_daemon and (backfill_ids := list_active_backfills(instance, is_own_asset)):
        return f"backfill {backfill_ids[0]}"
    statuses = _UNFINISHED_STATUSES if has_daemon else [dg.DagsterRunStatus.STARTED]
    for run in instance.get_runs(dg.RunsFilter(statuses=statuses)):
        is_own_run = run.job_name == namespace.get_name(DUMP_JOB_NAME) or any(
            map(is_own_asset, run.asset_selection or ())
        )
        if is_own_run and run.run_id != ignored_run_id and (namespace.is_embedded or not is_run_dead(instance, run)):
            return f"run {run.run_id[:8]}"
    return None


def launch_backfill(
    instance: dg.DagsterInstance,
    partitions: Sequence[AssetPartition],
    title: str,
    options: BuildOptions | None = None,
    namespace: Namespace = STANDALONE,
) -> str:
    """Request a backfill of exactly `partitions`, and return its id.

    Args:
        instance: The instance whose daemon executes the backfill.
        partitions: The partitions to build.
        title: Shown in the list of runs.
        options: The launch options of the assets that use the judge.
        namespace: The project's names in `instance`.
    """
    selection: dict[dg.AssetKey, list[str]] = {}
    for partition in partitions:
        keys = selection.setdefault(namespace.get_asset_key(partition.asset), [])
        keys += filter(None, [partition.key])
    ops = make_launch_config({partition.asset for partition in partitions}, options) if options else None
    return submit_backfill(instance, selection, title, {"ops": ops} if ops else None)


def _wait_for_backfill(project: Project, instance: dg.DagsterInstance, backfill_id: str, run_count: int) -> None:
    progress = Progress(f"backfill {backfill_id}", run_count, "partitions", interval=30)
    succeeded = dg.RunsFilter(tags={"dagster/backfill": backfill_id}, statuses=[dg.DagsterRunStatus.SUCCESS])
    while is_backfill_active(instance, backfill_id):
        if not is_ui_running(project):
            raise KoEduError(
                f"The UI and its daemon have stopped. Backfill {backfill_id} continues at their next start."
            )
        time.sleep(_POLL_INTERVAL_SECONDS)
        progress.advance(instance.get_runs_count(succeeded) - progress.done)


@contextmanager
def open_daemon_builder(project: Project, options: BuildOptions, result: RunResult) -> Iterator[Builder]:
    """Yield a builder that uses `project`'s running daemon, or starts one for the duration of the context.

    Args:
        project: The project to build.
        options: The launch options.
        result: Receives the partitions that were built or that failed.
    """
    with ExitStack() as stack:
        instance = stack.enter_context(open_instance(project))
        if not is_ui_running(project):
            address, _ = stack.enter_context(serve_ui(project))
            log.info(f"Until this run ends, the UI is at {address.get_login_url()}")

        def build_partitions(partitions: list[AssetPartition]) -> None:
            snapshot = Snapshot(project)
            blocked = result.get_blocked_partitions(snapshot.graph)
            if pending := [partition for partition in snapshot.get_pending(partitions) if partition not in blocked]:
                backfill_id = launch_backfill(instance, pending, "ko-edu run", options)
                log.info(f"The workers are building {len(pending):,} partitions in backfill {backfill_id}.")
                _wait_for_backfill(project, instance, backfill_id, len(pending))
            snapshot = Snapshot(project)
            for partition in pending:
                if (state := snapshot.get_state(partition)).fresh:
                    result.built.append(partition)
                elif partition not in result.get_blocked_partitions(snapshot.graph):
                    result.failed[partition] = state.reason if state.status == "failed" else "see its run in the UI"

        yield build_partitions
