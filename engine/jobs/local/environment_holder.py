"""The holder: a small process that keeps a submitter's environment variables in memory, as its own.

It holds a lock on an empty file whose name gives its process id, and ends when that file is removed.
"""

import fcntl
import os
import sys
import time
from pathlib import Path


def main(queue_path: str, set_name: str) -> None:
    """Detach, and stay alive until the lock file of this set of variables is removed."""
    if os.fork():  # the client waits only for this first process, and for the end of the output
        return
    path = Path(queue_path, "environments", f"{set_name}.{os.getpid()}")
    os.umask(0o077)
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        os.close(1)  # ending the output tells the client that the lock is held
        while path.exists():
            time.sleep(0.5)


if __name__ == "__main__":
    main(*sys.argv[1:])
