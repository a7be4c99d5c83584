"""Discover NVIDIA GPUs and read their memory through NVML, without creating a CUDA context."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ko_edu_dagster.errors import KoEduError

GIB = 1 << 30


class NoGpuError(KoEduError):
    """The driver does not respond, or no GPU matches the selector."""


@dataclass(frozen=True)
class Gpu:
    index: int
    """As `nvidia-smi` numbers it, ignoring CUDA_VISIBLE_DEVICES."""
    uuid: str
    name: str
    capability: tuple[int, int]
    driver_cuda_version: int
    """The newest major CUDA version that the driver supports."""

    def __str__(self) -> str:
        return f"GPU {self.index} ({self.name})"


@dataclass(frozen=True)
class GpuMemory:
    """Sizes in bytes."""

    total: int
    free: int

    @property
    def used(self) -> int:
        return self.total - self.free

    @property
    def is_idle(self) -> bool:
        """Whether usage is within what the driver reserves on a GPU without processes."""
        return self.used <= GIB

    @property
    def is_busy(self) -> bool:
        """Whether usage exceeds that of a desktop session, whose memory is never released."""
        return self.used > max(0.15 * self.total, 2 * GIB)


@contextmanager
def _open_nvml() -> Iterator[Any]:
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            yield pynvml
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise NoGpuError(f"NVML failed ({error}).") from None


def list_gpus() -> list[Gpu]:
    """Return every installed GPU. Raises `NoGpuError` without a working driver."""
    with _open_nvml() as nvml:
        handles = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
        return [
            Gpu(
                index,
                nvml.nvmlDeviceGetUUID(handle),
                nvml.nvmlDeviceGetName(handle),
                tuple(nvml.nvmlDeviceGetCudaComputeCapability(handle)),
                nvml.nvmlSystemGetCudaDriverVersion() // 1000,
            )
            for index, handle in enumerate(handles)
        ]


def select_gpu(selector: int | str | None = None) -> Gpu:
    """Return the one GPU that `selector` names.

    Args:
        selector: An index or a UUID prefix. Defaults to the first entry of CUDA_VISIBLE_DEVICES, else 0.

    Raises:
        NoGpuError: No GPU matches, or several do.
    """
    if not (gpus := list_gpus()):
        raise NoGpuError("This machine has no GPU.")
    if selector is not None:
        origin, value = "`gpu`", str(selector)
    else:
        origin, value = "CUDA_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    matches = [gpu for gpu in gpus if value == str(gpu.index) or (value[:4] == "GPU-" and gpu.uuid.startswith(value))]
    if len(matches) != 1:
        installed = ", ".join(map(str, gpus))
        raise NoGpuError(f"{origin} is {value!r}, which matches {len(matches)} GPUs. This machine has {installed}.")
    return matches[0]


def read_gpu_memory(gpu: Gpu) -> GpuMemory | None:
    """Return the current memory of `gpu`, or None if it uses unified memory."""
    with _open_nvml() as nvml:
        try:
            info = nvml.nvmlDeviceGetMemoryInfo(nvml.nvmlDeviceGetHandleByIndex(gpu.index))
        except nvml.NVMLError_NotSupported:
            return None
        return GpuMemory(info.total, info.free)
