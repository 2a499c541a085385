"""The simulated cards, and the environment that puts a process and its children on one."""

import ctypes
import hashlib
import os
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock

HERE = Path(__file__).resolve().parent
BUILDS = HERE.parents[1] / "build" / "simulated-gpu"
PACKAGES = Path(find_spec("torch").origin).parents[1]
HEADERS, LIBRARIES = PACKAGES / "triton/backends/nvidia/include", PACKAGES / "nvidia/cu13/lib"


@dataclass(frozen=True)
class Card:
    name: str
    capability: int
    """The compute capability without its dot: 89 is 8.9."""
    mebibytes: int
    taken_mebibytes: int = 0
    """What other processes hold, such as a desktop."""
    has_unified_memory: bool = False


CARDS = {
    "rtx4080": Card("Simulated RTX 4080", 89, 16_376),
    "t4": Card("Simulated Tesla T4", 75, 15_360),
    "v100": Card("Simulated Tesla V100", 70, 16_384),
    "h100": Card("Simulated H100", 90, 81_559),
    "unified": Card("Simulated GB10", 121, 122_880, has_unified_memory=True),
}


def why_unavailable():
    """What this machine lacks for the simulation, or None."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "the simulated card needs x86-64 Linux"
    if not (shutil.which("gcc") and shutil.which("nm")):
        return "the simulated card needs gcc and nm"
    if not (HEADERS.is_dir() and LIBRARIES.is_dir()):
        return "the simulated card needs the locked torch, which is built for CUDA 13"
    return None


def environment(card, dry=False):
    """The variables to set. The driver is built on first use."""
    folder = _built_driver()
    paths = [HERE / "startup", HERE.parent, *filter(None, [os.environ.get("PYTHONPATH")])]
    facts = (card.name, card.capability, card.mebibytes, card.taken_mebibytes, int(card.has_unified_memory))
    return {
        "CUDA_SIMULATED_CARD": ",".join(map(str, facts)),
        "CUDA_SIMULATED_DRY": str(int(dry)),
        "CUDA_VISIBLE_DEVICES": "0",
        "LD_PRELOAD": str(folder / "libcuda.so.1"),
        "LD_LIBRARY_PATH": str(folder),
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "TRITON_LIBCUDA_PATH": str(folder),
        "TRITON_CACHE_DIR": str(folder / "triton"),
        # In a dry run Triton's kernels are compiled and do nothing. Otherwise its interpreter runs them.
        "TRITON_INTERPRET": str(int(not dry)),
        # FlashInfer would download or compile kernels that cannot run here.
        "FLASHINFER_NO_DOWNLOAD": "1",
        "VLLM_USE_FLASHINFER_SAMPLER": "0",
        "VLLM_USE_DEEP_GEMM": "0",
    }


def is_dry():
    return os.environ.get("CUDA_SIMULATED_DRY") == "1"


def counter(name):
    """A live count in the driver: ``launches`` of kernels and graphs, or ``waits`` for a stream."""
    return ctypes.c_long.in_dll(ctypes.CDLL("libcuda.so.1"), f"simulated_{name}")


def _built_driver():
    source = HERE / "driver.c"
    folder = BUILDS / hashlib.sha256(source.read_bytes()).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        if not (folder / "libnvidia-ml.so.1").exists():
            (folder / "stubs.c").write_text(_stubs())
            options = ["-shared", "-fPIC", "-w", "-Wl,-Bsymbolic,-soname,libcuda.so.1", f"-I{HEADERS}"]
            subprocess.run(
                ["gcc", *options, source, folder / "stubs.c", "-o", folder / "libcuda.so.1", "-ldl"],
                check=True,
            )
            (folder / "libnvidia-ml.so.1").symlink_to("libcuda.so.1")
    return folder


def _stubs():
    """C source in which every function of CUDA and cuBLAS returns success. driver.c overrides some."""
    libraries = [*LIBRARIES.glob("libcudart.so*"), *LIBRARIES.glob("libcublas*.so*")]
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", *libraries], text=True)
    names = set(re.findall(r" T (_*cu(?:da|blas)\w+)", symbols))
    names |= set(re.findall(r"\bcu[A-Z]\w+", (HEADERS / "cuda.h").read_text()))
    return "".join(f"__attribute__((weak)) long {name}(void) {{ return 0; }}\n" for name in sorted(names))
