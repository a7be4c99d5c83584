"""The GPU access of one materialization."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from ko_edu_dagster.judge.endpoint import Endpoint, EndpointFactory
    from ko_edu_dagster.judge.settings import JudgeSettings
    from ko_edu_dagster.utils.gpu.nvml import Gpu

T = TypeVar("T")


class GpuSession:
    """Acquires the GPU's lock only when the GPU is used, and releases it no later than `close`.

    Args:
        device: A GPU's index or UUID, which overrides the project's choice.
        keep_engine_warm: If False, `close` stops the vLLM engines that this session used.
    """

    def __init__(self, device: int | str | None = None, *, keep_engine_warm: bool = True) -> None:
        self._device, self._keep_engine_warm = device, keep_engine_warm
        self._leases = ExitStack()
        self._used_device_ids: set[str] = set()

    @contextmanager
    def _hold(self, lease: AbstractContextManager[T]) -> Iterator[T]:
        with self._leases.enter_context(ExitStack()) as stack:
            yield stack.enter_context(lease)

    def reserve(self, default_device: int | str | None = None) -> AbstractContextManager[Gpu]:
        """Return a context manager that waits for the lock, stops an idle engine and yields the whole GPU.

        Args:
            default_device: The index or UUID to use if the session has no `device`; None is the first visible GPU.

        Raises:
            NoGpuError: On entry, if there is no such GPU.
        """
        from ko_edu_dagster.utils.gpu.reservation import reserve_gpu

        return self._hold(reserve_gpu(default_device if self._device is None else self._device))

    def connect_judge(self, settings: JudgeSettings) -> EndpointFactory:
        """Return the factory of the endpoints of the judge in `settings`. A vLLM judge holds the lock while open."""
        from ko_edu_dagster.judge.client.endpoint_factory import make_endpoint_factory
        from ko_edu_dagster.utils.gpu.nvml import select_gpu

        if self._device is not None:
            settings = settings.model_copy(update={"engine": settings.engine.model_copy(update={"gpu": self._device})})

        def open_endpoints() -> AbstractContextManager[Sequence[Endpoint]]:
            if settings.kind == "vllm" and not self._keep_engine_warm:
                is_cuda = settings.engine.device == "cuda"
                self._used_device_ids.add(select_gpu(settings.engine.gpu).uuid if is_cuda else "cpu")
            return self._hold(make_endpoint_factory(settings)())

        return open_endpoints

    def close(self) -> None:
        """Release every lock that is still held, then stop the engines unless `keep_engine_warm` is set."""
        from ko_edu_dagster.utils.gpu.lock import GpuLock, open_device_directory

        self._leases.close()
        while self._used_device_ids:
            from ko_edu_dagster.utils.gpu.processes import stop_engine

            directory = open_device_directory(self._used_device_ids.pop())
            with GpuLock(directory).hold():
                stop_engine(directory)
