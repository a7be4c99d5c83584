from pathlib import Path

import pytest
from pydantic import ValidationError

from ko_edu_dagster.judge.engine.command import build_arguments
from ko_edu_dagster.judge.engine.model_config import read_model_config
from ko_edu_dagster.judge.engine.settings import EngineSettings
from ko_edu_dagster.utils.gpu.nvml import GIB, GpuMemory

MODEL_FLAGS = ("--quantization", "--kv-cache-dtype", "--language-model-only", "--hf-overrides")


def format_command(host, model, *args, used_gib=0.5):
    settings = host.make_settings(device="cuda", args=args)
    memory = GpuMemory(32 * GIB, int((32 - used_gib) * GIB))
    model_config = read_model_config(model, None, settings)
    return " ".join(build_arguments(model_config, "abc123", settings, context_tokens=4321, port=20000, memory=memory))


def test_defaults_match_the_production_model_on_a_5090(host, production_model):
    line = format_command(host, production_model)
    for expected in [
        "--quantization modelopt",
        "--kv-cache-dtype fp8",
        "--language-model-only",
        '--hf-overrides {"architectures": ["Gemma4ForCausalLM"]}',
        "--block-size 16",
        "--max-model-len 4321",
        "--generation-config vllm",
        "--revision abc123",
        "--host 127.0.0.1",
    ]:
        assert expected in line
    assert "trust-remote-code" not in line
    assert "whitespace" not in line


@pytest.mark.parametrize(("flags", "dtype"), [("avx2 avx512_bf16", "bfloat16"), ("avx avx2", "float32")])
def test_cpu_uses_its_native_dtype_and_smallest_block(host, monkeypatch, flags, dtype):
    (info := host.directory / "cpuinfo").write_text(f"flags : {flags}")
    monkeypatch.setattr("ko_edu_dagster.judge.engine.command._CPU_INFO", info)
    model_config = read_model_config(host.model, None, host.make_settings())
    line = " ".join(
        build_arguments(model_config, None, host.make_settings(), context_tokens=4321, port=20000, memory=None)
    )
    assert f"--dtype {dtype}" in line and "--block-size 32" in line


def test_memory_is_limited_only_when_another_process_uses_the_gpu(host):
    assert "--gpu-memory-utilization" not in format_command(host, host.model)
    assert "--gpu-memory-utilization 0.92" in format_command(host, host.model, used_gib=1.5)


def test_block_size_is_left_to_vllm_for_latent_attention(host):
    assert "--block-size" not in format_command(host, host.write_model("mla", {"kv_lora_rank": 512}))


def test_other_models_get_no_model_specific_flags(host):
    assert not [flag for flag in MODEL_FLAGS if flag in format_command(host, host.model)]


def test_quantization_is_also_read_from_hf_quant_config(host):
    quantization = {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "NVFP4"}}
    model = host.write_model("older", {"model_type": "llama"}, **{"hf_quant_config.json": quantization})
    assert "--quantization modelopt" in format_command(host, model)


def test_extra_arguments_replace_defaults(host, production_model):
    line = format_command(
        host, production_model, "--max_num_seqs=8", "--kv-cache-dtype", "auto", "--model-impl", "vllm"
    )
    assert "--max_num_seqs=8 --kv-cache-dtype auto --model-impl vllm" in line
    assert "--max-num-seqs" not in line
    assert "fp8" not in line


@pytest.mark.parametrize(
    "argument",
    [
        "--host",
        "--host=0.0.0.0",
        "--hos",
        "--api_key=secret",
        "--uds",
        "--config",
        "--kv-events-config.endpoint",
        "-dpa",
    ],
)
def test_reserved_arguments_are_rejected(argument):
    with pytest.raises(ValidationError, match="cannot be passed to vLLM") as raised:
        EngineSettings(args=[argument])
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("name", ["VLLM_API_KEY", "VLLM_HOST_IP", "VLLM_NO_USAGE_STATS", "CUDA_VISIBLE_DEVICES"])
def test_reserved_variables_are_rejected(name):
    with pytest.raises(ValidationError, match="cannot be set for vLLM"):
        EngineSettings(env={name: "0"})


def test_executable_path_is_relative_to_the_project_but_a_name_is_not():
    assert EngineSettings(executable="env/bin/vllm").relative_to(Path("/p")).executable == "/p/env/bin/vllm"
    assert EngineSettings().relative_to(Path("/p")).executable == "vllm"
