"""What this machine has and lacks."""

import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from sysconfig import get_path

import pynvml
from huggingface_hub import constants

from shamrun.engine.core import UserError, format_gigabytes, machine, read_gpu_memory
from shamrun.engine.jobs import LOGOUT_WARNING, QueueFolder, get_executor, suggested_logout_fix


@dataclass(frozen=True)
class Finding:
    topic: str
    found: str
    fix: str | None = None


def examine() -> Iterator[Finding]:
    versions = {"Python": platform.python_version(), **machine.libraries()}
    yield Finding("Software", ", ".join(f"{name} {version}" for name, version in versions.items()))
    yield _device()
    yield from _acceleration()
    home = QueueFolder.find()
    executor = get_executor()
    worker = executor.worker_pid()
    yield Finding(
        "Queue", f"{home.path}; {f'the worker is pid {worker}' if worker else 'no worker is running'}"
    )
    free = shutil.disk_usage(home.path).free
    fix = "Free some space, or set SHAMRUN_HOME to a folder on another disk." if free < 1024**3 else None
    yield Finding("Disk", f"{format_gigabytes(free)} is free for the queue", fix)
    for what, place in (("studies in this folder", Path.cwd()), ("models", Path(constants.HF_HUB_CACHE))):
        free = shutil.disk_usage(next(folder for folder in (place, *place.parents) if folder.exists())).free
        fix = (
            "A study of a 1.5B model takes 3 GB for the model, and 5 GB for its checkpoints."
            if free < 10 * 1024**3
            else None
        )
        yield Finding("Disk", f"{format_gigabytes(free)} is free for {what}, at {place}", fix)
    fix = suggested_logout_fix()
    yield Finding(
        "Logout", LOGOUT_WARNING if fix else "Nothing was found that would end the worker at logout", fix
    )


def _acceleration() -> Iterator[Finding]:
    gpu, cuda = None, machine.torch_cuda()
    with suppress(UserError):  # the finding on the device has said why
        gpu = machine.visible_gpu()
    yield Finding(
        "CUDA",
        f"torch is built for CUDA {cuda[0]}.{cuda[1]}" if cuda else "torch is built without CUDA",
        machine.why_torch_cannot_use(gpu) if gpu else None,
    )
    if gpu:
        has_tools = (
            shutil.which(os.environ.get("CC", "gcc")) and Path(get_path("include"), "Python.h").exists()
        )
        yield Finding(
            "Triton",
            f"It {'has' if has_tools else 'lacks'} the C compiler and Python headers that training on "
            "a GPU needs",
            None if has_tools else "Install them, as by: apt install gcc python3-dev",
        )
    runs_vllm = gpu is not None and gpu.runs_vllm
    if (vllm := machine.vllm_version()) is None:
        advice = "vLLM generates faster. Install it with: ./uvw sync --extra gpu" if runs_vllm else None
        yield Finding("vLLM", "Not installed, so transformers generates", advice)
    elif runs_vllm:
        yield Finding("vLLM", f"{vllm}, which new studies with long answers use by default")
    else:
        yield Finding(
            "vLLM", f"{vllm}, but it needs a GPU of compute capability 7.5, so transformers generates"
        )


def _device() -> Finding:
    try:
        if (gpu := machine.visible_gpu()) is None:
            return Finding("Device", f"No NVIDIA GPU is visible, so jobs run on the {machine.device_name()}")
        memory = read_gpu_memory(gpu.uuid)
    except (UserError, pynvml.NVMLError) as error:
        return Finding("Device", str(error), "Check that nvidia-smi works.")
    if memory is None:
        unknown = "it does not report its free memory, as with unified memory, so jobs do not wait for any"
        return Finding("Device", f"{gpu.name}, driver {gpu.driver}; {unknown}")
    free = f"{format_gigabytes(memory.free)} of {format_gigabytes(memory.total)} is free"
    return Finding(
        "Device",
        f"{gpu.name}, driver {gpu.driver}; {free}{f', {memory.held_by()}' if memory.holders else ''}",
    )
