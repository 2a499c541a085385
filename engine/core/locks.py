"""File locks that tell the user when they have to wait."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from shamrun.engine.core.errors import UserError
from shamrun.engine.core.progress import Progress

COMMAND_TIMEOUT_SECONDS = 20
"""How long a command waits for a lock before it fails."""
_HELD_BY_ANOTHER = (
    "which another process holds. That may be a suspended shamrun command, or a job on another machine."
)


@contextmanager
def file_lock(path: Path, progress: Progress | None = None) -> Iterator[None]:
    """Hold a file lock while this context lasts.

    A job passes its ``progress``, and waits until the lock is free or the job is preempted. A command passes
    none, and fails after ``COMMAND_TIMEOUT_SECONDS``.
    """
    lock = FileLock(path)
    if not _acquire(lock, 1 if progress else COMMAND_TIMEOUT_SECONDS):
        if progress is None:
            raise UserError(
                f"This needs the lock {path}, {_HELD_BY_ANOTHER} Let it finish or end it, and try again."
            )
        progress.set_note(f"waiting for the lock {path}, {_HELD_BY_ANOTHER}")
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
