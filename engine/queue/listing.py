"""Reads the queue for display: each job with what blocks it and the time that it has left."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Literal, cast

from shamrun.engine.queue.database import setting
from shamrun.engine.queue.jobs import NOT_NEEDED, Job

Mode = Literal["open", "paused", "stopped"]
_STORED = ", ".join(f.name for f in fields(Job) if f.name not in ("needs", "blocked_by", "seconds_left"))


@dataclass(frozen=True)
class Listing:
    mode: Mode
    jobs: list[Job]
    """Ended jobs in the order that they ended, then the rest in the order that they will run."""
    on_record: int

    @property
    def running(self) -> Job | None:
        return next((job for job in self.jobs if job.state == "running"), None)

    def seconds_until(self, jobs: Sequence[Job]) -> float | None:
        """When the last of these should end, after all that is ahead of it. ``None`` if that is unknown."""
        ids = {job.id for job in jobs}
        active = [job for job in self.jobs if job.is_active]
        last = max((k for k, job in enumerate(active) if job.id in ids), default=-1)
        times = [job.seconds_left for job in active[: last + 1]]
        return None if None in times else sum(filter(None, times))

    def is_over(self, jobs: Sequence[Job]) -> bool:
        """Whether waiting longer for these jobs would change nothing."""
        return not any(job.is_active for job in jobs) or (self.mode == "stopped" and not self.running)

    def trouble(self, jobs: Sequence[Job]) -> str | None:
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
        mend = f"See `shamrun queue log {stopped[0].id}`. To go on, `shamrun queue retry {ids}`"
        failed = any(job.state == "failed" for job in stopped)
        return "\n".join([*lines, mend + ("; `cancel` drops a failure." if failed else ".")])


def mode_of(connection: sqlite3.Connection) -> Mode:
    return cast(Mode, setting(connection, "mode") or "open")


def read_listing(
    connection: sqlite3.Connection, since: int | None, recent: int, study: str | None = None
) -> Listing:
    """Every job that is not done, all from the id ``since`` on, the ``recent`` last to end, and a study's."""
    latest = "SELECT id FROM jobs ORDER BY ended DESC LIMIT ?"
    wanted = (
        f"(state IN ('queued', 'running', 'failed', 'cancelled') OR id >= ? OR id IN ({latest}) OR study = ?)"
    )
    values = [since, recent, study]
    order = "ended IS NULL, ended, state != 'running', priority, position, id"
    rows = connection.execute(f"SELECT {_STORED} FROM jobs WHERE {wanted} ORDER BY {order}", values)
    jobs = {row[0]: Job(*row) for row in rows}
    for job, need in connection.execute(
        f"SELECT job, need FROM needs JOIN jobs ON id = job WHERE {wanted}", values
    ):
        jobs[job].needs.append(need)

    like = "SELECT sum(timed_seconds) / sum(timed_units) FROM jobs WHERE study IS ? AND kind = ?"
    unfinished = {(job.study, job.kind) for job in jobs.values() if job.ended is None}
    paces = {sort: connection.execute(like, sort).fetchone()[0] for sort in unfinished}
    _mark_blocked(jobs)
    for job in jobs.values():
        if job.is_active and not job.waiting and (pace := paces.get((job.study, job.kind))) is not None:
            job.seconds_left = pace * (job.total - job.done)
    return Listing(
        mode_of(connection),
        list(jobs.values()),
        connection.execute("SELECT count(*) FROM jobs").fetchone()[0],
    )


def _mark_blocked(jobs: dict[int, Job]) -> None:
    waiting: dict[int, list[Job]] = {}
    for job in jobs.values():
        for need in job.needs if job.state == "queued" else ():
            waiting.setdefault(need, []).append(job)
    stopped = [job for job in jobs.values() if job.state in ("failed", "cancelled")]
    while stopped:
        cause = stopped.pop()
        for job in waiting.pop(cause.id, ()):
            job.blocked_by = cause.blocked_by or cause.id
            stopped.append(job)
