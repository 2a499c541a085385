"""A GPU's free memory, and who holds the rest, from NVML. Nothing here signals anyone."""

from dataclasses import dataclass

import psutil
import pynvml

from shamrun.engine.machine import nvml
from shamrun.engine.progress import LARGEST_WAIT
from shamrun.engine.words import gigabytes, listed


@dataclass(frozen=True)
class Memory:
    free: int
    total: int
    holders: dict[int, int | None]
    """Bytes by process id. NVML gives no figure on some systems."""

    def shortage(self, needed: int) -> str | None:
        """Why a job that needs this much must wait, if it must."""
        needed = min(needed, int(LARGEST_WAIT * self.total))
        if self.free >= needed:
            return None
        return (
            f"waiting for {gigabytes(needed)} of GPU memory; {gigabytes(self.free)} is free, {self.held_by()}"
        )

    def held_by(self) -> str:
        largest = sorted(self.holders.items(), key=lambda holder: -(holder[1] or 0))
        names = listed((_describe(*holder) for holder in largest), 3)
        return f"the rest held by {names or 'no process that can be seen'}"


def read_memory(uuid: str) -> Memory | None:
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
    return Memory(memory.free, memory.total, {user.pid: user.usedGpuMemory for user in users})


def _describe(pid: int, held: int | None) -> str:
    try:
        process = psutil.Process(pid)
        who = f"{process.username()}'s {process.name()}"
    except psutil.Error:  # as in a container, where NVML gives the host's ids
        who = "a process"
    return f"{who} (pid {pid}{f', {gigabytes(held)}' if held else ''})"
