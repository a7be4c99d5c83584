"""Dagster's code server, daemon and web application, sharing one view of the definitions in one process.

`dagster dev` cannot be used, because it offers no way to put middleware in front of its web server.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dagster as dg
from dagster._core.errors import DagsterUserCodeUnreachableError
from dagster._core.remote_representation.code_location import GrpcServerCodeLocation
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._core.workspace.load_target import ModuleTarget
from dagster._daemon.controller import DagsterDaemonController, create_daemons_from_instance

LOCATION_NAME = "ko-edu"
"""Stored in runs and schedule states, so it is the same for every project and version."""


class Workspace:
    """A loaded code location and the daemon that serves it."""

    def __init__(
        self, context: WorkspaceProcessContext, daemon: DagsterDaemonController, config_path: Path, loaded_config: bytes
    ) -> None:
        self.context, self._daemon, self._config_path = context, daemon, config_path
        self._loaded_config = loaded_config

    def check_daemon(self) -> None:
        """Raise if a thread of the daemon has stopped."""
        self._daemon.check_daemon_threads()

    def reload_if_outdated(self) -> bool:
        """Reload the definitions if the config has changed or the code server has exited, and return whether it did."""
        try:
            config = self._config_path.read_bytes()
        except FileNotFoundError:
            return False
        if config == self._loaded_config and not self._has_code_server_exited():
            return False
        self._loaded_config = config
        self.context.reload_code_location(LOCATION_NAME)
        return True

    def _has_code_server_exited(self) -> bool:
        location = self.context.get_current_workspace().code_location_entries[LOCATION_NAME].code_location
        try:
            if isinstance(location, GrpcServerCodeLocation):
                location.client.ping("")
        except DagsterUserCodeUnreachableError:
            return True
        return False


@contextmanager
def _use_private_socket_directory(instance: dg.DagsterInstance) -> Iterator[None]:
    """Put the code servers' Unix sockets, which have no authentication, in a directory of mode 0700."""
    previous_directory = tempfile.tempdir
    tempfile.tempdir = directory = tempfile.mkdtemp(prefix="ko-edu-")
    try:
        yield
    finally:
        tempfile.tempdir = previous_directory
        # The next UI cancels a run that is still in progress through its code server's socket.
        in_progress = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]
        if not instance.get_runs_count(dg.RunsFilter(statuses=in_progress)):
            shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def open_workspace(instance: dg.DagsterInstance, config_path: Path) -> Iterator[Workspace]:
    """Load `ko_edu_dagster.definitions` in a code server and run the daemon, for the duration of the context.

    Args:
        instance: The project's instance.
        config_path: The file whose changes require a reload.
    """
    target = ModuleTarget("ko_edu_dagster.definitions", None, None, LOCATION_NAME)
    with ExitStack() as stack:
        stack.enter_context(_use_private_socket_directory(instance))
        loaded_config = config_path.read_bytes()
        context = stack.enter_context(WorkspaceProcessContext(instance, target, code_server_log_level="WARNING"))
        daemons = [stack.enter_context(daemon) for daemon in create_daemons_from_instance(instance)]
        yield Workspace(
            context, stack.enter_context(DagsterDaemonController(context, daemons)), config_path, loaded_config
        )
