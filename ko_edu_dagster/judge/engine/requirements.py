"""Check that a GPU can serve a model, before the weights are downloaded."""

import math

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.engine.model_config import ModelConfig
from ko_edu_dagster.judge.engine.settings import EngineSettings
from ko_edu_dagster.utils.gpu.nvml import GIB, Gpu, GpuMemory, NoGpuError, read_gpu_memory, select_gpu

OTHER_JUDGES_HINT = (
    'In [judge], kind = "server" uses a running OpenAI-compatible server and kind = "builtin" needs no GPU '
    "(`ko-edu init --judge URL` or `--judge builtin`)."
)

_MAX_MEMORY_UTILIZATION = 0.95
_CUDA_CONTEXT_BYTES = 0.75 * GIB
"""vLLM measures free memory after it has created its own CUDA context."""
_MIN_CAPABILITY = {"nvfp4": (10, 0), "mxfp4": (8, 0), "fp8": (7, 5), "awq": (7, 5)}


def select_engine_gpu(settings: EngineSettings) -> Gpu | None:
    """Return the GPU that `settings` names, or None for `device = "cpu"`."""
    try:
        return select_gpu(settings.gpu) if settings.device == "cuda" else None
    except NoGpuError as error:
        raise NoGpuError(f"The vllm judge needs an NVIDIA GPU. {error} {OTHER_JUDGES_HINT}") from None


def compute_max_utilization(memory: GpuMemory) -> float:
    """Return the largest `--gpu-memory-utilization` that fits in the free part of `memory`."""
    return min(_MAX_MEMORY_UTILIZATION, math.floor(100 * (memory.free - _CUDA_CONTEXT_BYTES) / memory.total) / 100)


def must_wait_for_memory(memory: GpuMemory, settings: EngineSettings) -> bool:
    """Return whether the GPU is busy, and `settings` has no `--gpu-memory-utilization` that fits in `memory`."""
    if not memory.is_busy:
        return False
    try:
        return float(settings.parse_flags()["--gpu-memory-utilization"]) > compute_max_utilization(memory)
    except (KeyError, ValueError):
        return True


def check_model_fits(gpu: Gpu, model: ModelConfig, settings: EngineSettings) -> None:
    """Raise `KoEduError` if `gpu` lacks the compute capability, driver or memory for `model`.

    `--quantization` in `settings.args` skips all checks, and `--cpu-offload-gb` skips the memory check.
    """
    flags = settings.parse_flags()
    if flags.keys() & {"--quantization", "-q"}:
        return
    remedy = f"Choose another `model` in [judge], or another `gpu` in [judge.engine]. {OTHER_JUDGES_HINT}"
    for scheme, minimum in _MIN_CAPABILITY.items():
        if scheme in model.quantization and gpu.capability < minimum:
            raise KoEduError(
                f"{model.name} is quantised to {scheme.upper()}, which needs compute capability "
                f"{minimum[0]}.{minimum[1]}{' (Blackwell)' if model.is_nvfp4 else ''}; "
                f"{gpu} has {gpu.capability[0]}.{gpu.capability[1]}. {remedy}"
            )
    if model.is_nvfp4 and gpu.driver_cuda_version < 13:
        raise KoEduError(
            f"{model.name} needs CUDA 13, and the driver of {gpu} supports CUDA {gpu.driver_cuda_version}. "
            "Install NVIDIA's driver 580 or later."
        )
    memory = read_gpu_memory(gpu)
    if memory and "--cpu-offload-gb" not in flags and model.weight_bytes > _MAX_MEMORY_UTILIZATION * memory.total:
        raise KoEduError(
            f"The weights of {model.name} take {model.weight_bytes / GIB:.1f} GiB, "
            f"and {gpu} has {memory.total / GIB:.1f} GiB in total. {remedy}"
        )
