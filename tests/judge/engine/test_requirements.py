import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.engine.lease import preflight
from ko_edu_dagster.judge.engine.requirements import compute_max_utilization, must_wait_for_memory
from ko_edu_dagster.judge.engine.runtime_directory import open_runtime_directory
from ko_edu_dagster.judge.engine.settings import EngineSettings
from ko_edu_dagster.utils.gpu.nvml import GIB, GpuMemory
from ko_edu_dagster.utils.gpu.reservation import reserve_gpu


@pytest.mark.parametrize("driver", [None, 13000])
def test_missing_gpu_fails_early_and_names_the_other_judges(host, nvml, driver):
    nvml.driver_version = driver
    with pytest.raises(KoEduError, match=r'needs an NVIDIA GPU.*"server".*"builtin"'):
        preflight(host.model, None, host.make_settings(device="cuda"))
    with pytest.raises(KoEduError, match="needs an NVIDIA GPU"), host.lease_engine(device="cuda"):
        pass
    assert host.read_starts() == []


def test_missing_vllm_names_the_install_command(host):
    with pytest.raises(KoEduError, match="install-gpu"):
        preflight(host.model, None, host.make_settings(executable="no-such-vllm"))


@pytest.mark.parametrize(
    ("gpu", "driver", "message"),
    [
        ({"name": "RTX 4090", "total": 24564, "capability": (8, 9)}, 13000, r"Blackwell.*RTX 4090\) has 8\.9"),
        ({"name": "RTX 5080", "total": 16303}, 13000, r"18\.5 GiB.*RTX 5080\) has 15\.9 GiB"),
        ({}, 12080, "needs CUDA 13"),
    ],
)
def test_gpu_that_cannot_run_the_model_is_rejected(host, nvml, production_model, gpu, driver, message):
    nvml.add_gpu(**gpu)
    nvml.driver_version = driver
    with pytest.raises(KoEduError, match=message):
        preflight(production_model, None, host.make_settings(device="cuda"))
    preflight(host.model, None, host.make_settings(device="cuda"))
    preflight(production_model, None, host.make_settings(device="cuda", args=["--quantization=modelopt"]))


def test_unified_memory_skips_the_memory_check(host, nvml, production_model):
    nvml.add_gpu(name="GB10", total=None)
    preflight(production_model, None, host.make_settings(device="cuda"))


def test_start_waits_for_a_busy_gpu_but_not_for_a_desktop(host, nvml, production_model, caplog):
    gpu = nvml.add_gpu(used=20000)
    preflight(production_model, None, host.make_settings(device="cuda"))

    def read_start_arguments():
        with host.lease_engine(production_model, device="cuda"):
            return host.read_starts()[0]["argv"]

    with ThreadPoolExecutor() as pool:
        started = pool.submit(read_start_arguments)
        try:
            host.wait_until(lambda: "other programs hold 19.5 of its 31.8 GiB" in caplog.text)
            assert host.read_starts() == []
        finally:
            gpu.used = 1800
        arguments = started.result()
    assert arguments[arguments.index("--gpu-memory-utilization") + 1] == "0.92"


@given(total=st.integers(8, 200), used=st.floats(0, 1))
def test_utilization_of_an_available_gpu_fits_its_free_memory(total, used):
    memory = GpuMemory(total * GIB, int(total * GIB * (1 - used)))
    if not memory.is_busy:
        assert 0.6 < compute_max_utilization(memory) <= 0.95
        assert compute_max_utilization(memory) * memory.total <= memory.free - GIB / 2


@pytest.mark.parametrize(
    ("used", "utilization", "expected"), [(12, "0.5", False), (20, "0.5", True), (1.5, "0.99", False)]
)
def test_explicit_utilization_decides_whether_to_wait(used, utilization, expected):
    settings = EngineSettings(args=["--gpu_memory_utilization", utilization])
    assert must_wait_for_memory(GpuMemory(32 * GIB, int((32 - used) * GIB)), settings) == expected


def test_each_gpu_has_its_own_engine(host, nvml, monkeypatch):
    nvml.add_gpu()
    nvml.add_gpu()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    with host.lease_engine(device="cuda") as one, host.lease_engine(device="cuda", gpu=0) as other:
        assert one.url != other.url
    assert [start["env"]["CUDA_VISIBLE_DEVICES"] for start in host.read_starts()] == ["1", "0"]
    with host.lease_engine(device="cuda", gpu="GPU-1") as again:
        assert again.url == one.url


def test_reservation_stops_the_engine_after_its_lease_and_waits_for_memory(host, nvml, caplog):
    gpu = nvml.add_gpu()

    def reserve():
        with reserve_gpu() as reserved:
            return reserved.uuid, open_runtime_directory(gpu.uuid).gpu_lock.get_holder()

    with ThreadPoolExecutor() as pool:
        try:
            with host.lease_engine(device="cuda"):
                gpu.used, reservation = 30000, pool.submit(reserve)
                host.wait_until(lambda: "is using it" in caplog.text)
                assert "server" in host.get_live_roles(host.read_starts()[0])
            host.wait_until(lambda: "other programs hold" in caplog.text)
            assert not host.get_live_roles(host.read_starts()[0]) and not reservation.done()
        finally:
            gpu.used = 500
        assert reservation.result() == (gpu.uuid, f"process {os.getpid()}")
    assert open_runtime_directory(gpu.uuid).gpu_lock.get_holder() is None
