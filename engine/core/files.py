"""Reading users' text, and writing so that a crash leaves the old state or the new one."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

import platformdirs


def utc_now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def resolve_path(study: Path, name: str | Path) -> Path:
    """Where a path in a protocol leads."""
    return study / Path(name).expanduser()


def state_folder() -> Path:
    """Where this user's queue, unsaved edits and preferences are kept."""
    return (
        Path(os.environ.get("SHAMRUN_HOME") or platformdirs.user_state_dir("shamrun")).expanduser().resolve()
    )


@contextmanager
def atomic_path(destination: Path) -> Iterator[Path]:
    """Yield a path to fill with a file or a folder. It reaches the disk whole, then takes its name."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    draft = destination.with_name(f".{destination.name}.{os.getpid()}.partial")
    _remove(draft)
    try:
        yield draft
        for path in [*draft.rglob("*"), draft]:
            _flush(path)
        draft.replace(destination)
        _flush(destination.parent)
    finally:
        _remove(draft)


def write_text(destination: Path, text: str, mode: int = 0o666) -> None:
    """Write a file in one step. It gets the permissions in ``mode`` that the umask allows."""
    with atomic_path(destination) as draft:
        draft.touch(mode)
        draft.write_text(text, encoding="utf-8", newline="")


def write_once(destination: Path, text: str, mode: int = 0o666) -> None:
    """Write a file, unless it exists."""
    if not destination.exists():
        write_text(destination, text, mode)


def mode_for_copy(source: Path, copy: Path) -> int:
    """The permissions with which a copy can be read by no one who cannot read its source."""
    if not source.exists():
        return 0o600
    source, copy = source.resolve(), copy.resolve()
    guards = [folder.stat() for folder in source.parents if not copy.is_relative_to(folder)]
    status, place = source.stat(), next(folder for folder in copy.parents if folder.exists()).stat()
    group = place.st_gid if place.st_mode & stat.S_ISGID else os.getegid()

    def lets_in(of: os.stat_result, others: int, members: int) -> bool:
        return bool(of.st_mode & others or (of.st_gid == group and of.st_mode & members))

    for mode, read, enter in ((0o666, 0, 0), (0o660, stat.S_IRGRP, stat.S_IXGRP)):
        if lets_in(status, stat.S_IROTH, read) and all(lets_in(each, stat.S_IXOTH, enter) for each in guards):
            return mode
    return 0o600


def write_new_file(destination: Path, text: str) -> Path:
    """Write under this name or, where it is taken, under the same with a number."""
    path, number = destination, 1
    while True:
        with suppress(FileExistsError), path.open("x", encoding="utf-8") as file:
            file.write(text)
            return path
        number += 1
        path = destination.with_stem(f"{destination.stem}-{number}")


def remove_partial_files(folder: Path) -> None:
    """Remove what a killed writer left behind. The caller must be the folder's only writer."""
    for draft in folder.glob(".*.partial"):
        _remove(draft)


def numbered_folders(folder: Path) -> list[Path]:
    """The subfolders named 0, 1, 2 and so on, in order."""
    found = [path for path in folder.glob("[0-9]*") if path.name.isdecimal()]
    return sorted(found, key=lambda path: int(path.name))


def next_numbered_folder(folder: Path) -> Path:
    taken = numbered_folders(folder)
    return folder / str(int(taken[-1].name) + 1 if taken else 1)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def open_private(path: Path) -> BinaryIO:
    """Open a file to append to, creating it for this user's eyes only."""
    return open(path, "ab+", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))
