"""Choose the encoder's device, and hold the GPU's lock while it is used."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

from ko_edu_dagster.classifier.encoder.settings import require_encoder_extra
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.utils.gpu.nvml import Gpu, NoGpuError, select_gpu
from ko_edu_dagster.utils.gpu.reservation import reserve_gpu
from ko_edu_dagster.utils.progress import log

GpuProvider = Callable[[], AbstractContextManager[Gpu]]


@dataclass(frozen=True)
class Device:
    """A device that this process holds.

    Attributes:
        torch_name: `cpu` or `cuda:INDEX`.
        name: `CPU`, or the GPU's product name.
        supports_bfloat16: Whether it multiplies bfloat16 natively. Emulation is slower than float32.
        on_release: Callbacks that free device memory. They run before the GPU's lock is released.
    """

    torch_name: str
    name: str
    supports_bfloat16: bool
    on_release: ExitStack = field(default_factory=ExitStack, compare=False)

    @property
    def is_gpu(self) -> bool:
        return self.torch_name != "cpu"

    @property
    def chunk_size(self) -> int:
        """The number of texts to encode between two checkpoints, progress messages or checks for cancellation."""
        return 512 if self.is_gpu else 16


class _SharedLease:
    """Counts the holders in this process, because the GPU's lock is not reentrant."""

    def __init__(self) -> None:
        self._lock, self._stack = threading.RLock(), ExitStack()
        self._holders: list[Device] = []

    @contextmanager
    def hold(self, provider: GpuProvider) -> Iterator[Device]:
        with self._lock:
            device = self._holders[0] if self._holders else self._stack.enter_context(_open_device(provider))
            self._holders.append(device)
        try:
            yield device
        finally:
            with self._lock:
                self._holders.pop()
                if not self._holders:
                    self._stack.close()


_LEASE = _SharedLease()


def hold_device(provider: GpuProvider = reserve_gpu) -> AbstractContextManager[Device]:
    """Return a context manager that yields a GPU if torch can use one, and otherwise the CPU.

    Nested and concurrent calls share the device of the first, which is released when the last one exits.

    Args:
        provider: Reserves the GPU: takes its lock and stops an idle vLLM engine.
    """
    require_encoder_extra()
    return _LEASE.hold(provider)


@contextmanager
def _open_device(provider: GpuProvider) -> Iterator[Device]:
    import torch

    if not torch.cuda.is_available():
        with suppress(NoGpuError):
            log.warning(f"The encoder runs on the CPU: torch {torch.__version__} cannot use {select_gpu()}.")
        capabilities = torch.cpu.get_capabilities()
        device = Device("cpu", "CPU", any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16")))
        with device.on_release:
            yield device
        return
    with provider() as gpu:
        # NVML numbers every GPU, and CUDA only the visible ones.
        uuids = [f"GPU-{torch.cuda.get_device_properties(index).uuid}" for index in range(torch.cuda.device_count())]
        if gpu.uuid not in uuids:
            raise KoEduError(f"CUDA_VISIBLE_DEVICES hides {gpu}, which the encoder is configured to use.")
        device = Device(f"cuda:{uuids.index(gpu.uuid)}", gpu.name, gpu.capability >= (8, 0))
        with device.on_release:
            device.on_release.callback(torch.cuda.empty_cache)
            yield device
