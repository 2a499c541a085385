"""Starts the worker, detached, when there is none."""

import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress

import psutil

from shamrun.engine.core import open_private
from shamrun.engine.jobs.local import logout
from shamrun.engine.jobs.local.folder import QueueFolder

QUEUE_VARIABLE = "SHAMRUN_JOB_OF"
"""Set to the queue's folder in every process of its jobs, so that the queue can recognise them."""
PROCESS_VARIABLE = "SHAMRUN_JOB_PROCESS"
"""Set to a token that a job process shares with all the processes that it starts."""


def variables_outside_jobs(variables: Mapping[str, str]) -> dict[str, str]:
    """These environment variables, without the two that mark a process as part of a job."""
    return {
        name: value for name, value in variables.items() if name not in (QUEUE_VARIABLE, PROCESS_VARIABLE)
    }


def start(home: QueueFolder) -> bool:
    """Whoever gets the seat starts a worker and hands the lock down to it, so there are never two."""
    if (seat := home.try_lock("seat")) is None:
        return False
    command = [
        sys.executable,
        "-P",
        "-m",
        "shamrun.engine.jobs.local.supervisor",
        str(home.path),
        str(seat.fileno()),
    ]
    with seat, open_private(home.worker_log) as log:
        subprocess.run(
            [*logout.command_prefix(), *command],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[seat.fileno()],
            env=variables_outside_jobs(os.environ),
            start_new_session=True,
            check=False,
        )
    return True


def worker_pid(home: QueueFolder) -> int | None:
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


def suspended_worker(home: QueueFolder) -> int | None:
    """The worker's process id, if it is suspended."""
    return pid if (pid := worker_pid(home)) and is_suspended(pid) else None
