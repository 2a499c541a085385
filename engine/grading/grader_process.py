"""Starts the process that runs graders and reward functions, and replaces it when it hangs or dies.

The process limits how long a call can take. It is not a sandbox. Its main loop is in ``grader_main``.
"""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import psutil

from shamrun.engine.core import UserError, redact_secrets, start_module

_IMPORT_TIMEOUT_SECONDS = 900


class Fault(NamedTuple):
    """The reason why a grader or a reward function gave no score."""

    kind: Literal["None", "NaN", "exception", "timeout"]
    detail: str


class _RunningProcess(NamedTuple):
    process: subprocess.Popen[bytes]
    connection: Connection
    output_thread: threading.Thread


class GraderProcess:
    """A separate process for one module's functions. It starts when it is first needed.

    ``name`` appears in error messages, and ``folder`` is the working directory.
    ``import_request`` is the first request of each new process, and says which module to import.
    """

    def __init__(
        self, name: str, folder: Path, import_request: dict[str, Any], hide_gpu: bool = False
    ) -> None:
        self._name = name
        self._folder = folder
        self._import_request = import_request
        # With a fixed hash seed, a set has the same order in every process.
        self._environment = {"PYTHONHASHSEED": "0"}
        if hide_gpu:
            self._environment["CUDA_VISIBLE_DEVICES"] = ""
        self._running: _RunningProcess | None = None

    def load(self) -> None:
        """Start the process and import its module, unless that has been done."""
        if self._running is None:
            self._start()
            result = self._send(self._import_request, _IMPORT_TIMEOUT_SECONDS)
            if isinstance(result, Fault):
                self.close()
                raise UserError(f"{self._name} does not load: {result.detail}")

    def call(self, request: dict[str, Any], timeout: float) -> Any | Fault:
        """Send a request, and wait at most ``timeout`` seconds for its result."""
        self.load()
        return self._send(request, timeout)

    def close(self) -> None:
        """Kill the process and every process that it started. A later call starts a new one."""
        if self._running is None:
            return
        running = self._running
        self._running = None
        _kill_process_tree(running.process.pid)  # it has not been reaped, so the id is still its own
        running.process.wait()
        running.connection.close()
        running.output_thread.join(1)

    def _start(self) -> None:
        process, connection = start_module(
            "shamrun.engine.grading.grader_main",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=self._folder,
            env=os.environ | self._environment,
        )
        output_thread = threading.Thread(target=_forward_output, args=[process.stdout], daemon=True)
        output_thread.start()
        self._running = _RunningProcess(process, connection, output_thread)

    def _send(self, request: dict[str, Any], timeout: float) -> Any | Fault:
        assert self._running
        connection = self._running.connection
        try:
            connection.send_bytes(json.dumps(request).encode())
            if not connection.poll(timeout):
                self.close()
                return Fault("timeout", f"no answer within {timeout:g} s")
            reply = json.loads(connection.recv_bytes())
        except (EOFError, OSError):
            self.close()
            return Fault("exception", "its process died")
        if "error" not in reply:
            return reply["result"]
        is_timeout = reply["error"].startswith("Timeout")
        return Fault("timeout" if is_timeout else "exception", redact_secrets(reply["error"]))


def _kill_process_tree(pid: int) -> None:
    processes: list[psutil.Process] = []
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        processes.append(root)
        processes += root.children(recursive=True)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def _forward_output(output: IO[bytes]) -> None:
    """Copy what the functions print to the job's log, without any secrets."""
    with output, suppress(OSError, ValueError):
        for line in output:
            sys.stderr.write(redact_secrets(line.decode(errors="replace")))
