"""The queue's private folder, and the locks in it. Every lock is a flock, which dies with its holders."""

import fcntl
import os
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from shamrun.engine.core import UserError, open_private, state_folder


@dataclass(frozen=True)
class QueueFolder:
    path: Path

    @classmethod
    def find(cls) -> "QueueFolder":
        """This user's queue on this machine. Machines that share a home folder each have their own."""
        home = cls(state_folder() / f"queue-{socket.gethostname()}")
        home.make()
        return home

    def make(self) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.mkdir(mode=0o700, exist_ok=True)
        status = self.path.lstat()
        if status.st_uid != os.getuid():  # whoever can write the queue can run code as this user
            raise UserError(f"{self.path} belongs to another user. Set SHAMRUN_HOME to a folder of your own.")
        if status.st_mode & 0o077:
            self.path.chmod(0o700)
        (self.path / "logs").mkdir(mode=0o700, exist_ok=True)

    @property
    def worker_log(self) -> Path:
        return self.path / "logs" / "worker.log"

    def job_log(self, job: int) -> Path:
        return self.path / "logs" / f"{job}.log"

    def lock(self, name: str, *, shared: bool = False) -> BinaryIO:
        """Wait for a lock, which is held until the file is closed."""
        file = open_private(self.path / f"{name}.lock")
        fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        return file

    def try_lock(self, name: str, *, shared: bool = False) -> BinaryIO | None:
        file = open_private(self.path / f"{name}.lock")
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        return file

    def is_locked(self, name: str) -> bool:
        if free := self.try_lock(name):
            free.close()
        return free is None
