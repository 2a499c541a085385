"""Calls engine functions in other processes.

Threads would not do. pandas holds the interpreter for long stretches, a download cannot be left at a
quit, and Ctrl+Z would stop a thread in the middle of a queue transaction.
"""

import asyncio
import itertools
import os
import socket
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, TypeVar, TypeVarTuple

from shamrun.engine.core import UserError, start_module

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class HelperProcess:
    """One helper process. Calls of one function run in order, and different functions side by side."""

    def __init__(self, preload: Sequence[str] = (), settings: dict[str, str] | None = None) -> None:
        self._preload = preload
        self._settings = settings or {}
        self._numbers = itertools.count()
        self._link: _Link | None = None

    async def ask(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """For reading. The call is dropped if the caller stops waiting before it has begun."""
        link, number = self._live_link(), next(self._numbers)
        try:
            return await asyncio.wrap_future(link.call(number, function, arguments, False))
        except asyncio.CancelledError:
            link.send((number, None, (), False))
            raise

    def do(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> "asyncio.Future[T]":
        """For writing. The call is sent at once, and is finished even if the workbench ends."""
        return asyncio.wrap_future(self._live_link().call(next(self._numbers), function, arguments, True))

    def close(self) -> None:
        if self._link:
            self._link.close()

    def _live_link(self) -> "_Link":
        if self._link is None or self._link.has_ended:
            self._link = _Link(self._preload, self._settings)
        return self._link


class _Link:
    def __init__(self, preload: Sequence[str], settings: dict[str, str]) -> None:
        self._process, self._connection = start_module(
            "shamrun.app.tui.state.helper_main",
            preload,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | settings,
            start_new_session=True,  # so that the terminal's hangup and Ctrl+Z do not reach it
        )
        # Closing the connection would not wake the thread that reads it. Shutting its socket down does.
        self._socket = socket.socket(fileno=os.dup(self._connection.fileno()))
        self._waiting: dict[int, Future[Any]] = {}
        self._lock = threading.Lock()
        self.has_ended = False
        threading.Thread(target=self._listen, daemon=True).start()

    def call(self, number: int, function: Callable[..., T], arguments: Any, finish: bool) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            self._waiting[number] = future
        self.send((number, function, arguments, finish))
        if self.has_ended:
            self._fail_all()
        return future

    def send(self, message: object) -> None:
        with suppress(OSError):  # the listener is about to find that the process has gone
            self._connection.send(message)

    def close(self) -> None:
        with suppress(OSError), self._socket:
            self._socket.shutdown(socket.SHUT_RDWR)

    def _listen(self) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    number, result, error = self._connection.recv()
                    with self._lock, suppress(InvalidStateError):
                        future = self._waiting.pop(number)
                        future.set_exception(error) if error else future.set_result(result)
        finally:
            self.has_ended = True
            self._fail_all()
            self.close()
            self._process.wait()

    def _fail_all(self) -> None:
        with self._lock:
            while self._waiting:
                with suppress(InvalidStateError):
                    self._waiting.popitem()[1].set_exception(
                        UserError("The workbench's helper process was killed, as when memory runs out.")
                    )
