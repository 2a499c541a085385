"""The program that a ``HelperProcess`` runs. It makes the calls that the workbench sends it.

Its standard input is a socket to the workbench. A request is ``(call id, function, arguments, must finish)``,
and one with no function cancels the call with that id. A reply is ``(call id, result, error)``.
"""

import os
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

from shamrun.engine.core import UserError, connect_to_parent, describe_error


def main(*modules_to_preload: str) -> None:
    """Serve calls until the workbench closes the connection."""
    connection = connect_to_parent()
    send_lock = threading.Lock()
    # Import before any thread starts: two threads that import pandas at once can each get half of it.
    for name in modules_to_preload:
        import_module(name)
    # One thread per function, so that calls of the same function run in order.
    threads: dict[Callable[..., Any], ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(1))
    cancellable_calls: dict[int, Future[Any]] = {}
    calls_to_finish: dict[int, Future[Any]] = {}

    def reply(call_id: int, call: Future[Any]) -> None:
        error = None if call.cancelled() else call.exception()
        result = None if call.cancelled() or error else call.result()
        with send_lock, suppress(OSError):
            connection.send((call_id, result, _as_user_error(error) if error else None))
        cancellable_calls.pop(call_id, None)
        calls_to_finish.pop(call_id, None)

    with suppress(EOFError, OSError):
        while True:
            call_id, function, arguments, must_finish = connection.recv()
            if function:
                call = threads[function].submit(function, *arguments)
                if must_finish:
                    calls_to_finish[call_id] = call
                else:
                    cancellable_calls[call_id] = call
                call.add_done_callback(partial(reply, call_id))
            elif call_to_cancel := cancellable_calls.get(call_id):
                call_to_cancel.cancel()
    wait(list(calls_to_finish.values()))
    os._exit(0)  # a normal exit would wait for the cancellable calls too


def _as_user_error(error: BaseException) -> UserError:
    """Turn any exception into one that the workbench can show."""
    if isinstance(error, UserError):
        return error
    if isinstance(error, OSError):
        return UserError(describe_error(error))
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return UserError(f"Unexpected {type(error).__name__} at {frame.filename}:{frame.lineno}: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
