"""Starts the worker, detached, when there is none."""

import os
import subprocess
import sys
from contextlib import suppress

import psutil

from shamrun.engine.queue import logout
from shamrun.engine.queue.home import Home, open_private

OWNER = "SHAMRUN_JOB_OF"
"""Set to the queue's folder in every process of its jobs, which is how strays are known for its own."""


def start(home: Home) -> bool:
    """Whoever gets the seat starts a worker and hands the lock down to it, so there are never two."""
    if (seat := home.try_lock("seat")) is None:
        return False
    command = [sys.executable, "-P", "-m", "shamrun.engine.queue.keeper", str(home.path), str(seat.fileno())]
    with seat, open_private(home.worker_log) as log:
        subprocess.run(
            [*logout.shelter(), *command],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[seat.fileno()],
            env={name: value for name, value in os.environ.items() if name != OWNER},
            start_new_session=True,
            check=False,
        )
    return True


def worker_pid(home: Home) -> int | None:
    """A live worker holds the lock on the file that gives its id, so a stale id is never believed."""
    if free := home.try_lock("worker", shared=True):
        free.close()
        return None
    return int((home.path / "worker.lock").read_text() or 0) or None


def is_suspended(pid: int) -> bool:
    """Whether a process has been stopped by a signal such as SIGSTOP."""
    with suppress(psutil.Error):
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    return False


def suspended_worker(home: Home) -> int | None:
    """The worker's process id, if it is suspended."""
    return pid if (pid := worker_pid(home)) and is_suspended(pid) else None
