"""Jobs that someone is waiting for."""

from collections.abc import Generator, Sequence
from contextlib import suppress

from shamrun.engine.core import UserError
from shamrun.engine.jobs.executor import Executor
from shamrun.engine.jobs.spec import JobSpec
from shamrun.engine.jobs.status import JobListing, JobStatus


def await_jobs(
    queue: Executor, specs: Sequence[JobSpec]
) -> Generator[tuple[JobListing, JobStatus], None, None]:
    """Yield the job that is next until all are done. If the caller stops waiting, they are cancelled."""
    ids, jobs = queue.submit(specs), list[JobStatus]()
    try:
        for listing in queue.watch(min(ids)):
            jobs = [job for job in listing.jobs if job.id in ids]
            if failed := next((job for job in jobs if job.state == "failed"), None):
                raise UserError(
                    failed.note or f"Job {failed.id} failed. See `shamrun queue log {failed.id}`."
                )
            if listing.is_over(jobs):
                break
            yield listing, next(job for job in jobs if job.is_active)
        if trouble := listing.trouble(jobs):
            raise UserError(trouble)
    finally:
        with suppress(UserError):  # all of them have ended
            queue.cancel(ids)
