"""Lease a GPU's engine: one run at a time, started on demand and left running for the next run."""

import random
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.endpoint import Endpoint
from ko_edu_dagster.judge.engine import auth_middleware, command
from ko_edu_dagster.judge.engine.argument_validation import HOST
from ko_edu_dagster.judge.engine.model_config import ModelConfig, read_model_config
from ko_edu_dagster.judge.engine.probes import fetch_health_status
from ko_edu_dagster.judge.engine.requirements import check_model_fits, must_wait_for_memory, select_engine_gpu
from ko_edu_dagster.judge.engine.runtime_directory import EngineState, open_runtime_directory
from ko_edu_dagster.judge.engine.settings import EngineSettings
from ko_edu_dagster.judge.engine.supervisor import SupervisorConfig, launch_supervisor
from ko_edu_dagster.judge.engine.toolchain import check_toolchain
from ko_edu_dagster.judge.engine.vllm_log import format_failure_cause, read_log_tail
from ko_edu_dagster.utils.atomic_write import write_text
from ko_edu_dagster.utils.gpu.nvml import Gpu
from ko_edu_dagster.utils.gpu.processes import stop_engine
from ko_edu_dagster.utils.gpu.reservation import wait_for_gpu_memory
from ko_edu_dagster.utils.hashing import hash_json
from ko_edu_dagster.utils.progress import format_duration, log

_MAX_RESTARTS = 3
# Loading a model takes minutes, so a run that needs another model defers to the loaded model's next shards.
_DEFERRAL_SECONDS, _MAX_DEFERRAL_SECONDS = 15, 3600
_SHARED_GPU_HINT = 'To share the GPU, add "--gpu-memory-utilization" and a free fraction to `args` in [judge.engine].'


def _check_requirements(gpu: Gpu, model: str, revision: str | None, settings: EngineSettings) -> ModelConfig:
    """The local checks precede the first request to the Hub."""
    check_toolchain(gpu, command.find_executable(settings), command.build_base_environment(settings))
    model_config = read_model_config(model, revision, settings)
    check_model_fits(gpu, model_config, settings)
    return model_config


def preflight(model: str, revision: str | None, settings: EngineSettings) -> None:
    """Raise `KoEduError` if this machine cannot serve `model` at `revision` with `settings`. A busy GPU passes."""
    gpu = select_engine_gpu(settings)
    command.find_executable(settings)
    if gpu:
        _check_requirements(gpu, model, revision, settings)


@contextmanager
def lease_engine(
    model: str, revision: str | None, settings: EngineSettings, *, context_tokens: int
) -> Iterator[Endpoint]:
    """Acquire the GPU lock, and yield the endpoint of a healthy engine.

    Args:
        model: A Hub repository or the absolute path of a directory. It is also the served model name.
        revision: The Hub revision.
        settings: The `[judge.engine]` table.
        context_tokens: The length of the longest request.

    Raises:
        KoEduError: The engine cannot start, or is in a crash loop.
    """
    lease = _EngineLease(model, revision, settings, context_tokens)
    with lease.hold_gpu_lock():
        try:
            lease.attach_or_start()
            lease.ensure_running()
            yield Endpoint(f"http://{HOST}:{lease.port}", lease.api_key, lease.ensure_running)
        finally:
            lease.release()


def _find_free_port() -> int:
    """Stay below the ephemeral range, where an outgoing connection could take the port during a restart."""
    for port in random.SystemRandom().sample(range(20000, 32768), 100):
        with suppress(OSError), socket.create_server((HOST, port)):
            return port
    raise KoEduError(f"Cannot open a port on {HOST} for the engine. Check that the loopback interface is up.")


def _compute_fingerprint(model: str, revision: str | None, settings: EngineSettings) -> str:
    """Hash the settings, and the modification times of the executable and of a local model's files."""
    files = [command.find_executable(settings), *(sorted(Path(model).glob("*")) if Path(model).is_absolute() else ())]
    mtimes = [(str(file.resolve()), file.stat().st_mtime_ns) for file in files if file.is_file()]
    return hash_json([model, revision, settings.model_dump(exclude={"executable", "gpu"}), mtimes])


