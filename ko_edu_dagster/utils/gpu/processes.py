"""Find and terminate the processes that stay resident on a device between runs.

They are identified by a marker variable in their environment, which children inherit. A stored pid is never
signalled, because after a crash or a reboot it may belong to an unrelated process.
"""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil

from ko_edu_dagster.errors import KoEduError

Role = Literal["supervisor", "server"]

GRACE_SECONDS = 10.0
_KILL_TIMEOUT_SECONDS = 60
_MARKER_VARIABLE = "KO_EDU_ENGINE_PROCESS"


def make_process_marker(device_directory: Path, role: Role) -> dict[str, str]:
    """Return the environment variable that identifies a process with `role` on the device."""
    return {_MARKER_VARIABLE: f"{role} {device_directory}"}


def find_marked_processes(device_directory: Path, role: Role) -> list[psutil.Process]:
    """Return this user's processes that carry the marker for `device_directory` and `role`."""
    marker = make_process_marker(device_directory, role)[_MARKER_VARIABLE]
    processes = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.uids().real == os.getuid() and process.environ().get(_MARKER_VARIABLE) == marker:
                processes.append(process)
    return processes


def is_alive(process: psutil.Process) -> bool:
    """Return whether `process` runs and is not a zombie."""
    with suppress(psutil.NoSuchProcess):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def _wait_for_exit(processes: Sequence[psutil.Process], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while any(map(is_alive, processes)):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def terminate_processes(processes: Sequence[psutil.Process], grace_seconds: float = 0.0) -> None:
    """Terminate `processes` and wait until they have exited.

    Args:
        processes: The processes to terminate.
        grace_seconds: The time between SIGTERM and SIGKILL. With 0, only SIGKILL is sent.

    Raises:
        KoEduError: A process survives SIGKILL.
    """
    for process in processes if grace_seconds else ():
        with suppress(psutil.NoSuchProcess):
            process.terminate()
            process.resume()
    _wait_for_exit(processes, grace_seconds)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    if not _wait_for_exit(processes, _KILL_TIMEOUT_SECONDS):
        pids = ", ".join(str(process.pid) for process in processes if is_alive(process))
        raise KoEduError(
            f"Engine process {pids} still runs {_KILL_TIMEOUT_SECONDS} s after SIGKILL. "
            "The GPU driver has probably hung: reboot."
        )


def stop_engine(device_directory: Path) -> bool:
    """Terminate the device's engine and any orphans of an earlier one. Return whether there were any processes."""
    supervisors = find_marked_processes(device_directory, "supervisor")
    servers = find_marked_processes(device_directory, "server")
    terminate_processes(supervisors, GRACE_SECONDS + 5)
    terminate_processes(servers)
    return bool(supervisors or servers)
