"""What this machine has and lacks."""

import platform
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

import pynvml

from shamrun.engine import machine
from shamrun.engine.errors import UserError
from shamrun.engine.queue import daemon, logout
from shamrun.engine.queue.gpu import read_memory
from shamrun.engine.queue.home import Home
from shamrun.engine.words import gigabytes


@dataclass(frozen=True)
class Finding:
    topic: str
    found: str
    mend: str | None = None


def examine() -> Iterator[Finding]:
    versions = {"Python": platform.python_version(), **machine.libraries()}
    yield Finding("Software", ", ".join(f"{name} {version}" for name, version in versions.items()))
    yield _device()
    home = Home.find()
    worker = daemon.worker_pid(home)
    yield Finding(
        "Queue", f"{home.path}; {f'the worker is pid {worker}' if worker else 'no worker is running'}"
    )
    free = shutil.disk_usage(home.path).free
    mend = "Free some space, or set SHAMRUN_HOME to a folder on another disk." if free < 1024**3 else None
    yield Finding("Disk", f"{gigabytes(free)} is free for the queue", mend)
    mend = logout.mend()
    yield Finding(
        "Logout", logout.DANGER if mend else "Nothing was found that would end the worker at logout", mend
    )


def _device() -> Finding:
    try:
        if (gpu := machine.visible_gpu()) is None:
            return Finding(
                "Device", f"No NVIDIA GPU is visible, so jobs run on the {machine.describe('auto')['device']}"
            )
        memory = read_memory(gpu.uuid)
    except (UserError, pynvml.NVMLError) as error:
        return Finding("Device", str(error), "Check that nvidia-smi works.")
    free = f"{gigabytes(memory.free)} of {gigabytes(memory.total)} is free"
    return Finding(
        "Device",
        f"{gpu.name}, driver {gpu.driver}; {free}{f', {memory.held_by()}' if memory.holders else ''}",
    )
