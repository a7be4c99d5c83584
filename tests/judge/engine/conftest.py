import json
import os
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from ko_edu_dagster.judge.engine.lease import lease_engine
from ko_edu_dagster.judge.engine.settings import EngineSettings
from ko_edu_dagster.utils.gpu.lock import list_device_directories
from ko_edu_dagster.utils.gpu.nvml import GIB
from ko_edu_dagster.utils.gpu.processes import is_alive, stop_engine
from tests.fakes.nvml import install_fake_nvml
from tests.fakes.vllm import write_fake_vllm


class Host:
    """A machine with a fake `vllm`, a fake C compiler, no CUDA toolkit and its own runtime directory."""

    def __init__(self, directory):
        self.directory = directory
        (directory / "bin").mkdir()
        self.executable = write_fake_vllm(directory / "bin")
        self.write_script("bin/gcc", "exit 0")
        self.model = self.write_model("plain", {"architectures": ["LlamaForCausalLM"]})

    def write_script(self, name, body):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    def write_model(self, name, config, **files):
        path = self.directory / name
        path.mkdir()
        for file, content in {"config.json": config, **files}.items():
            (path / file).write_text(json.dumps(content))
        return str(path)

    def make_settings(self, fault="", **changes):
        env = {"FAKE_VLLM_FAULT": fault, "CUDA_HOME": str(self.directory / "cuda"), **changes.pop("env", {})}
        return EngineSettings(**{"executable": str(self.executable), "device": "cpu", "env": env, **changes})

    def lease_engine(self, model=None, context_tokens=4096, **changes):
        return lease_engine(model or self.model, None, self.make_settings(**changes), context_tokens=context_tokens)

    def read_starts(self):
        """Return the arguments, environment and pids of each start of the fake."""
        path = Path(os.environ["FAKE_VLLM_STARTS"])
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def get_live_roles(self, start):
        roles = set()
        for role in ("supervisor", "server", "core"):
            with suppress(psutil.NoSuchProcess):
                if is_alive(psutil.Process(start[role])):
                    roles.add(role)
        return roles

    def wait_until(self, condition, timeout=60):
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
            time.sleep(0.02)


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setenv("KO_EDU_ENGINE_DIR", str(tmp_path / "engines"))
    monkeypatch.setenv("FAKE_VLLM_STARTS", str(tmp_path / "starts.jsonl"))
    monkeypatch.delenv("CC", raising=False)
    host = Host(tmp_path)
    yield host
    for directory in list_device_directories():
        stop_engine(directory)
    assert not any(map(host.get_live_roles, host.read_starts()))


@pytest.fixture
def nvml(monkeypatch):
    return install_fake_nvml(monkeypatch)


@pytest.fixture
def production_model(host):
    """The fields of the production model's JSON files that the engine reads."""
    config = {
        "architectures": ["Gemma4ForConditionalGeneration"],
        "text_config": {},
        "vision_config": None,
        "quantization_config": {"quant_method": "modelopt", "quant_algo": "NVFP4"},
    }
    index = {"metadata": {"total_size": int(18.5 * GIB)}}
    return host.write_model("gemma", config, **{"model.safetensors.index.json": index})
