"""Reads a job's log, and follows it as it grows."""

import codecs
import time
from collections.abc import Iterator

from shamrun.engine.queue.client import POLL_SECONDS, Queue
from shamrun.engine.queue.home import open_private


def read_log(queue: Queue, job: int, follow: bool) -> Iterator[str]:
    """Yield the log in pieces. Following ends when the job does, or when it cannot run."""
    queue.state(job)  # refuses an unknown id
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    with open_private(queue.home.job_log(job)) as file:
        file.seek(0)
        while True:
            listing = queue.listing(None)
            while piece := file.read(1 << 16):
                yield decoder.decode(piece)
            if not follow or listing.is_over([other for other in listing.jobs if other.id == job]):
                return
            time.sleep(POLL_SECONDS)
