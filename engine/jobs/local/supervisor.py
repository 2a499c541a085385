"""The supervisor: a process that restarts the worker when it is killed, even if no client is running."""

import os
import subprocess
import sys
import time


def main(queue_path: str, lock_descriptor: str) -> None:
    """Detach, then run the worker again and again until it exits without being killed by a signal.

    ``lock_descriptor`` is the inherited file descriptor of the lock that allows only one worker.
    """
    if os.fork():  # the client waits only for this first process, and is left with no child process
        return
    os.chdir("/")
    command = [sys.executable, "-P", "-m", "shamrun.engine.jobs.local.worker", queue_path, lock_descriptor]
    while subprocess.run(command, pass_fds=[int(lock_descriptor)], check=False).returncode < 0:
        time.sleep(0.1)


if __name__ == "__main__":
    main(*sys.argv[1:])
