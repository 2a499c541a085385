"""A small process that keeps a submitter's environment variables in memory, by having them as its own.

It holds a lock on an empty file whose name gives its process id, and ends when that file is removed.
"""

import fcntl
import os
import sys
import time
from pathlib import Path


def main(home: str, name: str) -> None:
    if os.fork():  # the client waits only for this first process, and for the end of the output
        return
    path = Path(home, "environments", f"{name}.{os.getpid()}")
    os.umask(0o077)
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        os.close(1)
        while path.exists():
            time.sleep(0.5)


if __name__ == "__main__":
    main(*sys.argv[1:])
