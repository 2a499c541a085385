"""The process that runs jobs, one after another, so that its imports are paid for once.

It reads its orders from a socket pair, and dies with its whole process group when that closes.
"""

import gc
import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name
from queue import SimpleQueue
from typing import Any

import psutil

from shamrun.engine.core import Progress, connect_to_parent, open_private
from shamrun.engine.jobs.local.folder import QueueFolder
from shamrun.engine.jobs.running import log_to_stderr, run_job

JobMessage = dict[str, Any]


class _Channel(Progress):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._preempted = threading.Event()
        self.is_spent = False
        self.orders: SimpleQueue[JobMessage] = SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def report(self, done: int, total: int) -> None:
        self.send({"done": done, "total": total, "time": time.monotonic()})

    def set_note(self, note: str | None) -> None:
        self.send({"note": note})

    def require_new_process(self) -> None:
        self.is_spent = True

    def is_preempted(self) -> bool:
        return self._preempted.is_set()

    def send(self, message: JobMessage) -> None:
        with suppress(OSError):  # the worker is gone, and the listener is about to end this process
            self._connection.send_bytes(json.dumps(message).encode())

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                if order := json.loads(self._connection.recv_bytes()):
                    self._preempted.clear()
                    self.orders.put(order)
                else:
                    self._preempted.set()
        os.killpg(0, signal.SIGKILL)


def main(home: str, preload: str) -> None:
    channel = _Channel(connect_to_parent())
    log_to_stderr()
    # What is imported lives as long as the process, so looking for garbage among it only costs time.
    gc.disable()
    with suppress(Exception):  # the first job will meet the same error, and report it as its cause
        resolve_name(preload)
    gc.freeze()
    gc.enable()
    while True:
        channel.send(_serve(QueueFolder(Path(home)), channel.orders.get(), channel))


def _serve(home: QueueFolder, order: JobMessage, channel: _Channel) -> JobMessage:
    with open_private(home.job_log(order["id"])) as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    environment = dict(os.environ)
    # The worker starts one job at a time on a device. The lock also keeps out a job that outlived its worker.
    lock = f"device-{order['gpu']}" if order["gpu"] else "device"
    if home.is_locked(lock):
        channel.set_note("waiting for the lock on the device, which a process of an earlier job holds")
    with home.lock(lock):
        channel.set_note(None)
        result = run_job(order["function"], order["arguments"], channel)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir("/")
    return result._asdict() | {
        "gpu_bytes": _release_memory(),
        "spent": channel.is_spent or bool(psutil.Process().children()),
    }


def _release_memory() -> int | None:
    """Give back what can be. Return the GPU memory that torch still holds, if it has touched the GPU."""
    gc.collect()
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return None
    with suppress(RuntimeError):  # after a CUDA error, which ends this process anyway
        torch.cuda.empty_cache()
    return int(torch.cuda.memory_reserved())


if __name__ == "__main__":
    main(*sys.argv[1:])
