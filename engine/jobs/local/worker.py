"""The worker: takes jobs from the database one at a time, and leaves when there are none.

It never imports torch. It keeps no state that matters, so it can be killed at any moment.
"""

import fcntl
import os
import signal
import sqlite3
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import pynvml

from shamrun.engine.core import gpu_memory, open_private
from shamrun.engine.jobs.local import dispatch, environments
from shamrun.engine.jobs.local.database import Database, UnwritableError
from shamrun.engine.jobs.local.dispatch import JobEnding, ReadyJob
from shamrun.engine.jobs.local.folder import QueueFolder
from shamrun.engine.jobs.local.job_process import JobProcess, kill_job_processes
from shamrun.engine.jobs.local.launch import LaunchSettings
from shamrun.engine.jobs.local.listing import mode_of
from shamrun.engine.jobs.local.monitoring import TICK_SECONDS, monitor_job
from shamrun.engine.jobs.local.settings import setting

T = TypeVar("T")
IDLE_SECONDS = 5
_WAITING_SECONDS = 1


class Worker:
    def __init__(self, home: QueueFolder, seat: int) -> None:
        self.home, self.seat = home, seat
        self.database = Database(home)
        self.child: JobProcess | None = None
        self.terminated = False
        self._last_spare = -float(IDLE_SECONDS)

    def run(self) -> None:
        kill_job_processes(self.home)
        self._write(dispatch.recover)
        busy = time.monotonic()
        while not self.terminated and self._has_seat():
            if job := self.database.read(dispatch.next_ready):
                self._take(job)
                busy = time.monotonic()
                continue
            stopped = self.database.read(mode_of) == "stopped"
            if self.child and (self.child.gpu_bytes is not None or not self.child.is_alive()):
                self._retire()
            if not stopped and self.home.is_locked("ready"):
                self._keep_spare()
            elif stopped or time.monotonic() - busy > IDLE_SECONDS:
                self._retire()
                if self._write(self._leave):
                    return
            time.sleep(TICK_SECONDS)
        self._retire()

    def _take(self, job: ReadyJob) -> None:
        if self.child and not self.child.can_run(job.launch):
            self._retire()
        if why := self._shortage(job):
            if self.child and self.child.gpu_bytes is not None:
                self._retire()  # what it holds may be all that is lacking
            else:
                self._write(lambda db: dispatch.set_waiting(db, job, why))
                time.sleep(_WAITING_SECONDS)
            return

        with suppress(OSError):
            self.home.make()  # the logs may have been cleared away
        self.database.keep_reserve()
        claim = uuid.uuid4().hex
        ending = JobEnding("failed")
        try:
            self.child = self.child or JobProcess(self.home, job.launch, self.home.job_log(job.id))
        except OSError as error:
            ending = JobEnding(
                "failed", f"Its process could not start: {error}. Submit it again with `shamrun run`."
            )
        child = self.child
        if not self._write(lambda db: dispatch.begin(db, job, claim, child.pid if child else None)):
            return
        self._log(job, f"{job.title} starts")
        if child:
            ending, fit = monitor_job(
                self.database, child, job, claim, lambda: self.terminated or not self._has_seat()
            )
            self.child = child if fit else None
        self._log(job, f"{ending.how}: {ending.cause}" if ending.cause else ending.how)

        def end(connection: sqlite3.Connection) -> None:
            dispatch.end(connection, claim, ending)
            environments.release_unused(self.home, connection)

        self._write(end)

    def _shortage(self, job: ReadyJob) -> str | None:
        try:
            memory = gpu_memory.read_gpu_memory(job.launch.gpu) if job.launch.gpu else None
            return memory.shortage(job.memory) if memory else None
        except pynvml.NVMLError as error:
            return f"waiting for the GPU, which does not answer ({error}); see `shamrun doctor`"

    def _keep_spare(self) -> None:
        wanted = self.database.read(lambda db: setting(db, "ready"))
        if wanted and not self.child and time.monotonic() - self._last_spare > IDLE_SECONDS:
            self._last_spare = time.monotonic()  # one that cannot start is not tried in a tight loop
            with suppress(OSError):
                self.child = JobProcess(self.home, LaunchSettings.from_json(wanted), self.home.worker_log)

    def _retire(self) -> None:
        if self.child:
            self.child.kill()
            self.child = None

    def _leave(self, connection: sqlite3.Connection) -> bool:
        """Within a transaction, so that a client's jobs are either seen here, or it finds the seat free."""
        if dispatch.next_ready(connection) or (
            mode_of(connection) != "stopped" and self.home.is_locked("ready")
        ):
            return False
        environments.release_unused(self.home, connection)
        fcntl.flock(self.seat, fcntl.LOCK_UN)
        return True

    def _has_seat(self) -> bool:
        """Once the queue's folder has been deleted, a client may seat another worker in a new one."""
        return os.fstat(self.seat).st_nlink > 0

    def _write(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        """Keep trying on a full disk, since no one else knows how a job ended."""
        while self._has_seat():
            try:
                return self.database.write(work)
            except UnwritableError:
                if self.terminated:
                    break
                time.sleep(_WAITING_SECONDS)
        return None

    def _log(self, job: ReadyJob, line: str) -> None:
        with suppress(OSError), open_private(self.home.job_log(job.id)) as log:
            log.write(f"--- {time.strftime('%Y-%m-%d %H:%M:%S')} {line}\n".encode(errors="replace"))


def main(path: str, seat: str) -> None:
    worker = Worker(QueueFolder(Path(path)), int(seat))
    signal.signal(signal.SIGTERM, lambda *_: setattr(worker, "terminated", True))
    with worker.home.lock("worker") as name:
        with suppress(OSError):
            name.truncate(0)
            name.write(str(os.getpid()).encode())
        worker.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
