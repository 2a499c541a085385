"""Keeps a job's log from filling the disk."""

from contextlib import suppress
from pathlib import Path

MOST_BYTES = 16 * 1024**2
_FIRST_BYTES, _LAST_BYTES = 1024**2, 4 * 1024**2
_GAP = f"\n--- The log passed {MOST_BYTES >> 20} MB, so its middle was removed.\n".encode()


def shorten_log(path: Path) -> None:
    """Remove the middle of a log that is too long. It is done in place, since the job keeps it open."""
    with suppress(OSError):
        if path.stat().st_size > MOST_BYTES:
            with path.open("r+b") as file:
                file.seek(-_LAST_BYTES, 2)
                last = file.read(_LAST_BYTES)
                file.seek(_FIRST_BYTES)
                file.write(_GAP + last)
                file.truncate()
