"""The process at the other end of a ``Backstage``. Its standard input is the socket."""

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


def main(*preload: str) -> None:
    connection, sending = connect_to_parent(), threading.Lock()
    for name in preload:  # here, since two threads that import pandas at once can each get half of it
        import_module(name)
    lanes: dict[Callable[..., Any], ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(1))
    reads: dict[int, Future[Any]] = {}
    writes: dict[int, Future[Any]] = {}

    def answer(number: int, call: Future[Any]) -> None:
        error = None if call.cancelled() else call.exception()
        result = None if call.cancelled() or error else call.result()
        with sending, suppress(OSError):
            connection.send((number, result, error and _for_the_user(error)))
        reads.pop(number, None)
        writes.pop(number, None)

    with suppress(EOFError, OSError):
        while True:
            number, function, arguments, finish = connection.recv()
            if function:
                (writes if finish else reads)[number] = call = lanes[function].submit(function, *arguments)
                call.add_done_callback(partial(answer, number))
            elif unwanted := reads.get(number):
                unwanted.cancel()
    wait(list(writes.values()))
    os._exit(0)  # without waiting for reads


def _for_the_user(error: BaseException) -> UserError:
    if isinstance(error, UserError):
        return error
    if isinstance(error, OSError):
        return UserError(describe_error(error))
    place = traceback.extract_tb(error.__traceback__)[-1]
    return UserError(f"Unexpected {type(error).__name__} at {place.filename}:{place.lineno}: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
