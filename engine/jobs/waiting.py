"""Submits jobs that a user is waiting for, and cancels them if the user stops waiting."""

from collections.abc import Generator, Sequence
from contextlib import suppress

from shamrun.engine.core import UserError
from shamrun.engine.jobs.executor import Executor
from shamrun.engine.jobs.spec import JobSpec
from shamrun.engine.jobs.status import JobListing, JobStatus


def await_jobs(
    executor: Executor, specs: Sequence[JobSpec]
) -> Generator[tuple[JobListing, JobStatus], None, None]:
    """Submit jobs, then yield the listing and the first unfinished job repeatedly until all are done.

    If the caller closes the generator early, the jobs are cancelled.
    """
    ids = executor.submit(specs)
    jobs: list[JobStatus] = []
    try:
        for listing in executor.watch(min(ids)):
            jobs = [job for job in listing.jobs if job.id in ids]
            for job in jobs:
                if job.state == "failed":
                    raise UserError(job.note or f"Job {job.id} failed. See `shamrun queue log {job.id}`.")
            if listing.is_wait_over(jobs):
                break
            yield listing, next(job for job in jobs if job.is_active)
        if message := listing.failure_message(jobs):
            raise UserError(message)
    finally:
        with suppress(UserError):  # all of them have already ended
            executor.cancel(ids)
