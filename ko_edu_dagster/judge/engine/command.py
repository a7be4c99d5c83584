"""Build the `vllm serve` command line and its environment."""

import json
import os
import shutil
import sys
from pathlib import Path

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.engine.argument_validation import HOST, REQUIRED_ENVIRONMENT
from ko_edu_dagster.judge.engine.model_config import ModelConfig
from ko_edu_dagster.judge.engine.requirements import OTHER_JUDGES_HINT, compute_max_utilization
from ko_edu_dagster.judge.engine.settings import EngineSettings
from ko_edu_dagster.utils.gpu.nvml import Gpu, GpuMemory

MIDDLEWARE_MODULE = "ko_edu_auth_middleware"

Flags = dict[str, str | None]

_COMMON_FLAGS: Flags = {
    # Ignore the model's generation_config.json, which would override the sampling parameters.
    "--generation-config": "vllm",
    "--enable-prompt-tokens-details": None,
    "--disable-uvicorn-access-log": None,
    # `disable_any_whitespace` stays off: it forbids the space after a colon, which changes the label.
}
_MIN_BLOCK_SIZE = {"cuda": 16, "cpu": 32}
"""The smallest KV cache block of each device's attention backends. Every request recomputes a partial block."""
_CPU_INFO = Path("/proc/cpuinfo")
_CPU_ENVIRONMENT = {"VLLM_CPU_KVCACHE_SPACE": "2", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}


def find_executable(settings: EngineSettings) -> Path:
    """Resolve `settings.executable` beside this interpreter, then on PATH. Raises `KoEduError` if it is missing."""
    search_path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    executable = shutil.which(Path(settings.executable).expanduser(), path=search_path)
    if not executable:
        raise KoEduError(
            f"Cannot find {settings.executable}. Install vLLM with `make install-gpu` (the `gpu` extra), "
            f"or set `executable` in [judge.engine]. {OTHER_JUDGES_HINT}"
        )
    return Path(executable).absolute()


def _get_device_flags(device: str) -> Flags:
    if device == "cuda":
        return {"--max-num-batched-tokens": "8192", "--max-num-seqs": "64"}
    # Emulated bfloat16 runs at an eighth of the speed of float32.
    return {"--dtype": "bfloat16" if "bf16" in _CPU_INFO.read_text() else "float32", "--enforce-eager": None}


def _get_cache_flags(model: ModelConfig, device: str, memory: GpuMemory | None) -> Flags:
    flags: Flags = {}
    # Multi-head latent attention backends each require their own block size, which vLLM selects.
    if not (model.config.get("text_config") or model.config).get("kv_lora_rank"):
        flags["--block-size"] = str(_MIN_BLOCK_SIZE[device])
    # Without a limit vLLM takes all free memory, which leaves none for a desktop session to grow into.
    if memory and not memory.is_idle:
        flags["--gpu-memory-utilization"] = str(compute_max_utilization(memory))
    return flags


def _get_model_flags(model: ModelConfig) -> Flags:
    config = model.config
    flags: Flags = {}
    if "modelopt" in model.quantization:
        flags["--quantization"] = "modelopt"
    if model.is_nvfp4:
        flags["--kv-cache-dtype"] = "fp8"
    if config.keys() & {"text_config", "vision_config"}:
        flags["--language-model-only"] = None
    # vLLM's multimodal class cannot load a Gemma 4 without a vision tower.
    if config.get("architectures") == ["Gemma4ForConditionalGeneration"] and not config.get("vision_config"):
        flags["--hf-overrides"] = json.dumps({"architectures": ["Gemma4ForCausalLM"]})
    return flags


def build_arguments(
    model: ModelConfig,
    revision: str | None,
    settings: EngineSettings,
    *,
    context_tokens: int,
    port: int,
    memory: GpuMemory | None,
) -> list[str]:
    """Return the command line.

    Args:
        model: The model to serve.
        revision: Its Hub revision.
        settings: Its `args` replace the default flags of the same name.
        context_tokens: The length of the longest request.
        port: The loopback port to listen on.
        memory: The GPU's memory before the start; None on the CPU or with unified memory.
    """
    default_flags = {
        **_COMMON_FLAGS,
        **_get_device_flags(settings.device),
        **_get_model_flags(model),
        **_get_cache_flags(model, settings.device, memory),
        "--max-model-len": str(context_tokens),
    }
    user_flags = settings.parse_flags()
    fixed_flags = {
        "--served-model-name": model.name,
        **({"--revision": revision} if revision else {}),
        "--middleware": f"{MIDDLEWARE_MODULE}.AuthMiddleware",
        "--host": HOST,
        "--port": str(port),
    }
    return [
        str(find_executable(settings)),
        "serve",
        model.name,
        *(part for pair in default_flags.items() if pair[0] not in user_flags for part in pair if part is not None),
        *settings.args,
        *(part for pair in fixed_flags.items() for part in pair),
    ]


def _prepend_path(variables: dict[str, str], name: str, directory: Path) -> dict[str, str]:
    return variables | {name: os.pathsep.join(filter(None, [str(directory), variables.get(name)]))}


def build_base_environment(settings: EngineSettings) -> dict[str, str]:
    """Return this process's variables with `settings.env`, and vLLM's directory on PATH for its `ninja`."""
    return _prepend_path({**os.environ, **settings.env}, "PATH", find_executable(settings).parent)


def build_environment(
    settings: EngineSettings, gpu: Gpu | None, *, api_key: str, middleware_directory: Path
) -> dict[str, str]:
    """Return the server's environment.

    Args:
        settings: Supplies `env`.
        gpu: The only GPU that the server may use; None for the CPU.
        api_key: The bearer token that requests must carry.
        middleware_directory: The directory that holds MIDDLEWARE_MODULE.
    """
    return {
        **({} if gpu else _CPU_ENVIRONMENT),
        **_prepend_path(build_base_environment(settings), "PYTHONPATH", middleware_directory),
        **REQUIRED_ENVIRONMENT,
        "CUDA_VISIBLE_DEVICES": str(gpu.index) if gpu else "",
        "VLLM_API_KEY": api_key,
    }
