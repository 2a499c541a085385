"""The state of jobs, as an executor reports it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

JobState = Literal["queued", "running", "done", "failed", "cancelled"]
NOT_NEEDED = 2


@dataclass
class JobStatus:
    id: int
    key: str
    kind: str
    title: str
    study: str | None
    state: JobState
    priority: int
    done: int
    total: int
    pid: int | None
    note: str | None
    """Why it failed, waits, or was stopped."""
    waiting: int
    """1 if it is next, but held up by the GPU."""
    kills: int
    withdrawn: int
    """1 if it was cancelled because its submitter no longer wants it, or ``NOT_NEEDED``."""
    submitted: float
    started: float | None
    ended: float | None
    needs: list[int] = field(default_factory=list)
    blocked_by: int | None = None
    """The failed or cancelled job that it depends on, directly or not."""
    seconds_left: float | None = None

    @property
    def remark(self) -> str | None:
        return f"needs job {self.blocked_by}, which did not finish" if self.blocked_by else self.note

    @property
    def is_active(self) -> bool:
        """Whether it is running, or will run with no help."""
        return self.state == "running" or (self.state == "queued" and self.blocked_by is None)


QueueMode = Literal["open", "paused", "stopped"]


@dataclass(frozen=True)
class JobListing:
    mode: QueueMode
    jobs: list[JobStatus]
    """Ended jobs in the order that they ended, then the rest in the order that they will run."""
    on_record: int

    @property
    def running(self) -> JobStatus | None:
        return next((job for job in self.jobs if job.state == "running"), None)

    def seconds_until(self, jobs: Sequence[JobStatus]) -> float | None:
        """When the last of these should end, after all that is ahead of it. ``None`` if that is unknown."""
        ids = {job.id for job in jobs}
        active = [job for job in self.jobs if job.is_active]
        last = max((k for k, job in enumerate(active) if job.id in ids), default=-1)
        times = [job.seconds_left for job in active[: last + 1]]
        return None if None in times else sum(filter(None, times))

    def is_over(self, jobs: Sequence[JobStatus]) -> bool:
        """Whether waiting longer for these jobs would change nothing."""
        return not any(job.is_active for job in jobs) or (self.mode == "stopped" and not self.running)

    def trouble(self, jobs: Sequence[JobStatus]) -> str | None:
        """Once waiting is over: why not all of these jobs are done, with the mend."""
        if any(job.is_active for job in jobs):
            return "The worker was stopped. `shamrun queue resume` starts it again."
        causes = {
            job.blocked_by or job.id for job in jobs if job.state != "done" and job.withdrawn != NOT_NEEDED
        }
        stopped = sorted((job for job in self.jobs if job.id in causes), key=lambda job: job.id)
        if not stopped:
            return None
        lines = [
            f"Job {job.id}, {job.title}, {'failed' if job.state == 'failed' else 'was cancelled'}"
            + (f": {job.note}" if job.note else ".")
            for job in stopped[:3]
        ]
        lines += [f"{len(stopped) - 3} more did not finish either."] * (len(stopped) > 3)
        ids = " ".join(str(job.id) for job in stopped)
        fix = f"See `shamrun queue log {stopped[0].id}`. To go on, `shamrun queue retry {ids}`"
        failed = any(job.state == "failed" for job in stopped)
        return "\n".join([*lines, fix + ("; `cancel` drops a failure." if failed else ".")])
