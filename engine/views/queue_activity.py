"""What the queue and the GPU are doing, as it bears on one study."""

import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pynvml

from shamrun.engine.core import UserError, gpu_memory, machine
from shamrun.engine.jobs import JobStatus, QueueMode, get_executor

_GPU_SECONDS = 3


@dataclass(frozen=True)
class QueueActivity:
    mode: QueueMode
    jobs: list[JobStatus]
    """The study's jobs, and any others that run, wait or have failed."""
    own: list[JobStatus]
    """The study's training and eval jobs."""
    seconds_left: float | None
    device: str

    @property
    def running(self) -> JobStatus | None:
        return next((job for job in self.jobs if job.state == "running"), None)

    @property
    def is_active(self) -> bool:
        return any(job.is_active for job in self.own)


def read_queue_activity(path: Path) -> QueueActivity:
    """The state of the queue and the GPU, with this study's jobs picked out."""
    name = str(path)
    listing = get_executor().listing(None, study=name)
    jobs = [
        job for job in listing.jobs if not job.withdrawn and (job.study == name or job.state != "cancelled")
    ]
    own = [job for job in jobs if job.study == name and job.kind in ("train", "eval")]
    device = _device(int(time.monotonic() / _GPU_SECONDS))
    return QueueActivity(listing.mode, jobs, own, listing.seconds_until(own), device)


def has_work(path: Path) -> bool:
    """Whether any job of a study, its circuit analyses included, runs or is going to."""
    return any(job.study == str(path) and job.is_active for job in get_executor().listing(None).jobs)


@lru_cache(maxsize=1)
def _device(_: int) -> str:
    try:
        if (card := machine.visible_gpu()) is None:
            return "CPU"
        memory = gpu_memory.read_gpu_memory(card.uuid)
    except (UserError, pynvml.NVMLError):
        return "GPU: no answer"
    if memory is None:
        return "GPU"
    return f"GPU {(memory.total - memory.free) / 1024**3:.1f}/{memory.total / 1024**3:.0f} GB"
