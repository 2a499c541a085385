"""The worker: a process that takes jobs from the database one at a time, and exits when there are none.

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

from shamrun.engine.core import open_private, read_gpu_memory
from shamrun.engine.jobs.local import dispatch, environments
from shamrun.engine.jobs.local.database import Database, DatabaseUnwritableError
from shamrun.engine.jobs.local.dispatch import JobEnding, ReadyJob
from shamrun.engine.jobs.local.folder import KEEP_READY_LOCK, WORKER_PID_LOCK, QueueFolder
from shamrun.engine.jobs.local.job_process import JobProcess, kill_job_processes
from shamrun.engine.jobs.local.launch import LaunchSettings
from shamrun.engine.jobs.local.monitoring import TICK_SECONDS, run_and_monitor_job
from shamrun.engine.jobs.local.settings import KEEP_READY_SETTING, get_setting, read_mode

T = TypeVar("T")
IDLE_SECONDS = 5
"""How long the worker waits for more jobs before it exits."""
_RETRY_SECONDS = 1
"""The pause before checking again for free GPU memory or disk space."""


class Worker:
    """Runs the queue's jobs in a job process, which it reuses for as long as it can.

    ``lock_descriptor`` is the inherited file descriptor of the lock that allows only one worker.
    """

    def __init__(self, folder: QueueFolder, lock_descriptor: int) -> None:
        self._folder = folder
        self._lock_descriptor = lock_descriptor
        self._database = Database(folder)
        self._job_process: JobProcess | None = None
        self._is_terminated = False
        self._idle_process_started_at = -float(IDLE_SECONDS)

    def terminate(self, *_: object) -> None:
        """Make the running job save and stop, and then make ``run`` return. This is a signal handler."""
        self._is_terminated = True

    def run(self) -> None:
        """Clean up after any previous worker, then run jobs until the queue is idle or stopped."""
        kill_job_processes(self._folder)
        self._write(dispatch.requeue_interrupted_jobs)
        last_busy_at = time.monotonic()
        while not self._must_exit():
            if job := self._database.read(dispatch.next_ready_job):
                self._run_or_wait(job)
                last_busy_at = time.monotonic()
                continue
            is_stopped = self._database.read(read_mode) == "stopped"
            process = self._job_process
            if process and (process.has_used_gpu or not process.is_alive()):
                self._kill_job_process()
            if not is_stopped and self._folder.is_locked(KEEP_READY_LOCK):
                self._start_idle_process()
            elif is_stopped or time.monotonic() - last_busy_at > IDLE_SECONDS:
                self._kill_job_process()
                if self._write(self._release_lock_if_idle):
                    return
            time.sleep(TICK_SECONDS)
        self._kill_job_process()

    def _run_or_wait(self, job: ReadyJob) -> None:
        """Run the job if its GPU has enough free memory. If not, record why and pause briefly."""
        if self._job_process and not self._job_process.can_run(job.launch):
            self._kill_job_process()
        reason = self._reason_to_wait(job)
        if not reason:
            self._run_job(job)
        elif self._job_process and self._job_process.has_used_gpu:
            self._kill_job_process()  # the memory that it holds may be all that is missing
        else:
            self._write(lambda connection: dispatch.mark_waiting(connection, job, reason))
            time.sleep(_RETRY_SECONDS)

    def _run_job(self, job: ReadyJob) -> None:
        with suppress(OSError):
            self._folder.make()  # the logs may have been deleted
        self._database.reserve_disk_space()
        execution_id = uuid.uuid4().hex
        ending = JobEnding("failed")
        if self._job_process is None:
            try:
                self._job_process = JobProcess(self._folder, job.launch, self._folder.job_log(job.id))
            except OSError as error:
                cause = f"Its process could not start: {error}. Submit it again with `shamrun run`."
                ending = JobEnding("failed", cause)
        process = self._job_process
        pid = process.pid if process else None
        if not self._write(lambda connection: dispatch.mark_running(connection, job, execution_id, pid)):
            return
        self._log(job, f"{job.title} starts")
        if process:
            ending, is_reusable = run_and_monitor_job(
                self._database, process, job, execution_id, self._must_exit
            )
            self._job_process = process if is_reusable else None
        self._log(job, f"{ending.status}: {ending.cause}" if ending.cause else ending.status)

        def finish(connection: sqlite3.Connection) -> None:
            dispatch.record_ending(connection, execution_id, ending)
            environments.release_unused(self._folder, connection)

        self._write(finish)

    def _reason_to_wait(self, job: ReadyJob) -> str | None:
        """Why the job cannot have its GPU yet, or ``None`` if it can start."""
        try:
            memory = read_gpu_memory(job.launch.gpu) if job.launch.gpu else None
            return memory.reason_to_wait(job.memory) if memory else None
        except pynvml.NVMLError as error:
            return f"waiting for the GPU, which does not respond ({error}); see `shamrun doctor`"

    def _start_idle_process(self) -> None:
        """Start the job process that a client wants kept ready, unless there already is one."""
        launch_json = self._database.read(lambda connection: get_setting(connection, KEEP_READY_SETTING))
        # A process that cannot start must not be tried again in a tight loop.
        is_due = time.monotonic() - self._idle_process_started_at > IDLE_SECONDS
        if launch_json and not self._job_process and is_due:
            self._idle_process_started_at = time.monotonic()
            launch = LaunchSettings.from_json(launch_json)
            with suppress(OSError):
                self._job_process = JobProcess(self._folder, launch, self._folder.worker_log)

    def _kill_job_process(self) -> None:
        if self._job_process:
            self._job_process.kill()
            self._job_process = None

    def _release_lock_if_idle(self, connection: sqlite3.Connection) -> bool:
        """Release the single-worker lock unless there is more to do, and return whether it was released.

        This runs in a transaction. So either a client's new jobs are seen here, or that client finds the
        lock free and starts another worker.
        """
        if dispatch.next_ready_job(connection):
            return False
        if read_mode(connection) != "stopped" and self._folder.is_locked(KEEP_READY_LOCK):
            return False
        environments.release_unused(self._folder, connection)
        fcntl.flock(self._lock_descriptor, fcntl.LOCK_UN)
        return True

    def _must_exit(self) -> bool:
        return self._is_terminated or not self._lock_file_exists()

    def _lock_file_exists(self) -> bool:
        """False once the queue's folder is deleted. A client may then start another worker in a new one."""
        return os.fstat(self._lock_descriptor).st_nlink > 0

    def _write(self, transaction: Callable[[sqlite3.Connection], T]) -> T | None:
        """Write to the database. Keep trying on a full disk, since only the worker knows how a job ended."""
        while self._lock_file_exists():
            try:
                return self._database.write(transaction)
            except DatabaseUnwritableError:
                if self._is_terminated:
                    break
                time.sleep(_RETRY_SECONDS)
        return None

    def _log(self, job: ReadyJob, line: str) -> None:
        with suppress(OSError), open_private(self._folder.job_log(job.id)) as log:
            log.write(f"--- {time.strftime('%Y-%m-%d %H:%M:%S')} {line}\n".encode(errors="replace"))


def main(queue_path: str, lock_descriptor: str) -> None:
    """Publish this process's id in the queue's folder, and run the worker."""
    folder = QueueFolder(Path(queue_path))
    worker = Worker(folder, int(lock_descriptor))
    signal.signal(signal.SIGTERM, worker.terminate)
    with folder.lock(WORKER_PID_LOCK) as pid_file:
        with suppress(OSError):
            pid_file.truncate(0)
            pid_file.write(str(os.getpid()).encode())
        worker.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
