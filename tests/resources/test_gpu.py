from contextlib import contextmanager
from types import SimpleNamespace

import dagster as dg
import pytest

from ko_edu_dagster.judge.client import endpoint_factory
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.resources.gpu import GpuResource
from ko_edu_dagster.utils.gpu import nvml, processes, reservation
from ko_edu_dagster.utils.gpu.lock import GpuLock, open_device_directory


@pytest.fixture(autouse=True)
def fake_gpus(tmp_path, monkeypatch):
    monkeypatch.setenv("KO_EDU_ENGINE_DIR", str(tmp_path))
    for module in (reservation, nvml):
        monkeypatch.setattr(module, "select_gpu", lambda selector: SimpleNamespace(uuid=f"GPU-{selector!r}"))
    monkeypatch.setattr(reservation, "read_gpu_memory", lambda gpu: None)


def is_gpu_locked(uuid):
    return GpuLock(open_device_directory(uuid)).get_holder() is not None


def test_the_lock_is_held_only_while_the_gpu_is_reserved():
    @dg.asset
    def embeddings(gpu: GpuResource):
        states = [is_gpu_locked("GPU-1")]
        with gpu.reserve() as device:
            states.append(is_gpu_locked(device.uuid))
        return [*states, is_gpu_locked("GPU-1")], device.uuid

    result = dg.materialize_to_memory([embeddings], resources={"gpu": GpuResource(device="1")})
    assert result.output_for_node("embeddings") == ([False, True, False], "GPU-1")


def test_teardown_releases_a_lock_that_a_failed_step_still_holds():
    reservations = []

    @dg.asset
    def failing(gpu: GpuResource):
        reservations.append(gpu.reserve())
        raise dg.Failure(str(is_gpu_locked(reservations[0].__enter__().uuid)))

    result = dg.materialize_to_memory([failing], resources={"gpu": GpuResource()}, raise_on_error=False)
    assert result.failure_data_for_node("failing").user_failure_data.description == "True"
    assert not is_gpu_locked("GPU-None")


@pytest.mark.parametrize(("keep_engine_warm", "expected_stops"), [(True, []), (False, ["GPU-2"])])
def test_the_judge_uses_the_resources_device_and_its_engine_stops_on_request(
    monkeypatch, keep_engine_warm, expected_stops
):
    stopped = []
    monkeypatch.setattr(processes, "stop_engine", lambda directory: stopped.append(directory.name))
    monkeypatch.setattr(
        endpoint_factory, "make_endpoint_factory", lambda settings: contextmanager(lambda: (yield settings.engine.gpu))
    )
    with dg.build_resources({"gpu": GpuResource(device="2", keep_engine_warm=keep_engine_warm)}) as resources:
        with resources.gpu.get_session().connect_judge(JudgeSettings(kind="vllm"))() as device:
            assert device == 2
        assert not stopped
    assert stopped == expected_stops
