import pytest

from ko_edu_dagster.utils.gpu.nvml import NoGpuError, select_gpu
from tests.fakes.nvml import install_fake_nvml


@pytest.fixture(autouse=True)
def three_gpus(monkeypatch):
    nvml = install_fake_nvml(monkeypatch)
    for _ in range(3):
        nvml.add_gpu()


@pytest.mark.parametrize(
    ("selector", "visible_devices", "expected_index"),
    [(None, None, 0), (None, "2,1", 2), (None, "GPU-1a", 1), (1, "2", 1), (0, "2", 0), ("GPU-2a1b2c3d", None, 2)],
)
def test_selector_overrides_environment_which_overrides_order(monkeypatch, selector, visible_devices, expected_index):
    if visible_devices:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert select_gpu(selector).index == expected_index


@pytest.mark.parametrize("visible_devices", ["", "-1", "3", "GPU-"])
def test_missing_or_ambiguous_gpu_is_an_error(monkeypatch, visible_devices):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    with pytest.raises(NoGpuError, match=r"CUDA_VISIBLE_DEVICES.*GPU 1 \(RTX 5090\)"):
        select_gpu()
