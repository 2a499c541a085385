"""Reads what the queue and the GPU are doing, for the workbench of one study."""

import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pynvml

from shamrun.engine.core import UserError, gpu_memory, machine
from shamrun.engine.jobs import JobStatus, QueueMode, get_executor

_GPU_CACHE_SECONDS = 3
"""The GPU's memory is read at most once in this time."""


@dataclass(frozen=True)
class QueueActivity:
    """The state of the queue and the device at one moment, with one study's jobs picked out."""

    mode: QueueMode
    jobs: list[JobStatus]
    """The study's jobs, and any other jobs that are running, are waiting or have failed."""
    study_jobs: list[JobStatus]
    """The study's training and eval jobs."""
    seconds_left: float | None
    """The estimated time until those have finished."""
    device: str
    """A short label, such as ``GPU 11.2/16 GB``."""

    @property
    def running(self) -> JobStatus | None:
        """The job that is running, which may belong to another study."""
        return next((job for job in self.jobs if job.state == "running"), None)

    @property
    def is_active(self) -> bool:
        """Whether a training or eval job of the study is running or will run."""
        return any(job.is_active for job in self.study_jobs)


def read_queue_activity(path: Path) -> QueueActivity:
    """Read the state of the queue and the device, for the study in this folder."""
    study = str(path)
    listing = get_executor().listing(None, study=study)
    jobs = [
        job for job in listing.jobs if not job.withdrawn and (job.study == study or job.state != "cancelled")
    ]
    study_jobs = [job for job in jobs if job.study == study and job.kind in ("train", "eval")]
    return QueueActivity(
        mode=listing.mode,
        jobs=jobs,
        study_jobs=study_jobs,
        seconds_left=listing.seconds_until(study_jobs),
        device=_device_label(int(time.monotonic() / _GPU_CACHE_SECONDS)),
    )


def has_active_jobs(path: Path) -> bool:
    """Whether any job of a study, including its circuit analyses, is running or will run."""
    return any(job.study == str(path) and job.is_active for job in get_executor().listing(None).jobs)


@lru_cache(maxsize=1)
def _device_label(_time_slot: int) -> str:
    """The device's label. The argument only renews the cache."""
    try:
        gpu = machine.visible_gpu()
        if gpu is None:
            return "CPU"
        memory = gpu_memory.read_gpu_memory(gpu.uuid)
    except (UserError, pynvml.NVMLError):
        return "GPU: no answer"
    if memory is None:
        return "GPU"
    return f"GPU {(memory.total - memory.free) / 1024**3:.1f}/{memory.total / 1024**3:.0f} GB"
