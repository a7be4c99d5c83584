"""The GPU as a Dagster resource."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import TYPE_CHECKING, Self

import dagster as dg
from pydantic import Field, PrivateAttr

from ko_edu_dagster.build.gpu_session import GpuSession

if TYPE_CHECKING:
    from ko_edu_dagster.utils.gpu.nvml import Gpu


class GpuResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """Owns a GPU's lock for a run: acquired when an asset uses the GPU, and released at teardown at the latest."""

    device: str | None = Field(default=None, description="The GPU's index or UUID. Default: the project's choice.")
    keep_engine_warm: bool = Field(
        default=True, description="Leave vLLM running after the run, so that the next shard does not load the model."
    )
    _session: GpuSession = PrivateAttr()

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        device = int(self.device) if self.device and self.device.isdecimal() else self.device
        with closing(GpuSession(device, keep_engine_warm=self.keep_engine_warm)) as self._session:
            yield self

    def get_session(self) -> GpuSession:
        """Return the object that ko-edu's assets receive as `context.gpu`."""
        return self._session

    def reserve(self) -> AbstractContextManager["Gpu"]:
        """Return a context manager that waits for the lock, stops an idle engine and yields the whole GPU."""
        return self._session.reserve()