class _EngineLease:
    """One run's handle on the engine. The port and the API key stay the same across restarts."""

    def __init__(self, model: str, revision: str | None, settings: EngineSettings, context_tokens: int) -> None:
        self.model, self.revision, self.settings, self.context_tokens = model, revision, settings, context_tokens
        self.gpu = select_engine_gpu(settings)
        self.device = str(self.gpu or "the CPU")
        self.fingerprint = _compute_fingerprint(model, revision, settings)
        self.directory = open_runtime_directory(self.gpu.uuid if self.gpu else "cpu")
        self.port, self.api_key = 0, ""
        self.model_config: ModelConfig | None = None
        self.restart_count = 0
        self.failure: KoEduError | None = None
        self.restart_lock = threading.Lock()
        self.released = threading.Event()

    def _is_compatible(self, state: EngineState) -> bool:
        return state.fingerprint == self.fingerprint and state.context_tokens >= self.context_tokens

    @contextmanager
    def hold_gpu_lock(self) -> Iterator[None]:
        """Hold the lock, but first defer to other runs while they keep using an incompatible engine."""
        deadline = time.monotonic() + _MAX_DEFERRAL_SECONDS
        while True:
            with self.directory.gpu_lock.hold(self.device) as was_contended:
                state = self.directory.read_running_state() if was_contended else None
                if not state or self._is_compatible(state) or time.monotonic() >= deadline:
                    yield
                    return
            time.sleep(_DEFERRAL_SECONDS)

    def attach_or_start(self) -> None:
        state = self.directory.read_running_state()
        if state and self._is_compatible(state):
            self.port, self.context_tokens = state.port, state.context_tokens
            self.api_key = self.directory.key_path.read_text()
            return
        if state:
            log.info(f"The engine on {self.device} has other settings; restarting it.")
        self.port, self.api_key = _find_free_port(), secrets.token_urlsafe(32)
        self._start_engine()

    def ensure_running(self) -> None:
        """Block until the engine is healthy, restarting it if necessary. Thread-safe."""
        with self.restart_lock:
            if self.failure:
                raise self.failure
            try:
                while not self._wait_until_healthy():
                    self._record_failure()
                    self._start_engine()
            except KoEduError as error:
                self.failure = error
                raise

    def release(self) -> None:
        """Cancel an `ensure_running` call in another thread, so that it cannot affect the next holder's engine."""
        self.released.set()
        with self.restart_lock:
            pass

    def _sleep_unless_released(self, seconds: float) -> None:
        if self.released.wait(seconds):
            raise KoEduError("The engine's lease has ended.")

    def _wait_until_healthy(self) -> bool:
        """Return False if the engine has stopped or failed, or its supervisor has hung."""
        self._sleep_unless_released(0)
        unhealthy_since = last_log_time = time.monotonic()
        while state := self.directory.read_running_state():
            if state.phase == "ready" and fetch_health_status(self.port) == 200:
                return True
            now = time.monotonic()
            if state.phase == "starting":
                unhealthy_since = now
                if now - last_log_time > 30:
                    last_log_time, last_line = now, "".join(read_log_tail(self.directory)[-1:])[:120]
                    elapsed = format_duration(time.time() - state.start_time)
                    log.info(f"vLLM has been starting for {elapsed}: {last_line}")
            elif now - unhealthy_since > 2 * self.settings.stall_seconds + 5:
                break
            self._sleep_unless_released(0.05)
        return False

    def _record_failure(self) -> None:
        """Count a restart. Raise after a failed start, or after _MAX_RESTARTS restarts without progress."""
        state = self.directory.read_state()
        reason = state.reason if state and state.reason else "lost its supervisor"
        if state and state.startup_failed:
            raise KoEduError(f"vLLM did not start on {self.device}: it {reason}.{format_failure_cause(self.directory)}")
        self.restart_count = 1 if state and state.made_progress else self.restart_count + 1
        if self.restart_count > _MAX_RESTARTS:
            stop_engine(self.directory.path)
            raise KoEduError(
                f"vLLM keeps failing on {self.device}: after {_MAX_RESTARTS} restarts it {reason}."
                f"{format_failure_cause(self.directory)}"
            )
        log.warning(f"vLLM {reason}; restarting it. Its log is kept as {self.directory.previous_log_path}")

    def _start_engine(self) -> None:
        settings, directory, gpu = self.settings, self.directory, self.gpu
        if not self.model_config:
            load_config = partial(_check_requirements, gpu) if gpu else read_model_config
            self.model_config = load_config(self.model, self.revision, settings)
        stop_engine(directory.path)
        memory = None
        if gpu:
            is_busy = partial(must_wait_for_memory, settings=settings)
            memory = wait_for_gpu_memory(gpu, is_busy, sleep=self._sleep_unless_released, hint=_SHARED_GPU_HINT)
        self._sleep_unless_released(0)
        log.info(f"Starting vLLM with {self.model} on {self.device}. Its log is {directory.log_path}")
        write_text(directory.key_path, self.api_key)
        directory.key_path.chmod(0o600)
        middleware_source = Path(auth_middleware.__file__).read_text(encoding="utf-8")
        write_text(directory.path / f"{command.MIDDLEWARE_MODULE}.py", middleware_source)
        arguments = command.build_arguments(
            self.model_config,
            self.revision,
            settings,
            context_tokens=self.context_tokens,
            port=self.port,
            memory=memory,
        )
        environment = command.build_environment(
            settings, gpu, api_key=self.api_key, middleware_directory=directory.path
        )
        config = SupervisorConfig(
            arguments, environment, settings.idle_seconds, settings.stall_seconds, settings.start_seconds
        )
        state = EngineState(self.model, self.device, self.fingerprint, self.context_tokens, self.port, time.time())
        launch_supervisor(directory, state, config)
