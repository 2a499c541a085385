"""The device that jobs run on and the libraries that they use, found without importing torch."""

import os
import platform
import re
import runpy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path
from typing import Any

import pynvml

from shamrun.engine.core.errors import UserError
from shamrun.engine.core.text import pluralize

LIBRARIES = (
    "shamrun",
    "torch",
    "transformers",
    "tokenizers",
    "trl",
    "peft",
    "accelerate",
    "numpy",
    "math-verify",
)
PRIVATE = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
}
"""Set for every job. Nothing is reported, only loopback is used, and vLLM's engine ends with its job."""


_USE_THE_CPU = "To use the CPU, set CUDA_VISIBLE_DEVICES to nothing."
_OLDEST_DRIVERS = {12: 525, 13: 580}
"""The first driver that runs each major version of CUDA."""


@dataclass(frozen=True)
class Gpu:
    """A GPU, or one MIG instance of a GPU."""

    uuid: str
    name: str
    driver: str
    capability: tuple[int, int]
    """The CUDA compute capability, such as (7, 5) for a T4."""

    @property
    def has_bfloat16(self) -> bool:
        return self.capability >= (8, 0)

    @property
    def has_fast_float16(self) -> bool:
        return self.capability >= (7, 0)

    @property
    def runs_vllm(self) -> bool:
        return self.capability >= (7, 5)


@contextmanager
def nvml() -> Iterator[None]:
    pynvml.nvmlInit()
    try:
        yield
    finally:
        pynvml.nvmlShutdown()


def visible_gpu() -> Gpu | None:
    """The first GPU that CUDA_VISIBLE_DEVICES allows, numbered as nvidia-smi numbers them."""
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    first = "0" if setting is None else setting.split(",")[0].strip()
    if first in ("", "-1"):
        return None
    try:
        with nvml():
            count = pynvml.nvmlDeviceGetCount()
            if gpu := _find_gpu(first, count):
                return gpu
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
        return None
    except pynvml.NVMLError as error:
        raise UserError(
            f"The GPU's driver does not answer ({error}). After a driver update, restart the machine. "
            + _USE_THE_CPU
        ) from None
    if setting is None:
        return None
    raise UserError(
        f"CUDA_VISIBLE_DEVICES asks for GPU {first}, which is not among the {pluralize(count, 'GPU')} of this "
        f"machine. `nvidia-smi -L` lists them. {_USE_THE_CPU}"
    )


def _find_gpu(wanted: str, count: int) -> Gpu | None:
    """The GPU with this index or UUID. Of a GPU that is split by MIG, only an instance can run a job."""
    for index in range(count):
        card = pynvml.nvmlDeviceGetHandleByIndex(index)
        instances = _mig_instances(card)
        if wanted == str(index) or _has_uuid(card, wanted):
            if instances == []:
                raise UserError(
                    f"GPU {index} is in MIG mode and has no MIG instance. Create one, or switch MIG off."
                )
            device = instances[0] if instances else card
        elif not (device := next((each for each in instances or () if _has_uuid(each, wanted)), None)):
            continue
        return Gpu(
            pynvml.nvmlDeviceGetUUID(device),
            pynvml.nvmlDeviceGetName(device),
            pynvml.nvmlSystemGetDriverVersion(),
            tuple(pynvml.nvmlDeviceGetCudaComputeCapability(card)),
        )
    return None


def _has_uuid(device: Any, start: str) -> bool:
    return start.startswith(("GPU-", "MIG-")) and pynvml.nvmlDeviceGetUUID(device).startswith(start)


def _mig_instances(card: Any) -> list[Any] | None:
    """The MIG instances that this user may use, or ``None`` if the GPU is not in MIG mode."""
    try:
        if not pynvml.nvmlDeviceGetMigMode(card)[0]:
            return None
    except pynvml.NVMLError_NotSupported:
        return None
    instances = []
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
        with suppress(pynvml.NVMLError_NotFound, pynvml.NVMLError_NoPermission):
            instances.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index))
    return instances


@cache
def torch_cuda() -> tuple[int, ...] | None:
    """The version of CUDA that the installed torch is built for, or ``None`` for a CPU build."""
    built = runpy.run_path(str(distribution("torch").locate_file("torch/version.py")))["cuda"]
    return tuple(map(int, built.split("."))) if built else None


def why_torch_cannot_use(gpu: Gpu) -> str | None:
    """The cause and the fix, if the installed torch cannot run on this GPU. torch itself only warns."""
    cuda, capability = torch_cuda(), "{}.{}".format(*gpu.capability)
    install = "pip install --force-reinstall torch --index-url https://download.pytorch.org/whl/{}".format
    if cuda is None:
        return f"The installed torch is built without CUDA. Install a CUDA build: {install('cu130')}"
    built = f"The installed torch is built for CUDA {cuda[0]}.{cuda[1]}"
    if cuda >= (12, 8) and gpu.capability < (7, 5):
        return (
            f"{built}, which needs compute capability 7.5, and the {gpu.name} has {capability}. Install "
            f"the cu126 build: {install('cu126')}"
        )
    if cuda < (12, 8) and gpu.capability >= (10, 0):
        return f"{built}, which is older than the {gpu.name}. Install the cu130 build: {install('cu130')}"
    if int(gpu.driver.partition(".")[0]) < (needed := _OLDEST_DRIVERS.get(cuda[0], 0)):
        fix = f"Update the driver, or install the cu126 build: {install('cu126')}"
        return f"{built}, which needs driver {needed} or later, and this machine has {gpu.driver}. " + (
            fix if cuda >= (13, 0) else "Update the driver."
        )
    return None


def usable_gpu() -> Gpu | None:
    """The visible GPU. One that torch cannot use is an error."""
    gpu = visible_gpu()
    if gpu and (cause := why_torch_cannot_use(gpu)):
        raise UserError(f"{cause}\n{_USE_THE_CPU}")
    return gpu


def resolve_dtype(setting: str, gpu: Gpu | None, allows_float16: bool) -> str:
    """The type that a protocol's ``model.dtype`` stands for on this device."""
    if setting != "auto":
        return setting
    if gpu and gpu.has_bfloat16:
        return "bfloat16"
    return "float16" if gpu and gpu.has_fast_float16 and allows_float16 else "float32"


def vllm_version() -> str | None:
    with suppress(PackageNotFoundError):
        return version("vllm")
    return None


def device_name() -> str:
    gpu = visible_gpu()
    return gpu.name if gpu else _processor()


def describe(dtype: str, backend: str) -> dict[str, str]:
    """The invariants that this machine would give a job."""
    gpu = visible_gpu()
    return {
        **libraries(),
        "device": device_name(),
        "driver": gpu.driver if gpu else "none",
        "dtype": dtype,
        "backend": f"vllm {vllm_version()}" if backend == "vllm" else backend,
    }


@cache
def libraries() -> dict[str, str]:
    """As of the first call: a process keeps the code that it imported, whatever is installed later."""
    return {library: version(library) for library in LIBRARIES}


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    name = re.search(r"^model name\s*: (.+)", listing.read_text(), re.MULTILINE) if listing.exists() else None
    return f"CPU: {name.group(1) if name else platform.machine()}"
