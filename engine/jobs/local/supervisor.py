"""Restarts the worker when it is killed, so that work goes on with nobody attached."""

import os
import subprocess
import sys
import time


def main(home: str, seat: str) -> None:
    if os.fork():  # the client waits only for this first process, and is left with no child
        return
    os.chdir("/")
    command = [sys.executable, "-P", "-m", "shamrun.engine.jobs.local.worker", home, seat]
    while subprocess.run(command, pass_fds=[int(seat)], check=False).returncode < 0:
        time.sleep(0.1)


if __name__ == "__main__":
    main(*sys.argv[1:])
