"""Hashes of values and files, and a cheap test for whether a file has changed."""

import hashlib
import json
import os
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

Digest = Annotated[str, "SHA-256, in hexadecimal"]


def digest(value: Any) -> Digest:
    """The hash of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_stamp(path: Path | os.DirEntry[str]) -> tuple[int, ...]:
    """A cheap cache key that changes whenever the file does: its inode, size and modification times."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_hash(path: Path) -> Digest:
    """The hash of a file's contents, cached until the file changes."""
    return _file_hash(path, file_stamp(path))


@lru_cache(maxsize=100_000)
def _file_hash(path: Path, _cache_key: tuple[int, ...]) -> Digest:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
