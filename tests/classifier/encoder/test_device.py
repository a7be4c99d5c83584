"""The GPU's lock and device selection, with fakes for NVML and for torch's view of CUDA."""

import sys
from types import SimpleNamespace

import pytest

from ko_edu_dagster.build.asset import BuildContext, BuildOptions
from ko_edu_dagster.build.gpu_session import GpuSession
from ko_edu_dagster.classifier.encoder import settings
from ko_edu_dagster.classifier.encoder.device import hold_device
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.project.encoder_settings import hold_device_for_kind
from ko_edu_dagster.utils.gpu.lock import GpuLock, open_device_directory
from tests.fakes.nvml import install_fake_nvml
from tests.projects import make_project, make_rows, take_snapshot


@pytest.fixture
def gpus(monkeypatch):
    """Two GPUs, of which CUDA sees only the second."""
    nvml = install_fake_nvml(monkeypatch)
    gpus = [nvml.add_gpu(), nvml.add_gpu()]
    cuda = SimpleNamespace(
        is_available=lambda: True,
        device_count=lambda: 1,
        get_device_properties=lambda index: SimpleNamespace(uuid=gpus[1].uuid.removeprefix("GPU-")),
        empty_cache=lambda: None,
    )
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(settings, "find_spec", lambda name: True)
    return gpus


def is_locked(gpu):
    return GpuLock(open_device_directory(gpu.uuid)).get_holder() is not None


def test_asset_holds_the_gpu_of_its_resource_until_its_memory_is_freed(gpus, tmp_path):
    snapshot, lock_states = take_snapshot(make_project(tmp_path, {"web": make_rows("w", 1)})), []
    context = BuildContext(snapshot, None, BuildOptions(gpu=GpuSession(device=1)))
    with hold_device_for_kind(context, "ngram"):
        assert not is_locked(gpus[1])
    with hold_device_for_kind(context, "encoder"):
        with hold_device() as device:
            device.on_release.callback(lambda: lock_states.append(is_locked(gpus[1])))
        assert (device.torch_name, device.supports_bfloat16, lock_states) == ("cuda:0", True, [])
    assert lock_states == [True] and not is_locked(gpus[1])


def test_gpu_that_cuda_cannot_see_is_reported_and_released(gpus):
    with pytest.raises(KoEduError, match="CUDA_VISIBLE_DEVICES hides GPU 0"), hold_device():
        pass
    assert not is_locked(gpus[0])
