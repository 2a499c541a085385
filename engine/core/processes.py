"""Starts a shamrun module in another process, connected to this one by a socket.

Job processes, grader processes and the workbench's helper processes all start this way.
"""

import os
import sys
from collections.abc import Sequence
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from subprocess import Popen
from typing import Any


def start_module(
    module: str, arguments: Sequence[str] = (), python: str = sys.executable, **options: Any
) -> tuple[Popen[bytes], Connection]:
    """Run ``python -m module``, and return the process with a connection to it.

    ``options`` go to ``subprocess.Popen``. The module calls ``connect_to_parent`` for the other end.
    """
    parent_end, child_end = Pipe()
    with child_end:
        # -P keeps the working folder off sys.path, so that a user's file cannot hide a library.
        command = [python, "-P", "-u", "-m", module, *arguments]
        process = Popen(command, stdin=child_end.fileno(), **options)
    return process, parent_end


def connect_to_parent() -> Connection:
    """The connection to the process that called ``start_module``.

    It arrives as standard input, which is then replaced, so that a call of ``input`` cannot read from it.
    """
    connection = Connection(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return connection
