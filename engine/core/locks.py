"""File locks that say what they are waiting for."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from shamrun.engine.core.errors import UserError
from shamrun.engine.core.progress import Progress

COMMAND_WAITS_SECONDS = 20
_HOLDER = "which another process holds. That may be a suspended shamrun command, or a job on another machine."


@contextmanager
def locked(path: Path, progress: Progress | None = None) -> Iterator[None]:
    """Hold a lock. A job waits until it is free or the job is asked to stop. A command soon gives up."""
    lock = FileLock(path)
    if not _acquire(lock, 1 if progress else COMMAND_WAITS_SECONDS):
        if progress is None:
            raise UserError(f"This needs the lock {path}, {_HOLDER} Let it finish or end it, and try again.")
        progress.set_note(f"waiting for the lock {path}, {_HOLDER}")
        while not _acquire(lock, 0.2):
            progress.stop_if_preempted()
        progress.set_note(None)
    try:
        yield
    finally:
        lock.release()


def _acquire(lock: FileLock, seconds: float) -> bool:
    try:
        lock.acquire(timeout=seconds)
    except Timeout:
        return False
    return True
