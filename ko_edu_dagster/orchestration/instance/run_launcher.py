"""Detect runs that were killed, or that a reboot left in the STARTED state."""

import time

import dagster as dg
from dagster._core.launcher import CheckRunHealthResult, RunLauncher, WorkerStatus

from ko_edu_dagster.resources.project import get_run_lock_path
from ko_edu_dagster.utils.locks import is_locked

_EVENT_TIMEOUT_SECONDS = 20
"""Outside a step, where it holds no lock, a live run logs an event at least this often."""


def is_run_dead(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Return whether `run` is STARTED although its lock is free and its last event is older than the timeout."""
    if run.status != dg.DagsterRunStatus.STARTED or is_locked(get_run_lock_path(instance, run.run_id)):
        return False
    records = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
    return not records or time.time() - records[0].timestamp > _EVENT_TIMEOUT_SECONDS


class RunHealthCheckMixin(RunLauncher[dg.DagsterInstance]):
    """Lets run monitoring fail a dead run, which frees its pool slot and triggers a retry."""

    @property
    def supports_check_run_worker_health(self) -> bool:
        return True

    def check_run_worker_health(self, run: dg.DagsterRun) -> CheckRunHealthResult:
        if is_run_dead(self._instance, run):
            return CheckRunHealthResult(WorkerStatus.FAILED, "The run's process no longer holds its lock.")
        return CheckRunHealthResult(WorkerStatus.RUNNING)


class HealthCheckedRunLauncher(RunHealthCheckMixin, dg.DefaultRunLauncher):
    """Launches runs on this machine."""
