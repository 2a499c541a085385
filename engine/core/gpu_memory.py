"""Reads a GPU's free memory, and which processes hold the rest, from NVIDIA's management library (NVML).

This module only reads. It never sends a signal to a process.
"""

from dataclasses import dataclass

import psutil
import pynvml

from shamrun.engine.core.machine import nvml_session
from shamrun.engine.core.progress import MAX_GPU_SHARE_TO_WAIT_FOR
from shamrun.engine.core.text import format_gigabytes, join_names


@dataclass(frozen=True)
class GpuMemory:
    """A GPU's memory at one moment, in bytes."""

    free: int
    total: int
    holders: dict[int, int | None]
    """The bytes that each process holds, by process id. On some systems NVML gives ``None``."""

    def reason_to_wait(self, needed_bytes: int) -> str | None:
        """Why a job that needs this much memory must wait, or ``None`` if it can start."""
        needed_bytes = min(needed_bytes, int(MAX_GPU_SHARE_TO_WAIT_FOR * self.total))
        if self.free >= needed_bytes:
            return None
        return (
            f"waiting for {format_gigabytes(needed_bytes)} of GPU memory; "
            f"{format_gigabytes(self.free)} is free, {self.describe_holders()}"
        )

    def describe_holders(self) -> str:
        """A phrase that names the three processes that hold the most memory."""
        largest_first = sorted(self.holders.items(), key=lambda holder: -(holder[1] or 0))
        names = join_names((_describe_process(pid, held_bytes) for pid, held_bytes in largest_first), 3)
        return f"the rest held by {names or 'no visible process'}"


def read_gpu_memory(uuid: str) -> GpuMemory | None:
    """Read a GPU's memory. Return ``None`` if NVML cannot, as with unified memory or in some containers."""
    with nvml_session():
        handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        try:
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_NoPermission):
            return None
        try:
            processes = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
            processes += pynvml.nvmlDeviceGetGraphicsRunningProcesses(handle)
        except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_NoPermission):
            processes = []
    return GpuMemory(memory.free, memory.total, {process.pid: process.usedGpuMemory for process in processes})


def _describe_process(pid: int, held_bytes: int | None) -> str:
    try:
        process = psutil.Process(pid)
        name = f"{process.username()}'s {process.name()}"
    except psutil.Error:  # as in a container, where NVML gives the host's ids
        name = "a process"
    if held_bytes:
        return f"{name} (pid {pid}, {format_gigabytes(held_bytes)})"
    return f"{name} (pid {pid})"
