"""Describe the engines for `ko-edu engine status`. The API key is never included."""

import time
from typing import Any

from ko_edu_dagster.judge.engine.argument_validation import HOST
from ko_edu_dagster.judge.engine.probes import fetch_metrics
from ko_edu_dagster.judge.engine.runtime_directory import RuntimeDirectory, list_runtime_directories
from ko_edu_dagster.utils.gpu.processes import find_marked_processes


def _describe_engine(directory: RuntimeDirectory) -> dict[str, Any] | None:
    running_state = directory.read_running_state()
    state = running_state or directory.read_state()
    if state is None:
        return None
    holder = directory.gpu_lock.get_holder()
    description = {"device": state.device, "model": state.model, "used_by": holder, "log": str(directory.log_path)}
    if not running_state:
        return description | {
            "state": "failed" if state.phase == "failed" else "stopped",
            "reason": state.reason or "exited with its supervisor or at a reboot",
            "leftover_pids": [process.pid for process in find_marked_processes(directory.path, "server")],
        }
    metrics = fetch_metrics(state.port) if state.phase == "ready" else None
    return description | {
        "state": "not answering" if state.phase == "ready" and not metrics else state.phase,
        "url": f"http://{HOST}:{state.port}",
        "pid": state.server_pid,
        "supervisor_pid": state.supervisor_pid,
        "up_seconds": round(time.time() - state.start_time),
        "requests_answered": metrics.completed_requests if metrics else None,
    }


def describe_engines() -> list[dict[str, Any]]:
    """Return a description of each device's current or last engine."""
    return [engine for engine in map(_describe_engine, list_runtime_directories()) if engine]
