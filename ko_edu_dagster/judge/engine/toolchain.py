"""Check the compilers that vLLM runs at its first start, which comes after the weights are downloaded."""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.utils.gpu.nvml import Gpu

_TIMEOUT_SECONDS = 120
_DEFAULT_CUDA_HOME = Path("/usr/local/cuda")
_PRINT_INCLUDE_DIRECTORY = "import sysconfig; print(sysconfig.get_path('include'))"
_C_REMEDY = "Install them (`apt install build-essential python3-dev` on Debian), or set CC in [judge.engine] `env`."


def check_toolchain(gpu: Gpu, executable: Path, environment: Mapping[str, str]) -> None:
    """Compile one small C file as Triton does, and one CUDA file as FlashInfer does.

    Args:
        gpu: The GPU that the kernels must target.
        executable: The `vllm` executable, which locates its Python environment.
        environment: The variables that vLLM will run with.

    Raises:
        KoEduError: A compiler that vLLM would run is missing, too old or fails.
    """
    bin_directory = executable.resolve().parent
    with tempfile.TemporaryDirectory() as directory:
        _check_c_compiler(bin_directory, environment, Path(directory))
        _check_nvcc(gpu, bin_directory, environment, Path(directory))


def _run_tool(command: list[str | Path], environment: Mapping[str, str], problem: str, remedy: str) -> str:
    """Return the standard output of `command`. If it fails, raise `problem` with its last lines and `remedy`."""
    try:
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise KoEduError(f"{problem}: {error}. {remedy}") from None
    if result.returncode:
        output = "".join(f"\n  {line}" for line in (result.stdout + result.stderr).splitlines()[-6:])
        raise KoEduError(f"{problem} (exit status {result.returncode}).{output}\n{remedy}")
    return result.stdout


def _check_c_compiler(bin_directory: Path, environment: Mapping[str, str], work_directory: Path) -> None:
    names = [environment["CC"]] if environment.get("CC") else ["gcc", "clang"]
    remedy = f"vLLM needs a C compiler and Python's headers for Triton. {_C_REMEDY}"
    compiler = next(filter(None, (shutil.which(name, path=environment.get("PATH")) for name in names)), None)
    if not compiler:
        raise KoEduError(f"Cannot find {' or '.join(names)}. {remedy}")
    python = shutil.which("python", path=bin_directory) or sys.executable
    include = _run_tool([python, "-c", _PRINT_INCLUDE_DIRECTORY], environment, f"{python} failed", "Reinstall vLLM.")
    (source := work_directory / "probe.c").write_text("#include <Python.h>\nint probe(void) { return 0; }\n")
    command: list[str | Path] = [compiler, source, "-shared", "-fPIC", f"-I{include.strip()}"]
    problem = f"{compiler} cannot compile a Python extension"
    _run_tool([*command, "-o", work_directory / "probe.so"], environment, problem, remedy)


def _find_nvcc(environment: Mapping[str, str]) -> str | None:
    """Search in FlashInfer's order. CUDA_HOME takes precedence even when it holds no nvcc."""
    if cuda_home := environment.get("CUDA_HOME") or environment.get("CUDA_PATH"):
        return shutil.which(Path(cuda_home, "bin", "nvcc"))
    return shutil.which("nvcc", path=environment.get("PATH")) or shutil.which(_DEFAULT_CUDA_HOME / "bin" / "nvcc")


def _has_package(bin_directory: Path, name: str) -> bool:
    return any(bin_directory.parent.glob(f"lib/python*/*-packages/{name}"))


def _check_nvcc(gpu: Gpu, bin_directory: Path, environment: Mapping[str, str], work_directory: Path) -> None:
    """vLLM enables FlashInfer if it finds nvcc or flashinfer-cubin. Without flashinfer-jit-cache, that runs nvcc."""
    if _has_package(bin_directory, "flashinfer_jit_cache"):
        return
    major, minor = gpu.capability
    minimum = (12, 9) if major >= 12 else (12, 8)
    remedy = (
        f"Set CUDA_HOME in [judge.engine] `env` to a CUDA toolkit {minimum[0]}.{minimum[1]} or later, "
        "or run `vllm download-kernels` to install precompiled kernels."
    )
    if not (nvcc := _find_nvcc(environment)):
        if _has_package(bin_directory, "flashinfer_cubin"):
            raise KoEduError(f"Cannot find nvcc, which vLLM runs when flashinfer-cubin is installed. {remedy}")
        return
    release = re.search(r"release (\d+)\.(\d+)", _run_tool([nvcc, "--version"], environment, f"{nvcc} failed", remedy))
    if release and (int(release[1]), int(release[2])) < minimum:
        raise KoEduError(f"vLLM would compile kernels for {gpu} with {nvcc} ({release[0]}), which is too old. {remedy}")
    (source := work_directory / "probe.cu").write_text("__global__ void probe() {}\n")
    host_compiler = ["-ccbin", environment["CC"]] if environment.get("CC") else []
    command: list[str | Path] = [nvcc, f"-arch=sm_{major}{minor}", *host_compiler, "-c", source]
    _run_tool([*command, "-o", work_directory / "probe.o"], environment, f"{nvcc} cannot compile for {gpu}", remedy)
