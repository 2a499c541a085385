"""The process that runs jobs, one after another, so that its imports are paid for once.

It reads its orders from a socket pair, and dies with its whole process group when that closes.
"""

import errno
import gc
import json
import logging
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name
from queue import SimpleQueue
from typing import Any

import psutil

from shamrun.engine.errors import UserError
from shamrun.engine.progress import GaveWay, NeedsMemoryError, Progress
from shamrun.engine.queue.home import Home, open_private
from shamrun.engine.secrets import redacted

Message = dict[str, Any]


class _Channel(Progress):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._give_way = threading.Event()
        self.is_spent = False
        self.orders: SimpleQueue[Message] = SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def report(self, done: int, total: int) -> None:
        self.send({"done": done, "total": total, "time": time.monotonic()})

    def set_note(self, note: str | None) -> None:
        self.send({"note": note})

    def spend_process(self) -> None:
        self.is_spent = True

    def must_give_way(self) -> bool:
        return self._give_way.is_set()

    def send(self, message: Message) -> None:
        with suppress(OSError):  # the worker is gone, and the listener is about to end this process
            self._connection.send_bytes(json.dumps(message).encode())

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                if order := json.loads(self._connection.recv_bytes()):
                    self._give_way.clear()
                    self.orders.put(order)
                else:
                    self._give_way.set()
        os.killpg(0, signal.SIGKILL)


def main(home: str, descriptor: str, preload: str) -> None:
    os.set_inheritable(int(descriptor), False)
    channel = _Channel(Connection(int(descriptor)))
    logger = logging.getLogger("shamrun")
    logger.addHandler(handler := logging.StreamHandler())
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # What is imported lives as long as the process, so looking for garbage among it only costs time.
    gc.disable()
    with suppress(Exception):  # the first job will meet the same error, and report it as its cause
        resolve_name(preload)
    gc.freeze()
    gc.enable()
    while True:
        channel.send(_serve(Home(Path(home)), channel.orders.get(), channel))


def _serve(home: Home, order: Message, channel: _Channel) -> Message:
    with open_private(home.job_log(order["id"])) as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    environment = dict(os.environ)
    # The worker starts one job at a time. The lock also holds against a job that outlived its worker.
    if home.is_locked("device"):
        channel.set_note("waiting for the lock on the device, which a process of an earlier job holds")
    with home.lock("device"):
        channel.set_note(None)
        ending = _attempt(order, channel)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir("/")
    return ending | {
        "gpu_bytes": _release_memory(),
        "spent": channel.is_spent or bool(psutil.Process().children()),
    }


def _attempt(order: Message, channel: _Channel) -> Message:
    try:
        channel.give_way_if_asked()
        resolve_name(order["function"])(channel, **order["arguments"])
    except GaveWay:
        return {"how": "gave way"}
    except NeedsMemoryError as error:
        return {"how": "failed", "cause": str(error), "needs_memory": error.needed}
    except (Exception, SystemExit) as error:
        if not isinstance(error, UserError):
            with suppress(OSError):
                sys.stderr.write(redacted(traceback.format_exc()))
        # By name, so that this module need not import torch.
        full = type(error).__name__ == "OutOfMemoryError" or "CUDA error: out of memory" in str(error)
        return {"how": "failed", "cause": redacted(_cause(error, full)), "gpu_full": full}
    return {"how": "done"}


def _cause(error: BaseException, gpu_full: bool) -> str:
    if gpu_full or isinstance(error, MemoryError) or "can't allocate memory" in str(error):
        fix = "Free some memory and retry, lower max_tokens, or use a smaller model."
        return f"The {'GPU' if gpu_full else 'machine'} ran out of memory. {fix}"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        where = f" at {error.filename}" if error.filename else ""
        return f"The disk is full{where}. Free some space, then retry."
    if isinstance(error, UserError):
        return str(error)[:4000]
    return f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"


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
