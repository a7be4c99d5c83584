import shutil

import pytest

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.engine.lease import preflight


@pytest.fixture(autouse=True)
def rtx_5090(nvml):
    return nvml.add_gpu()


def run_preflight(host, **env):
    preflight(host.model, None, host.make_settings(device="cuda", env=env))


def write_nvcc(host, release, compile_command="exit 0"):
    version = f"Cuda compilation tools, release {release}, V{release}.1"
    host.write_script("cuda/bin/nvcc", f'[ "$1" = --version ] && echo "{version}" && exit 0\n{compile_command}')


def test_missing_c_compiler_fails_before_any_download_or_start(host, monkeypatch):
    (host.directory / "bin/gcc").unlink()
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("a download started"))
    settings = {"device": "cuda", "env": {"PATH": str(host.directory)}}
    with pytest.raises(KoEduError, match=r"Cannot find gcc or clang.*build-essential"):
        preflight("owner/model", None, host.make_settings(**settings))
    with pytest.raises(KoEduError, match="Cannot find gcc"), host.lease_engine("owner/model", **settings):
        pass
    assert host.read_starts() == []


def test_cc_variable_selects_the_compiler_and_its_error_is_shown(host):
    compiler = host.write_script("other-cc", "echo 'fatal error: Python.h: No such file' >&2; exit 1")
    with pytest.raises(KoEduError, match=r"(?s)other-cc cannot compile.*Python\.h.*python3-dev"):
        run_preflight(host, CC=str(compiler))


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_real_compiler_is_given_the_headers_of_vllms_interpreter(host):
    host.write_script("bin/python", f"echo {host.directory}")
    (host.directory / "Python.h").write_text("")
    run_preflight(host, CC=shutil.which("gcc"))
    (host.directory / "Python.h").write_text("#error damaged header\n")
    with pytest.raises(KoEduError, match="damaged header"):
        run_preflight(host, CC=shutil.which("gcc"))


def test_minimum_nvcc_release_depends_on_the_gpu(host, rtx_5090):
    write_nvcc(host, "12.8")
    with pytest.raises(KoEduError, match=r"release 12\.8.*too old.*12\.9 or later"):
        run_preflight(host)
    rtx_5090.capability = (9, 0)
    run_preflight(host)


def test_nvcc_must_compile_for_the_gpu(host):
    write_nvcc(host, "13.0", '[ "$1" = -arch=sm_120 ]')
    run_preflight(host)
    write_nvcc(host, "13.0", "echo 'unsupported GNU version'; exit 2")
    with pytest.raises(KoEduError, match=r"(?s)cannot compile for GPU 0.*unsupported GNU version"):
        run_preflight(host)


def test_nvcc_on_path_is_checked_without_cuda_home(host):
    write_nvcc(host, "11.5")
    with pytest.raises(KoEduError, match="too old"):
        run_preflight(host, CUDA_HOME="", CUDA_PATH="", PATH=str(host.directory / "cuda/bin"))


def test_nvcc_is_required_only_if_flashinfer_would_run_it(host):
    site_packages = host.directory / "lib/python3.12/site-packages"
    run_preflight(host)
    (site_packages / "flashinfer_cubin").mkdir(parents=True)
    with pytest.raises(KoEduError, match="Cannot find nvcc"):
        run_preflight(host)
    (site_packages / "flashinfer_jit_cache").mkdir()
    write_nvcc(host, "11.5")
    run_preflight(host)
