"""A fake of the `pynvml` module. Memory is given in MiB."""

import sys
from types import SimpleNamespace

MIB = 1 << 20


class FakeNvml:
    class NVMLError(Exception):
        pass

    class NVMLError_NotSupported(NVMLError):
        pass

    def __init__(self):
        self.gpus = []
        self.driver_version = 13000

    def add_gpu(self, name="RTX 5090", total=32607, used=500, capability=(12, 0)):
        uuid = f"GPU-{len(self.gpus)}a1b2c3d"
        self.gpus.append(SimpleNamespace(name=name, uuid=uuid, total=total, used=used, capability=capability))
        return self.gpus[-1]

    def nvmlInit(self):
        if not self.driver_version:
            raise self.NVMLError("Driver Not Loaded")

    def nvmlShutdown(self):
        pass

    def nvmlSystemGetCudaDriverVersion(self):
        return self.driver_version

    def nvmlDeviceGetCount(self):
        return len(self.gpus)

    def nvmlDeviceGetHandleByIndex(self, index):
        return self.gpus[index]

    def nvmlDeviceGetUUID(self, gpu):
        return gpu.uuid

    def nvmlDeviceGetName(self, gpu):
        return gpu.name

    def nvmlDeviceGetCudaComputeCapability(self, gpu):
        return gpu.capability

    def nvmlDeviceGetMemoryInfo(self, gpu):
        if gpu.total is None:
            raise self.NVMLError_NotSupported
        return SimpleNamespace(total=gpu.total * MIB, free=(gpu.total - gpu.used) * MIB)


def install_fake_nvml(monkeypatch):
    """Replace `pynvml` in this process with a fake that has no GPUs yet."""
    nvml = FakeNvml()
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return nvml
