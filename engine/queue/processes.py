"""The worker's hold on its child. This is the only module that kills processes.

No stored process id is ever signalled, since it could have been reused. A signal goes either to the
group of a child that has not been reaped, or to a process whose environment names this queue.
"""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path

import psutil

from shamrun.engine.queue import environments
from shamrun.engine.queue.child import Message
from shamrun.engine.queue.daemon import OWNER, is_suspended
from shamrun.engine.queue.home import Home, open_private
from shamrun.engine.queue.launch import Launch


class Child:
    def __init__(self, home: Home, launch: Launch, log: Path) -> None:
        self.home, self.launch = home, launch
        variables = environments.read(home, launch.variables)
        self._has_variables = variables is not None
        self.gpu_bytes: int | None = None
        """What torch held after the last job. A process that has touched the GPU keeps some until it ends."""
        self._connection, theirs = Pipe()
        arguments = [str(home.path), str(theirs.fileno()), launch.preload]
        with theirs, open_private(log) as output:
            self._process = subprocess.Popen(
                [launch.python, "-P", "-u", "-m", "shamrun.engine.queue.child", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                env=launch.environment(variables) | {OWNER: str(home.path)},
                cwd="/",
                umask=launch.umask,
                start_new_session=True,
            )
        self.pid = self._process.pid

    def is_alive(self) -> bool:
        """Does not reap it: until it is reaped, its id and its group's cannot pass to a stranger."""
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None

    def can_run(self, launch: Launch) -> bool:
        """Whether it is as a new process for this launch would be."""
        has_variables = self._has_variables or environments.read(self.home, launch.variables) is None
        return self.launch == launch and has_variables and self.is_alive()

    def is_suspended(self) -> bool:
        return is_suspended(self.pid)

    def resume(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGCONT)

    def send(self, order: Message) -> None:
        with suppress(OSError):  # it has died, which the next look will show
            self._connection.send_bytes(json.dumps(order).encode())

    def ask_to_give_way(self) -> None:
        self.send({})

    def receive(self, timeout: float) -> list[Message]:
        """All that it has said, waiting up to the timeout for the first of it."""
        messages: list[Message] = []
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
        sweep(self.home)
        return status


def sweep(home: Home) -> None:
    """Kill every process of this queue's jobs, even one that left its group or outlived its worker."""
    while strays := [process for process in psutil.process_iter() if _belongs(process, home)]:
        for process in strays:
            with suppress(psutil.Error):
                process.kill()  # psutil first checks that the id still names the process that it saw
        time.sleep(0.02)


def _belongs(process: psutil.Process, home: Home) -> bool:
    try:
        return process.uids().real == os.getuid() and process.environ().get(OWNER) == str(home.path)
    except (psutil.Error, OSError):
        return False
