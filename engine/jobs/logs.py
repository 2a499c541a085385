"""Reads a job's log, and follows it as it grows."""

import codecs
import time
from collections.abc import Iterator
from dataclasses import dataclass

from shamrun.engine.core import open_private
from shamrun.engine.jobs.executor import POLL_SECONDS, Executor, get_executor

_STRETCH_BYTES = 16 * 1024


@dataclass(frozen=True)
class LogChunk:
    """The bytes of a log from ``start`` to ``end``, as lines."""

    lines: list[str]
    start: int
    end: int
    size: int


def read_log_chunk(job: int, start: int | None = None, end: int | None = None) -> LogChunk:
    """Whole lines from ``start`` on or up to ``end``, by default the last. The log's size costs nothing."""
    try:
        file = get_executor().log_path(job).open("rb")
    except FileNotFoundError:
        return LogChunk([], 0, 0, 0)
    with file:
        size = file.seek(0, 2)
        last = min(size, (size if end is None else end) if start is None else start + _STRETCH_BYTES)
        first = file.seek(max(0, last - _STRETCH_BYTES) if start is None else min(start, last))
        lines = file.read(last - first).splitlines(keepends=True)
    if len(lines) > 1 and start is None and first > 0:
        first += len(lines.pop(0))
    if len(lines) > 1 and start is not None and last < size:
        last -= len(lines.pop())
    return LogChunk([line.rstrip(b"\r\n").decode(errors="replace") for line in lines], first, last, size)


def read_log(queue: Executor, job: int, follow: bool) -> Iterator[str]:
    """Yield the log in pieces. Following ends when the job does, or when it cannot run."""
    queue.state(job)  # refuses an unknown id
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    with open_private(queue.log_path(job)) as file:
        file.seek(0)
        while True:
            listing = queue.listing(None)
            position = file.tell()
            file.seek(min(position, file.seek(0, 2)))  # a long log is shortened from time to time
            while piece := file.read(1 << 16):
                yield decoder.decode(piece)
            if not follow or listing.is_over([other for other in listing.jobs if other.id == job]):
                return
            time.sleep(POLL_SECONDS)
