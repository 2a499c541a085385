"""Reads the queue for display: each job with what blocks it and the time that it has left."""

import sqlite3
from dataclasses import fields
from typing import cast

from shamrun.engine.jobs.local.settings import setting
from shamrun.engine.jobs.status import JobListing, JobStatus, QueueMode

_STORED = ", ".join(
    f.name for f in fields(JobStatus) if f.name not in ("needs", "blocked_by", "seconds_left")
)


def mode_of(connection: sqlite3.Connection) -> QueueMode:
    return cast(QueueMode, setting(connection, "mode") or "open")


def read_listing(
    connection: sqlite3.Connection, since: int | None, recent: int, study: str | None = None
) -> JobListing:
    """Every job that is not done, all from the id ``since`` on, the ``recent`` last to end, and a study's."""
    latest = "SELECT id FROM jobs ORDER BY ended DESC LIMIT ?"
    wanted = (
        f"(state IN ('queued', 'running', 'failed', 'cancelled') OR id >= ? OR id IN ({latest}) OR study = ?)"
    )
    values = [since, recent, study]
    order = "ended IS NULL, ended, state != 'running', priority, position, id"
    rows = connection.execute(f"SELECT {_STORED} FROM jobs WHERE {wanted} ORDER BY {order}", values)
    jobs = {row[0]: JobStatus(*row) for row in rows}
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
    return JobListing(
        mode_of(connection),
        list(jobs.values()),
        connection.execute("SELECT count(*) FROM jobs").fetchone()[0],
    )


def _mark_blocked(jobs: dict[int, JobStatus]) -> None:
    waiting: dict[int, list[JobStatus]] = {}
    for job in jobs.values():
        for need in job.needs if job.state == "queued" else ():
            waiting.setdefault(need, []).append(job)
    stopped = [job for job in jobs.values() if job.state in ("failed", "cancelled")]
    while stopped:
        cause = stopped.pop()
        for job in waiting.pop(cause.id, ()):
            job.blocked_by = cause.blocked_by or cause.id
            stopped.append(job)
