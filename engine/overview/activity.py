"""What the queue and the GPU are doing, as it bears on one study."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pynvml

from shamrun.engine import machine
from shamrun.engine.errors import UserError
from shamrun.engine.queue import gpu
from shamrun.engine.queue.client import Queue
from shamrun.engine.queue.jobs import Job
from shamrun.engine.queue.listing import Mode

_GPU_SECONDS = 3


@dataclass(frozen=True)
class Activity:
    mode: Mode
    jobs: list[Job]
    """The study's jobs, and any others that run, wait or have failed."""
    own: list[Job]
    """The study's training and eval jobs."""
    seconds_left: float | None
    device: str

    @property
    def running(self) -> Job | None:
        return next((job for job in self.jobs if job.state == "running"), None)

    @property
    def is_active(self) -> bool:
        return any(job.is_active for job in self.own)


def take_activity(path: Path) -> tuple[Activity, float]:
    """The activity, and the processor time that it took."""
    began, name = time.thread_time(), str(path)
    listing = Queue().listing(None, study=name)
    jobs = [
        job for job in listing.jobs if not job.withdrawn and (job.study == name or job.state != "cancelled")
    ]
    own = [job for job in jobs if job.study == name and job.kind in ("train", "eval")]
    device = _device(int(time.monotonic() / _GPU_SECONDS))
    return Activity(listing.mode, jobs, own, listing.seconds_until(own), device), time.thread_time() - began


def has_work(path: Path) -> bool:
    """Whether any job of a study, its circuit analyses included, runs or is going to."""
    return any(job.study == str(path) and job.is_active for job in Queue().listing(None).jobs)


def on_queue(action: Callable[..., object], *arguments: object) -> bool:
    """Call a method of this user's queue."""
    action(Queue(), *arguments)
    return True


@lru_cache(maxsize=1)
def _device(_: int) -> str:
    try:
        if (card := machine.visible_gpu()) is None:
            return "CPU"
        memory = gpu.read_memory(card.uuid)
    except (UserError, pynvml.NVMLError):
        return "GPU: no answer"
    if memory is None:
        return "GPU"
    return f"GPU {(memory.total - memory.free) / 1024**3:.1f}/{memory.total / 1024**3:.0f} GB"
