"""Calls engine functions in another process, so that the workbench stays responsive.

Threads would not be enough. pandas holds the GIL for a long time, a thread cannot continue a download after
the user quits, and Ctrl+Z would stop a thread in the middle of a queue transaction.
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
    """A process that runs functions for the workbench. It starts at the first call, and again if it dies.

    Calls of one function run in order. Calls of different functions run at the same time.
    """

    def __init__(
        self, modules_to_preload: Sequence[str] = (), extra_env: dict[str, str] | None = None
    ) -> None:
        self._modules_to_preload = modules_to_preload
        self._extra_env = extra_env or {}
        self._call_ids = itertools.count()
        self._client: _Client | None = None

    @property
    def pid(self) -> int | None:
        """The id of the process, or ``None`` if it is not running."""
        return self._client.pid if self._client and not self._client.has_ended else None

    async def call(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Call a function that only reads. It is skipped if the caller is cancelled before it has begun."""
        client = self._running_client()
        call_id = next(self._call_ids)
        try:
            return await asyncio.wrap_future(client.call(call_id, function, arguments, must_finish=False))
        except asyncio.CancelledError:
            client.cancel(call_id)
            raise

    def submit(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> "asyncio.Future[T]":
        """Call a function that writes. The call is sent at once, and finishes even if the workbench exits."""
        client = self._running_client()
        return asyncio.wrap_future(client.call(next(self._call_ids), function, arguments, must_finish=True))

    def close(self) -> None:
        """Disconnect. The process exits once the calls made with ``submit`` have finished."""
        if self._client:
            self._client.close()

    def _running_client(self) -> "_Client":
        if self._client is None or self._client.has_ended:
            self._client = _Client(self._modules_to_preload, self._extra_env)
        return self._client


class _Client:
    """Starts one process that runs ``helper_main``, sends it calls, and receives its replies in a thread."""

    def __init__(self, modules_to_preload: Sequence[str], extra_env: dict[str, str]) -> None:
        self._process, self._connection = start_module(
            "shamrun.app.tui.state.helper_main",
            modules_to_preload,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | extra_env,
            start_new_session=True,  # so that the terminal's hangup and Ctrl+Z do not reach it
        )
        # Closing the connection would not wake the thread that reads it. Shutting its socket down does.
        self._socket = socket.socket(fileno=os.dup(self._connection.fileno()))
        self._pending_calls: dict[int, Future[Any]] = {}
        self._lock = threading.Lock()
        self.pid = self._process.pid
        self.has_ended = False
        threading.Thread(target=self._receive_replies, daemon=True).start()

    def call(self, call_id: int, function: Callable[..., T], arguments: Any, must_finish: bool) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            self._pending_calls[call_id] = future
        self._send((call_id, function, arguments, must_finish))
        if self.has_ended:
            self._fail_pending_calls()
        return future

    def cancel(self, call_id: int) -> None:
        self._send((call_id, None, (), False))

    def close(self) -> None:
        with suppress(OSError), self._socket:
            self._socket.shutdown(socket.SHUT_RDWR)

    def _send(self, request: object) -> None:
        with suppress(OSError):  # the process has died, which the receiving thread is about to notice
            self._connection.send(request)

    def _receive_replies(self) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    call_id, result, error = self._connection.recv()
                    with self._lock, suppress(InvalidStateError):  # the caller may have cancelled it
                        future = self._pending_calls.pop(call_id)
                        if error:
                            future.set_exception(error)
                        else:
                            future.set_result(result)
        finally:
            self.has_ended = True
            self._fail_pending_calls()
            self.close()
            self._process.wait()

    def _fail_pending_calls(self) -> None:
        with self._lock:
            while self._pending_calls:
                _, future = self._pending_calls.popitem()
                with suppress(InvalidStateError):
                    future.set_exception(
                        UserError("The workbench's helper process was killed. Memory may have run out.")
                    )
