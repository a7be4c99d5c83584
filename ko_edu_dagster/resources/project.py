"""The project directory as a Dagster resource."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import dagster as dg

from ko_edu_dagster.project.project import Project
from ko_edu_dagster.project.project_cache import ProjectCache
from ko_edu_dagster.utils.locks import hold_lock
from ko_edu_dagster.utils.progress import escape_control_characters, log


class _RunLogHandler(logging.Handler):
    def __init__(self, run_log: logging.Logger) -> None:
        super().__init__()
        self._run_log = run_log

    def emit(self, record: logging.LogRecord) -> None:
        self._run_log.log(record.levelno, escape_control_characters(record.getMessage()))


def get_run_lock_path(instance: dg.DagsterInstance, run_id: str) -> Path:
    return Path(instance.root_directory) / "alive" / f"{run_id}.lock"


@contextmanager
def hold_run_lock(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Mark the run `run_id` as alive. A file lock, unlike a process id, is never reused and is valid on every host."""
    path = get_run_lock_path(instance, run_id)
    with hold_lock(path):
        try:
            yield
        finally:
            # The health check measures its timeout from the last event.
            instance.report_engine_event("Releasing the run's lock.", instance.get_run_by_id(run_id))
            path.unlink(missing_ok=True)


@dataclass(frozen=True)
class ProjectResource:
    """The directory that holds `ko-edu.toml` and everything built from it.

    It is not configurable: a run would record the path, and re-executing it in a copy would build the original.
    """

    root: Path
    holds_run_lock: bool
    """Only the run launchers of a project's own instance check that lock."""
    cache: ProjectCache | None = None
    """Set when the runs execute one after another in this process."""

    @contextmanager
    def open_project(self, context: dg.OpExecutionContext | dg.AssetExecutionContext) -> Iterator[Project]:
        """Yield the project with its current config, and forward progress messages to the log of `context`'s run."""
        project = self.cache.load_project(self.root) if self.cache else Project(self.root)
        handler = _RunLogHandler(context.log)
        log.addHandler(handler)
        try:
            with hold_run_lock(context.instance, context.run.run_id) if self.holds_run_lock else nullcontext():
                yield project
        finally:
            log.removeHandler(handler)
