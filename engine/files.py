"""Reading users' text, and writing so that a crash leaves the old state or the new one."""

import csv
import hashlib
import io
import json
import os
import re
import shutil
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import platformdirs

from shamrun.engine.errors import UserError

Digest = Annotated[str, "SHA-256, in hexadecimal"]
DEEPEST_JSON = 100
_HEADER_WITHIN = 50
_NOT_BLANK = re.compile(r"\S")


def digest(value: Any) -> Digest:
    """The hash of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def stamp(path: Path | os.DirEntry[str]) -> tuple[int, ...]:
    """Changes whenever the file does, so what was read from it can be kept under this."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_hash(path: Path) -> Digest:
    return _file_hash(path, stamp(path))


@lru_cache(maxsize=100_000)
def _file_hash(path: Path, _: tuple[int, ...]) -> Digest:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def located(study: Path, name: str | Path) -> Path:
    """Where a path in a protocol leads."""
    return study / Path(name).expanduser()


def state_folder() -> Path:
    """Where this user's queue, unsaved edits and preferences are kept."""
    return (
        Path(os.environ.get("SHAMRUN_HOME") or platformdirs.user_state_dir("shamrun")).expanduser().resolve()
    )


def decode(data: bytes, source: object) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{source}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def find_header(text: str, wanted: Collection[str]) -> tuple[int, str, list[str]]:
    """A table's header may lie under a title. It is the line that names most of the wanted columns.

    Return how many lines come before it, its delimiter, and its cells.
    """
    lines = [line[:10_000] for line in islice(io.StringIO(text[: 1024**2], newline=None), _HEADER_WITHIN)]
    readings = [
        (
            number,
            delimiter,
            [
                cell.strip()
                for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            ],
        )
        for number, line in enumerate(lines or [""])
        for delimiter in ",;\t|"
    ]
    names = {name.casefold() for name in wanted}
    return max(readings, key=lambda found: (len(names & {*map(str.casefold, found[2])}), len(found[2]) > 1))


def json_documents(text: str, source: object, unique_keys: bool = False) -> Iterator[tuple[int, Any]]:
    """Those of JSON Lines, or the one of a JSON file, each with the line on which it starts."""
    line, last, end = 1, 0, 0

    def checked(entries: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(entries)) < len(entries):
            raise UserError(f"{source}, line {line}: a key is given twice. Keep one.")
        return found

    decoder = json.JSONDecoder(object_pairs_hook=checked if unique_keys else None)
    while start := _NOT_BLANK.search(text, end):
        line, last = line + text.count("\n", last, start.start()), start.start()
        try:
            document, end = decoder.raw_decode(text, last)
        except UserError:
            raise
        except (ValueError, RecursionError) as error:
            where, why = (
                getattr(error, "lineno", line),
                getattr(error, "msg", "too deep, or a number too long"),
            )
            raise UserError(
                f"{source}, line {where}: this is not JSON ({why}). Mend it, or save the file again."
            ) from None
        if _is_too_deep(document):
            raise UserError(
                f"{source}, line {line}: this nests more than {DEEPEST_JSON} levels deep, the limit."
            )
        yield line, document


def _is_too_deep(document: Any) -> bool:
    level = [document]
    for _ in range(DEEPEST_JSON + 1):
        holders = [value for value in level if isinstance(value, dict | list)]
        if not holders:
            return False
        level = [
            value for holder in holders for value in (holder.values() if isinstance(holder, dict) else holder)
        ]
    return True


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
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
    with staged(destination) as draft:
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


def write_new(destination: Path, text: str) -> Path:
    """Write under this name or, where it is taken, under the same with a number."""
    path, number = destination, 1
    while True:
        with suppress(FileExistsError), path.open("x", encoding="utf-8") as file:
            file.write(text)
            return path
        number += 1
        path = destination.with_stem(f"{destination.stem}-{number}")


def sweep_drafts(folder: Path) -> None:
    """Remove what a killed writer left behind. The caller must be the folder's only writer."""
    for draft in folder.glob(".*.partial"):
        _remove(draft)


def numbered(folder: Path) -> list[Path]:
    """The subfolders named 0, 1, 2 and so on, in order."""
    found = [path for path in folder.glob("[0-9]*") if path.name.isdecimal()]
    return sorted(found, key=lambda path: int(path.name))


def next_numbered(folder: Path) -> Path:
    taken = numbered(folder)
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
