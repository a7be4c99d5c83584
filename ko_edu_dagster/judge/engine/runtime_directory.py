"""The engine's files in a device's directory: its state, API key, logs and supervisor lock.

Liveness is determined by held locks only, so files left by a crash or a reboot need no cleanup.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.utils.atomic_write import write_json
from ko_edu_dagster.utils.gpu.lock import GpuLock, is_lock_held, list_device_directories, open_device_directory

_STATE_VERSION = 1


@dataclass(frozen=True)
class EngineState:
    model: str
    device: str
    fingerprint: str
    """A hash of every setting whose change requires a restart."""
    context_tokens: int
    port: int
    start_time: float
    phase: Literal["starting", "ready", "stopped", "failed"] = "starting"
    reason: str = ""
    """Why it stopped or failed."""
    startup_failed: bool = False
    """The start failed in a way that a retry would repeat."""
    made_progress: bool = False
    """It answered enough requests that its exit does not count towards a crash loop."""
    server_pid: int | None = None
    supervisor_pid: int | None = None


class RuntimeDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.gpu_lock = GpuLock(path)
        self.supervisor_lock_path = path / "supervisor.lock"
        self.key_path = path / "key"
        self.log_path = path / "vllm.log"
        self.previous_log_path = path / "vllm.previous.log"
        self._state_path = path / "state.json"

    def read_state(self) -> EngineState | None:
        """Return the state of the current or last engine, or None if the file is missing or unreadable."""
        try:
            fields = json.loads(self._state_path.read_bytes())
            if fields.pop("version") > _STATE_VERSION and is_lock_held(self.supervisor_lock_path):
                raise KoEduError("A newer ko-edu started the engine. Upgrade this one, or run `ko-edu engine stop`.")
            return EngineState(**fields)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def write_state(self, state: EngineState) -> None:
        write_json(self._state_path, {"version": _STATE_VERSION, **asdict(state)})

    def read_running_state(self) -> EngineState | None:
        """Return the state if the engine is starting or ready and its supervisor is alive."""
        state = self.read_state()
        is_running = state and state.phase in ("starting", "ready") and is_lock_held(self.supervisor_lock_path)
        return state if is_running else None


def open_runtime_directory(device_id: str) -> RuntimeDirectory:
    """Create and return the runtime directory for `device_id`: a GPU's UUID or `cpu`."""
    return RuntimeDirectory(open_device_directory(device_id))


def list_runtime_directories() -> list[RuntimeDirectory]:
    """Return the runtime directory of every device that has been used on this host."""
    return list(map(RuntimeDirectory, list_device_directories()))
