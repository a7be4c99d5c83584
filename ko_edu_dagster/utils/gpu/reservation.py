"""Reserve a whole GPU for work in this process."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ko_edu_dagster.utils.gpu.lock import GpuLock, open_device_directory
from ko_edu_dagster.utils.gpu.nvml import GIB, Gpu, GpuMemory, read_gpu_memory, select_gpu
from ko_edu_dagster.utils.gpu.processes import stop_engine
from ko_edu_dagster.utils.progress import log

_POLL_SECONDS = 0.5
_LOG_INTERVAL_SECONDS = 300


def wait_for_gpu_memory(
    gpu: Gpu,
    is_busy: Callable[[GpuMemory], bool] = lambda memory: memory.is_busy,
    *,
    sleep: Callable[[float], None] = time.sleep,
    hint: str = "",
) -> GpuMemory | None:
    """Poll until other processes have released the memory of `gpu`.

    Args:
        gpu: The GPU to poll.
        is_busy: Returns True while the wait must continue.
        sleep: Waits between polls, and may raise to cancel.
        hint: Appended to the message that is logged while waiting.

    Returns:
        The last reading, or None for unified memory.
    """
    next_log_time = 0.0
    while (memory := read_gpu_memory(gpu)) and is_busy(memory):
        if time.monotonic() >= next_log_time:
            next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS
            log.info(
                f"Waiting for {gpu}: other programs hold {memory.used / GIB:.1f} of its "
                f"{memory.total / GIB:.1f} GiB (see `nvidia-smi`). {hint}".rstrip()
            )
        sleep(_POLL_SECONDS)
    return memory


@contextmanager
def reserve_gpu(selector: int | str | None = None) -> Iterator[Gpu]:
    """Acquire a GPU's lock, stop its idle engine, wait until the memory is released, and yield the GPU.

    Args:
        selector: As for `select_gpu`.

    Raises:
        NoGpuError: No GPU matches `selector`.
    """
    gpu = select_gpu(selector)
    directory = open_device_directory(gpu.uuid)
    with GpuLock(directory).hold(str(gpu)):
        if stop_engine(directory):
            log.info(f"Stopped the idle engine on {gpu} to release its memory.")
        wait_for_gpu_memory(gpu)
        yield gpu
