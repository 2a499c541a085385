"""Watches one running job until it ends, passing on its progress and the clients' wishes."""

import math
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pynvml

from shamrun.engine.core import format_gigabytes, gpu_memory, open_private
from shamrun.engine.jobs.local import dispatch
from shamrun.engine.jobs.local.database import Database, UnwritableError
from shamrun.engine.jobs.local.dispatch import JobEnding, ReadyJob
from shamrun.engine.jobs.local.job_main import JobMessage
from shamrun.engine.jobs.local.job_process import JobProcess
from shamrun.engine.jobs.local.log_limit import shorten_log

TICK_SECONDS = 0.2
GRACE_SECONDS = 30
RETURN_SECONDS = 5
_SIZEABLE_BYTES = 256 * 1024**2


@dataclass
class _Meter:
    """Times a job from its first report on, so that imports and loading do not count as its pace."""

    database: Database
    claim: str
    last: JobMessage | None = None

    def take(self, reports: list[JobMessage]) -> None:
        before, report = self.last or reports[0], reports[-1]
        units, seconds = report["done"] - before["done"], report["time"] - before["time"]
        if units <= 0 or report["total"] != before["total"]:  # it has begun another stage
            units, seconds = 0, 0.0
        self.last = report
        with suppress(UnwritableError):
            self.database.write(
                lambda db: dispatch.advance(db, self.claim, report["done"], report["total"], units, seconds)
            )


@dataclass
class _Notes:
    """Shows in the queue why the job stands still."""

    database: Database
    claim: str
    _own: str | None = None
    _shown: str | None = None

    def update(self, child: JobProcess, messages: list[JobMessage]) -> None:
        self._own = next((each["note"] for each in reversed(messages) if "note" in each), self._own)
        note = f"suspended; `kill -CONT {child.pid}` lets it go on" if child.is_suspended() else self._own
        if note != self._shown:
            with suppress(UnwritableError):
                self.database.write(lambda db: dispatch.set_note(db, self.claim, note))
                self._shown = note


def monitor_job(
    database: Database, child: JobProcess, job: ReadyJob, claim: str, terminated: Callable[[], bool]
) -> tuple[JobEnding, bool]:
    """Return how the job ended, and whether the child is fit for another. If not, it has been killed."""
    memory = _memory(job)
    child.send({"id": job.id, "function": job.function, "arguments": job.arguments, "gpu": job.launch.gpu})
    meter, notes, deadline = _Meter(database, claim), _Notes(database, claim), math.inf
    while True:
        alive = child.is_alive()  # asked first, so that a dead child's last words are still read
        messages = child.receive(TICK_SECONDS if alive else 0)
        shorten_log(database.home.job_log(job.id))
        if reports := [message for message in messages if "done" in message]:
            meter.take(reports)
        if messages and "how" in messages[-1]:
            return _reported(child, job, messages[-1], memory)
        if not alive:
            return _died(child.kill(), database.home.job_log(job.id)), False

        notes.update(child, messages)
        control: str | None = None
        with suppress(UnwritableError):
            control = (
                "leave" if terminated() else database.read(lambda db: dispatch.control_signal(db, claim))
            )
        if control == "cancel" or time.monotonic() > deadline:
            child.kill()
            return JobEnding("cancelled" if control == "cancel" else "preempted"), False
        if control:
            child.ask_to_stop()
        if control == "leave":
            child.resume()  # a suspended job could not save
        deadline = min(deadline, time.monotonic() + GRACE_SECONDS) if control == "leave" else math.inf


def _reported(
    child: JobProcess, job: ReadyJob, message: JobMessage, before: gpu_memory.GpuMemory | None
) -> tuple[JobEnding, bool]:
    child.gpu_bytes = message["gpu_bytes"]
    if message["how"] != "failed" and not message["spent"] and (child.gpu_bytes or 0) <= _SIZEABLE_BYTES:
        return JobEnding(message["how"]), True
    child.kill()
    cause = message.get("cause")
    if before and (needed := message.get("needs_memory")):
        return JobEnding("killed", cause, needed), False
    if before and not message.get("gpu_full"):
        _await_memory(child, job, before)
    if message.get("gpu_full") and before and (after := _memory(job)):
        if after.free < before.free - _SIZEABLE_BYTES:
            return JobEnding(
                "killed", f"another process took its GPU memory, {after.held_by()}", before.free
            ), False
        if after.holders:
            cause = f"{cause} It had {format_gigabytes(after.free)}, {after.held_by()}."
    return JobEnding(message["how"], cause), False


def _await_memory(child: JobProcess, job: ReadyJob, before: gpu_memory.GpuMemory) -> None:
    """The driver frees a dead process's memory a moment later. The job's log says whether it did."""
    deadline = time.monotonic() + RETURN_SECONDS
    while (
        (after := _memory(job)) and after.free < before.free - _SIZEABLE_BYTES and time.monotonic() < deadline
    ):
        time.sleep(TICK_SECONDS)
    if after:
        is_back = after.free >= before.free - _SIZEABLE_BYTES
        line = (
            "The GPU's memory came back"
            if is_back
            else f"The GPU's memory has not come back, {after.held_by()}"
        )
        with suppress(OSError), open_private(child.home.job_log(job.id)) as log:
            log.write(
                f"{line}: {format_gigabytes(after.free)} is free, and {format_gigabytes(before.free)} was.\n".encode()
            )


def _memory(job: ReadyJob) -> gpu_memory.GpuMemory | None:
    with suppress(pynvml.NVMLError):
        return gpu_memory.read_gpu_memory(job.launch.gpu) if job.launch.gpu else None
    return None


def _died(status: int, log: Path) -> JobEnding:
    if status == -signal.SIGKILL:
        return JobEnding("killed", "killed by SIGKILL, as when the machine runs out of memory")
    if status < 0:
        return JobEnding("killed", f"killed by signal {-status} ({signal.strsignal(-status)})")
    last = ""
    with suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 500))
        last = file.read().decode(errors="replace").strip().rpartition("\n")[2]
    return JobEnding("failed", f"Its process exited with status {status}. Its log ends: {last}")
