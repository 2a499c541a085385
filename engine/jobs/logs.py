"""Reads a job's log, and follows it as it grows."""

import codecs
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass

from shamrun.engine.core import open_private
from shamrun.engine.jobs.executor import POLL_SECONDS, Executor, get_executor

_CHUNK_BYTES = 16 * 1024


@dataclass(frozen=True)
class LogChunk:
    """The lines of a log between the byte offsets ``start`` and ``end``."""

    lines: list[str]
    start: int
    end: int
    size: int
    """The size of the whole log, in bytes."""


def read_log_chunk(job: int, start: int | None = None, end: int | None = None) -> LogChunk:
    """Read one chunk of complete lines from a job's log. The cost does not depend on the log's size.

    The chunk begins at the byte offset ``start``, or else finishes at ``end``, or else is the log's last.
    """
    try:
        file = get_executor().log_path(job).open("rb")
    except FileNotFoundError:
        return LogChunk(lines=[], start=0, end=0, size=0)
    with file:
        size = file.seek(0, os.SEEK_END)
        if start is None:
            chunk_end = size if end is None else min(size, end)
            chunk_start = max(0, chunk_end - _CHUNK_BYTES)
        else:
            chunk_end = min(size, start + _CHUNK_BYTES)
            chunk_start = min(start, chunk_end)
        file.seek(chunk_start)
        lines = file.read(chunk_end - chunk_start).splitlines(keepends=True)
    # Drop the line that the chunk's boundary may have cut.
    if len(lines) > 1 and start is None and chunk_start > 0:
        chunk_start += len(lines.pop(0))
    if len(lines) > 1 and start is not None and chunk_end < size:
        chunk_end -= len(lines.pop())
    decoded_lines = [line.rstrip(b"\r\n").decode(errors="replace") for line in lines]
    return LogChunk(lines=decoded_lines, start=chunk_start, end=chunk_end, size=size)


def read_job_log(executor: Executor, job: int, follow: bool) -> Iterator[str]:
    """Yield a job's log in pieces. With ``follow``, continue until the job ends or cannot run."""
    executor.state(job)  # refuses an unknown id
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    with open_private(executor.log_path(job)) as file:
        file.seek(0)
        while True:
            listing = executor.listing(None)
            position = file.tell()
            size = file.seek(0, os.SEEK_END)
            file.seek(min(position, size))  # a long log is shortened from time to time
            while piece := file.read(1 << 16):
                yield decoder.decode(piece)
            if not follow or listing.is_wait_over([status for status in listing.jobs if status.id == job]):
                return
            time.sleep(POLL_SECONDS)
