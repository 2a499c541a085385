"""Holds a runner, and replaces it when it hangs or dies. It bounds time, and is no sandbox."""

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

LOADING_SECONDS = 900


class Fault(NamedTuple):
    kind: Literal["None", "NaN", "exception", "timeout"]
    detail: str


class GraderProcess:
    def __init__(self, name: str, folder: Path, setup: dict[str, Any], hides_gpu: bool = False) -> None:
        self._name, self._folder, self._setup = name, folder, setup
        # With a fixed hash seed, a set has the same order in every process.
        self._variables = {"PYTHONHASHSEED": "0"} | ({"CUDA_VISIBLE_DEVICES": ""} if hides_gpu else {})
        self._held: tuple[subprocess.Popen[bytes], Connection, threading.Thread] | None = None

    def load(self) -> None:
        """Start the process and import its module, unless that has been done."""
        if self._held is None:
            self._start()
            if isinstance(fault := self._exchange(self._setup, LOADING_SECONDS), Fault):
                self.close()
                raise UserError(f"{self._name} does not load: {fault.detail}")

    def call(self, order: dict[str, Any], seconds: float) -> Any | Fault:
        self.load()
        return self._exchange(order, seconds)

    def close(self) -> None:
        if self._held:
            (process, connection, relay), self._held = self._held, None
            family: list[psutil.Process] = []
            with suppress(psutil.Error):
                family.append(
                    psutil.Process(process.pid)
                )  # it has not been reaped, so the id is still its own
                family += family[0].children(recursive=True)
            for member in family:
                with suppress(psutil.Error):
                    member.kill()
            process.wait()
            connection.close()
            relay.join(1)

    def _start(self) -> None:
        process, ours = start_module(
            "shamrun.engine.grading.grader_main",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=self._folder,
            env=os.environ | self._variables,
        )
        relay = threading.Thread(target=_relay, args=[process.stdout], daemon=True)
        relay.start()
        self._held = process, ours, relay

    def _exchange(self, order: dict[str, Any], seconds: float) -> Any | Fault:
        assert self._held
        connection = self._held[1]
        try:
            connection.send_bytes(json.dumps(order).encode())
            if not connection.poll(seconds):
                self.close()
                return Fault("timeout", f"no answer within {seconds:g} s")
            reply = json.loads(connection.recv_bytes())
        except (EOFError, OSError):
            self.close()
            return Fault("exception", "its process died")
        if "error" not in reply:
            return reply["result"]
        return Fault(
            "timeout" if reply["error"].startswith("Timeout") else "exception", redact_secrets(reply["error"])
        )


def _relay(output: IO[bytes]) -> None:
    """What the functions print goes to the job's log."""
    with output, suppress(OSError, ValueError):
        for line in output:
            sys.stderr.write(redact_secrets(line.decode(errors="replace")))
