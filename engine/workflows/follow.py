"""Follows a study's jobs until the study is complete, or until none of them can continue."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shamrun.engine.core import UserError
from shamrun.engine.jobs import Executor, JobListing, JobStatus
from shamrun.engine.workflows.study_jobs import submit_study

_MAX_SUCCESSFUL_ROUNDS = 3
"""How many times a study is submitted again when all its jobs succeed and yet results are missing."""


@dataclass(frozen=True)
class StudyProgress:
    """The state of a study's jobs, with the listing of the whole queue that they are part of."""

    listing: JobListing
    jobs: list[JobStatus]


def watch_jobs(executor: Executor, ids: list[int], study: str | None = None) -> Iterator[StudyProgress]:
    """Yield the state of these jobs, or of those of them that are this study's, until none can continue."""
    followed_ids = set(ids)
    for listing in executor.watch(min(ids)):
        jobs = [job for job in listing.jobs if job.id in followed_ids and study in (None, job.study)]
        yield StudyProgress(listing, jobs)
        if listing.is_wait_over(jobs):
            return


def follow_jobs(executor: Executor, path: Path, ids: list[int]) -> Iterator[StudyProgress]:
    """Yield the state of submitted jobs until the study is complete. Raise if they cannot continue."""
    study_path = str(path.resolve())
    successful_rounds = 0
    while ids:
        for progress in watch_jobs(executor, ids, study_path):
            yield progress
        listing, jobs = progress.listing, progress.jobs
        failure = listing.failure_message(jobs)
        # Jobs that an amendment has withdrawn have successors, which the next submission finds.
        if failure and (listing.mode == "stopped" or not any(job.withdrawn for job in jobs)):
            raise UserError(failure)
        if not failure and len(jobs) == len(ids):
            successful_rounds += 1
        if successful_rounds > _MAX_SUCCESSFUL_ROUNDS:
            raise UserError(
                f"The jobs of {path} succeed, but results are still missing. See `shamrun queue log`."
            )
        # The study's folder decides what is left: the queue may have been deleted, or a result damaged.
        ids = submit_study(executor, path)
