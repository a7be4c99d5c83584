"""The detached process that monitors one `vllm serve` and terminates its process tree.

It never restarts the server. The lease holder does, so an unused server stays down.
"""

import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import psutil

from ko_edu_dagster.judge.engine.probes import accepts_api_key, fetch_health_status, fetch_metrics
from ko_edu_dagster.judge.engine.runtime_directory import EngineState, RuntimeDirectory
from ko_edu_dagster.utils.gpu.processes import (
    GRACE_SECONDS,
    find_marked_processes,
    make_process_marker,
    terminate_processes,
)
from ko_edu_dagster.utils.progress import format_duration

_POLL_SECONDS = 0.1
# More than a client's warm-up requests, which even an engine in a crash loop answers.
_MIN_REQUESTS_FOR_PROGRESS = 20
# Leads the server's process group and kills it when stdin closes, which also happens if the supervisor is killed.
_WATCHDOG_COMMAND = ["/bin/sh", "-c", "trap '' TERM HUP INT; read _; kill -s KILL 0"]


@dataclass(frozen=True)
class SupervisorConfig:
    arguments: list[str]
    environment: dict[str, str] = field(repr=False)
    idle_seconds: float
    stall_seconds: float
    start_seconds: float


def launch_supervisor(directory: RuntimeDirectory, state: EngineState, config: SupervisorConfig) -> None:
    """Start a supervisor that outlives the caller. It inherits its lock, so it counts as alive at once.

    Args:
        directory: Receives the state and the log.
        state: The initial state.
        config: The server's command line, environment and timeouts.
    """
    with directory.supervisor_lock_path.open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if directory.log_path.exists():
            directory.log_path.replace(directory.previous_log_path)
        directory.write_state(state)
        with directory.log_path.open("ab") as log:
            subprocess.run(
                [sys.executable, "-m", __name__, directory.path],
                input=json.dumps(asdict(config)).encode(),
                stdout=log,
                stderr=log,
                env=os.environ | make_process_marker(directory.path, "supervisor"),
                cwd=Path(__file__).parents[__name__.count(".")],
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )


class Supervisor:
    def __init__(self, directory: RuntimeDirectory, state: EngineState, config: SupervisorConfig) -> None:
        self.directory, self.state, self.config = directory, state, config
        self.stop_requested = False
        self.last_use_time = self.last_probe_time = self.last_write_check_time = time.monotonic()
        self.last_lease_mtime = self.written_bytes = self.processed_tokens = 0
        self.stalled_seconds = 0.0

    def run(self) -> None:
        """Start the server, monitor it until it stops or fails, and terminate all its processes."""
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(signal_number, lambda *_: setattr(self, "stop_requested", True))
        environment = self.config.environment | make_process_marker(self.directory.path, "server")
        watchdog = subprocess.Popen(_WATCHDOG_COMMAND, stdin=subprocess.PIPE, process_group=0)
        try:
            server = subprocess.Popen(
                self.config.arguments, stdin=subprocess.DEVNULL, env=environment, process_group=watchdog.pid
            )
        except OSError as error:
            self._update_state(phase="failed", reason=f"cannot be run ({error})", startup_failed=True)
        else:
            self._update_state(server_pid=server.pid, supervisor_pid=os.getpid())
            self._monitor_server(server)
            # The children of a crashed server also get a grace period to free their shared memory.
            terminate_processes(self._find_server_processes(), min(GRACE_SECONDS, self.config.stall_seconds))
        finally:
            remaining = self._find_server_processes()
            os.killpg(watchdog.pid, signal.SIGKILL)
            terminate_processes(remaining)
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass

    def _find_server_processes(self) -> list[psutil.Process]:
        return find_marked_processes(self.directory.path, "server")

    def _update_state(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)
        self.directory.write_state(self.state)

    def _monitor_server(self, server: subprocess.Popen[bytes]) -> None:
        while self.state.phase in ("starting", "ready"):
            is_starting = self.state.phase == "starting"
            if self.stop_requested:
                self._update_state(phase="stopped", reason="was stopped on request")
            elif (status := server.poll()) is not None:
                reason = f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
                startup_failed = is_starting and status != -signal.SIGKILL
                self._update_state(phase="failed", reason=reason, startup_failed=startup_failed)
            elif not self._stop_if_idle():
                if is_starting:
                    self._check_startup()
                else:
                    self._check_progress()
                time.sleep(_POLL_SECONDS)

    def _stop_if_idle(self) -> bool:
        """Decide while holding the GPU lock, so that no run leases an engine that is about to stop."""
        now = time.monotonic()
        with self.directory.gpu_lock.path.open("rb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                self.last_use_time = now
                return False
            # Each lease rewrites the file, so one that began and ended between two polls also counts as use.
            if (lease_mtime := os.fstat(lock.fileno()).st_mtime_ns) != self.last_lease_mtime:
                self.last_lease_mtime, self.last_use_time = lease_mtime, now
            if now - self.last_use_time < self.config.idle_seconds:
                return False
            self._update_state(phase="stopped", reason=f"was idle for {format_duration(self.config.idle_seconds)}")
            return True

    def _check_startup(self) -> None:
        now, port = time.monotonic(), self.state.port
        if fetch_health_status(port) == 200 and accepts_api_key(port, self.directory.key_path.read_text()):
            self.last_probe_time = time.monotonic()
            self._update_state(phase="ready")
        elif now - self.last_write_check_time > self.config.start_seconds:
            # The timeout is extended while the server writes to disk, as it does when it downloads the model.
            written_bytes = self._count_written_bytes()
            if written_bytes - self.written_bytes < 1 << 20:
                reason = f"was not ready within `start_seconds` ({format_duration(self.config.start_seconds)})"
                self._update_state(phase="failed", reason=reason, startup_failed=True)
            self.written_bytes, self.last_write_check_time = written_bytes, now

    def _count_written_bytes(self) -> int:
        total = 0
        for process in self._find_server_processes():
            with suppress(psutil.Error, AttributeError):
                total += process.io_counters().write_bytes
        return total

    def _check_progress(self) -> None:
        stall_seconds = self.config.stall_seconds
        if time.monotonic() - self.last_probe_time < min(2.0, stall_seconds / 5):
            return
        # A loaded server responds slowly, so the timeout grows with stall_seconds.
        metrics = fetch_metrics(self.state.port, timeout=max(2.0, min(10.0, stall_seconds / 10)))
        if metrics and fetch_health_status(self.state.port) == 503:
            self._update_state(phase="failed", reason="lost its engine core")
            return
        now = time.monotonic()
        if metrics and metrics.processed_tokens != self.processed_tokens:
            self.processed_tokens, self.stalled_seconds = metrics.processed_tokens, 0.0
            if metrics.completed_requests >= _MIN_REQUESTS_FOR_PROGRESS and not self.state.made_progress:
                self._update_state(made_progress=True)
        elif metrics is None or metrics.pending_requests:
            # Only progress resets the timer: the queue is briefly empty while a client backs off after a timeout.
            self.stalled_seconds += now - self.last_probe_time
        self.last_probe_time = now
        if self.stalled_seconds > stall_seconds:
            self._update_state(phase="failed", reason=f"made no progress for {format_duration(stall_seconds)}")


def main() -> None:
    directory = RuntimeDirectory(Path(sys.argv[1]))
    config = SupervisorConfig(**json.load(sys.stdin))
    # Detach from the run's process tree, which a cancellation may kill as a whole.
    if os.fork() == 0 and (state := directory.read_state()):
        os.chdir(directory.path)
        Supervisor(directory, state, config).run()


if __name__ == "__main__":
    main()
