"""Reads and changes single jobs in the queue's database. The caller holds the transaction."""

import json
import sqlite3
import time
from collections.abc import Sequence

from shamrun.engine.core import UserError
from shamrun.engine.jobs.spec import JobSpec, Priority
from shamrun.engine.jobs.status import JobState

_SPEC_COLUMNS = ("key", "kind", "title", "function", "arguments", "study", "priority", "total", "memory")


def read_state(connection: sqlite3.Connection, job: int) -> JobState:
    row = (
        connection.execute("SELECT state FROM jobs WHERE id = ?", [job]).fetchone()
        if abs(job) < 2**63
        else None
    )
    if row is None:
        raise UserError(f"There is no job {job}. `shamrun queue --all` lists them.")
    state: JobState = row[0]
    return state


def related_jobs(connection: sqlite3.Connection, ids: Sequence[int], side: str) -> set[int]:
    """These jobs with all that they need (``need``), or all that need them (``job``), however indirectly."""
    other = "job" if side == "need" else "need"
    query = (
        f"WITH RECURSIVE chain(id) AS (SELECT value FROM json_each(?) UNION "
        f"SELECT {side} FROM needs JOIN chain ON {other} = id) SELECT id FROM chain"
    )
    return {job for (job,) in connection.execute(query, [json.dumps(list(ids))])}


def mark_cancelled(connection: sqlite3.Connection, job: int, why: str | None) -> None:
    """A running job is only marked. The worker, as its parent, is the one that can safely kill it."""
    connection.execute("UPDATE jobs SET cancelling = 1, waiting = 0, note = ? WHERE id = ?", [why, job])
    connection.execute(
        "UPDATE jobs SET state = 'cancelled', ended = ? WHERE id = ? AND state != 'running'",
        [time.time(), job],
    )


def mark_queued(connection: sqlite3.Connection, job: int) -> None:
    fresh = "state = 'queued', note = NULL, ended = NULL, cancelling = 0, withdrawn = 0, kills = 0"
    connection.execute(f"UPDATE jobs SET {fresh}, memory_to_regain = 0 WHERE id = ?", [job])


def insert_job(connection: sqlite3.Connection, spec: JobSpec, launch: int) -> int:
    """Add a job at the end of the queue, without its dependencies. Return its id."""
    (job,) = connection.execute("SELECT coalesce(max(id), 0) + 1 FROM jobs").fetchone()
    row = {name: getattr(spec, name) for name in _SPEC_COLUMNS}
    row |= {"id": job, "position": job, "launch": launch, "submitted": time.time()}
    row["arguments"] = json.dumps(spec.arguments)
    connection.execute(f"INSERT INTO jobs ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)
    return int(job)


def read_spec(connection: sqlite3.Connection, job: int) -> JobSpec:
    """The spec of a job in the database."""
    values = connection.execute(f"SELECT {', '.join(_SPEC_COLUMNS)} FROM jobs WHERE id = ?", [job]).fetchone()
    row = dict(zip(_SPEC_COLUMNS, values, strict=True))
    row["arguments"] = json.loads(row["arguments"])
    row["priority"] = Priority(row["priority"])
    needs = connection.execute("SELECT key FROM needs JOIN jobs ON id = need WHERE job = ?", [job])
    return JobSpec(**row, needs=tuple(key for (key,) in needs))
