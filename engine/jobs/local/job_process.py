"""The worker's hold on its child. This is the only module that kills processes.

No stored process id is ever signalled, since it could have been reused. A signal goes either to the
group of a child that has not been reaped, or to a process whose environment names this queue.
"""

import json
import os
import signal
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from shamrun.engine.core import open_private, start_module
from shamrun.engine.jobs.local import environments
from shamrun.engine.jobs.local.daemon import PROCESS_VARIABLE, QUEUE_VARIABLE, is_suspended
from shamrun.engine.jobs.local.folder import QueueFolder
from shamrun.engine.jobs.local.job_main import JobMessage
from shamrun.engine.jobs.local.launch import LaunchSettings


class JobProcess:
    def __init__(self, home: QueueFolder, launch: LaunchSettings, log: Path) -> None:
        self.home, self.launch = home, launch
        variables = environments.read(home, launch.variables)
        self._has_variables = variables is not None
        self.gpu_bytes: int | None = None
        """What torch held after the last job. A process that has touched the GPU keeps some until it ends."""
        self._token = uuid.uuid4().hex
        markers = {QUEUE_VARIABLE: str(home.path), PROCESS_VARIABLE: self._token}
        with open_private(log) as output:
            self._process, self._connection = start_module(
                "shamrun.engine.jobs.local.job_main",
                [str(home.path), launch.preload],
                launch.python,
                stdout=output,
                stderr=output,
                env=launch.environment(variables) | markers,
                cwd="/",
                umask=launch.umask,
                start_new_session=True,
            )
        self.pid = self._process.pid

    def is_alive(self) -> bool:
        """Does not reap it: until it is reaped, its id and its group's cannot pass to a stranger."""
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None

    def can_run(self, launch: LaunchSettings) -> bool:
        """Whether it is as a new process for this launch would be."""
        has_variables = self._has_variables or environments.read(self.home, launch.variables) is None
        return self.launch == launch and has_variables and self.is_alive()

    def is_suspended(self) -> bool:
        return is_suspended(self.pid)

    def resume(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGCONT)

    def send(self, order: JobMessage) -> None:
        with suppress(OSError):  # it has died, which the next look will show
            self._connection.send_bytes(json.dumps(order).encode())

    def ask_to_stop(self) -> None:
        self.send({})

    def receive(self, timeout: float) -> list[JobMessage]:
        """All that it has said, waiting up to the timeout for the first of it."""
        messages: list[JobMessage] = []
        try:
            while self._connection.poll(0 if messages else timeout):
                messages.append(json.loads(self._connection.recv_bytes()))
        except (EOFError, OSError):
            time.sleep(0.01)
        return messages

    def kill(self) -> int:
        """End it and all that it started, and return its exit status."""
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        status = self._process.wait()
        self._connection.close()
        kill_job_processes(self.home, self._token)
        return status


def kill_job_processes(home: QueueFolder, token: str | None = None) -> None:
    """Kill the processes of this queue's jobs, even those that left their group or outlived their worker.

    With a ``token``, kill only those that one ``JobProcess`` started.
    """
    markers = {QUEUE_VARIABLE: str(home.path)}
    if token:
        markers[PROCESS_VARIABLE] = token
    while strays := [process for process in psutil.process_iter() if _has_markers(process, markers)]:
        for process in strays:
            with suppress(psutil.Error):
                process.kill()  # psutil first checks that the id still names the process that it saw
        time.sleep(0.02)


def _has_markers(process: psutil.Process, markers: dict[str, str]) -> bool:
    try:
        return process.uids().real == os.getuid() and markers.items() <= process.environ().items()
    except (psutil.Error, OSError):
        return False
