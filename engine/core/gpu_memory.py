"""A GPU's free memory, and who holds the rest, from NVML. Nothing here signals anyone."""

from dataclasses import dataclass

import psutil
import pynvml

from shamrun.engine.core.machine import nvml
from shamrun.engine.core.progress import MAX_SHARE_TO_WAIT_FOR
from shamrun.engine.core.text import format_gigabytes, join_names


@dataclass(frozen=True)
class GpuMemory:
    free: int
    total: int
    holders: dict[int, int | None]
    """Bytes by process id. NVML gives no figure on some systems."""

    def shortage(self, needed: int) -> str | None:
        """Why a job that needs this much must wait, if it must."""
        needed = min(needed, int(MAX_SHARE_TO_WAIT_FOR * self.total))
        if self.free >= needed:
            return None
        return f"waiting for {format_gigabytes(needed)} of GPU memory; {format_gigabytes(self.free)} is free, {self.held_by()}"

    def held_by(self) -> str:
        largest = sorted(self.holders.items(), key=lambda holder: -(holder[1] or 0))
        names = join_names((_describe(*holder) for holder in largest), 3)
        return f"the rest held by {names or 'no process that can be seen'}"


def read_gpu_memory(uuid: str) -> GpuMemory | None:
    """``None`` where NVML gives no figures, as with unified memory or in some containers."""
    with nvml():
        card = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        try:
            memory = pynvml.nvmlDeviceGetMemoryInfo(card)
        except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_NoPermission):
            return None
        try:
            users = pynvml.nvmlDeviceGetComputeRunningProcesses(card)
            users += pynvml.nvmlDeviceGetGraphicsRunningProcesses(card)
        except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_NoPermission):
            users = []
    return GpuMemory(memory.free, memory.total, {user.pid: user.usedGpuMemory for user in users})


def _describe(pid: int, held: int | None) -> str:
    try:
        process = psutil.Process(pid)
        who = f"{process.username()}'s {process.name()}"
    except psutil.Error:  # as in a container, where NVML gives the host's ids
        who = "a process"
    return f"{who} (pid {pid}{f', {format_gigabytes(held)}' if held else ''})"
