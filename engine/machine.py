"""The device that jobs run on and the libraries that they use, found without importing torch."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version

import pynvml

_LIBRARIES = ("shamrun", "torch", "transformers", "tokenizers", "trl", "peft", "accelerate", "numpy")


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    driver: str
    has_bfloat16: bool


@contextmanager
def nvml() -> Iterator[None]:
    pynvml.nvmlInit()
    try:
        yield
    finally:
        pynvml.nvmlShutdown()


def visible_gpu() -> Gpu | None:
    """The first GPU that CUDA_VISIBLE_DEVICES allows, numbered as nvidia-smi numbers them."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    try:
        with nvml():
            handles = [pynvml.nvmlDeviceGetHandleByIndex(k) for k in range(pynvml.nvmlDeviceGetCount())]
            if first.startswith("MIG-"):
                handles = [pynvml.nvmlDeviceGetHandleByUUID(first)]
            for index, handle in enumerate(handles):
                uuid = pynvml.nvmlDeviceGetUUID(handle)
                if first == str(index) or (first.startswith(("GPU-", "MIG-")) and uuid.startswith(first)):
                    # Only cards from compute capability 8 on can be split by MIG.
                    modern = (
                        first.startswith("MIG-") or pynvml.nvmlDeviceGetCudaComputeCapability(handle)[0] >= 8
                    )
                    return Gpu(
                        uuid, pynvml.nvmlDeviceGetName(handle), pynvml.nvmlSystemGetDriverVersion(), modern
                    )
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
        pass
    return None


def resolve_dtype(setting: str, gpu: Gpu | None) -> str:
    if setting != "auto":
        return setting
    return "bfloat16" if gpu and gpu.has_bfloat16 else "float32"


def describe(dtype_setting: str) -> dict[str, str]:
    """The invariants that this machine would give a job."""
    gpu = visible_gpu()
    return {
        **{library: version(library) for library in _LIBRARIES},
        "device": gpu.name if gpu else _processor(),
        "driver": gpu.driver if gpu else "none",
        "dtype": resolve_dtype(dtype_setting, gpu),
    }


@cache
def _processor() -> str:
    import cpuinfo

    return f"CPU: {cpuinfo.get_cpu_info().get('brand_raw') or platform.machine()}"
