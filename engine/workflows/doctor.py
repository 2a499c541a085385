"""Examines this machine for ``shamrun doctor``: its software, GPU, queue and disk space."""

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
class DoctorFinding:
    """What was found about one topic, with the fix if something is wrong."""

    topic: str
    description: str
    fix: str | None = None


def examine_machine() -> Iterator[DoctorFinding]:
    """Examine this machine, and yield each finding in the order in which it is shown."""
    versions = {"Python": platform.python_version(), **machine.library_versions()}
    yield DoctorFinding("Software", ", ".join(f"{name} {version}" for name, version in versions.items()))
    yield _examine_device()
    gpu = None
    with suppress(UserError):  # the finding on the device has said why
        gpu = machine.visible_gpu()
    yield _examine_cuda(gpu)
    if gpu:
        yield _examine_triton()
    yield _examine_vllm(gpu)
    queue_path = QueueFolder.find().path
    yield _examine_queue(queue_path)
    yield from _examine_disks(queue_path)
    yield _examine_logout()


def _examine_device() -> DoctorFinding:
    try:
        gpu = machine.visible_gpu()
        if gpu is None:
            return DoctorFinding(
                "Device", f"No NVIDIA GPU is visible, so jobs run on the {machine.device_name()}"
            )
        memory = read_gpu_memory(gpu.uuid)
    except (UserError, pynvml.NVMLError) as error:
        return DoctorFinding("Device", str(error), "Check that nvidia-smi works.")
    if memory is None:
        usage = "it does not report its free memory, as with unified memory, so jobs do not wait for any"
    else:
        usage = f"{format_gigabytes(memory.free)} of {format_gigabytes(memory.total)} is free"
        if memory.holders:
            usage += f", {memory.describe_holders()}"
    return DoctorFinding("Device", f"{gpu.name}, driver {gpu.driver}; {usage}")


def _examine_cuda(gpu: machine.Gpu | None) -> DoctorFinding:
    cuda = machine.torch_cuda_version()
    build = f"torch is built for CUDA {cuda[0]}.{cuda[1]}" if cuda else "torch is built without CUDA"
    return DoctorFinding("CUDA", build, machine.why_torch_cannot_use(gpu) if gpu else None)


def _examine_triton() -> DoctorFinding:
    compiler = shutil.which(os.environ.get("CC", "gcc"))
    tools = "the C compiler and Python headers that training on a GPU needs"
    if compiler and Path(get_path("include"), "Python.h").exists():
        return DoctorFinding("Triton", f"This machine has {tools}")
    return DoctorFinding(
        "Triton",
        f"This machine is missing {tools}",
        "Install them, for example with: apt install gcc python3-dev",
    )


def _examine_vllm(gpu: machine.Gpu | None) -> DoctorFinding:
    can_run_vllm = gpu is not None and gpu.runs_vllm
    version = machine.vllm_version()
    if version is None:
        advice = "vLLM generates faster. Install it with: ./uvw sync --extra gpu" if can_run_vllm else None
        return DoctorFinding("vLLM", "Not installed, so generation uses transformers", advice)
    if can_run_vllm:
        return DoctorFinding("vLLM", f"{version}, which new studies with long answers use by default")
    return DoctorFinding(
        "vLLM", f"{version}, but it needs a GPU of compute capability 7.5, so generation uses transformers"
    )


def _examine_queue(queue_path: Path) -> DoctorFinding:
    pid = get_executor().worker_pid()
    worker = f"the worker is pid {pid}" if pid else "no worker is running"
    return DoctorFinding("Queue", f"{queue_path}; {worker}")


def _examine_disks(queue_path: Path) -> Iterator[DoctorFinding]:
    free = shutil.disk_usage(queue_path).free
    fix = "Free some space, or set SHAMRUN_HOME to a folder on another disk." if free < 1024**3 else None
    yield DoctorFinding("Disk", f"{format_gigabytes(free)} is free for the queue", fix)
    for purpose, path in (("studies in this folder", Path.cwd()), ("models", Path(constants.HF_HUB_CACHE))):
        existing_folder = next(folder for folder in (path, *path.parents) if folder.exists())
        free = shutil.disk_usage(existing_folder).free
        fix = None
        if free < 10 * 1024**3:
            fix = "A study of a 1.5B model takes 3 GB for the model, and 5 GB for its checkpoints."
        yield DoctorFinding("Disk", f"{format_gigabytes(free)} is free for {purpose}, at {path}", fix)


def _examine_logout() -> DoctorFinding:
    if fix := suggested_logout_fix():
        return DoctorFinding("Logout", LOGOUT_WARNING, fix)
    return DoctorFinding("Logout", "Nothing was found that would end the worker at logout")
