"""Follows a study's jobs until the study is complete, or until none of them can continue."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shamrun.engine.core import UserError
from shamrun.engine.jobs import Executor, JobListing, JobStatus
from shamrun.engine.workflows.study_jobs import submit_study


@dataclass(frozen=True)
class StudyProgress:
    """A study's jobs, among all that the queue holds."""

    listing: JobListing
    jobs: list[JobStatus]


def follow_jobs(queue: Executor, path: Path, ids: list[int]) -> Iterator[StudyProgress]:
    """Yield the state of submitted jobs until the study lacks nothing, or none of them can go on."""
    name = str(path.resolve())
    rounds_in_vain = 0
    while ids:
        wanted = set(ids)
        for listing in queue.watch(min(ids)):
            jobs = [job for job in listing.jobs if job.id in wanted and job.study == name]
            yield StudyProgress(listing, jobs)
            if listing.is_over(jobs):
                break
        # Jobs that an amendment has withdrawn have successors, which the next submission finds.
        if (trouble := listing.trouble(jobs)) and (
            listing.mode == "stopped" or not any(j.withdrawn for j in jobs)
        ):
            raise UserError(trouble)
        # The folder has the last word: the queue may have been deleted, or a result damaged meanwhile.
        rounds_in_vain += not trouble and len(jobs) == len(ids)
        if rounds_in_vain > 3:
            raise UserError(
                f"The jobs of {path} end well but leave results missing. See `shamrun queue log`."
            )
        ids = submit_study(queue, path)
