"""The worker's queries: which job is next, how far it has got, and how it ended.

Each time that a job starts, the worker gives it a random *execution id*, stored in the column ``claim``. A
running job is found by that id, because job ids start again from 1 if the database is lost.
"""

import json
import sqlite3
import time
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from shamrun.engine.jobs.local.launch import LaunchSettings
from shamrun.engine.jobs.local.settings import read_mode
from shamrun.engine.jobs.spec import Priority

MAX_RETRIES = 5
"""How many times a job that was killed is queued again before it fails."""
_LEAST_URGENT_PRIORITY = {"open": max(Priority), "paused": Priority.INTERACTIVE, "stopped": -1}
"""For each mode of the queue, the largest priority number with which a job may start."""
_NEXT_READY_QUERY = """
SELECT jobs.id, key, title, function, arguments, launches.launch, max(memory, memory_to_regain), priority
FROM jobs JOIN launches ON launches.id = jobs.launch
WHERE state = 'queued' AND priority <= ? AND NOT EXISTS (
    SELECT 1 FROM needs JOIN jobs AS dependency ON dependency.id = need
    WHERE job = jobs.id AND dependency.state != 'done'
)
ORDER BY priority, position LIMIT 1
"""

ControlSignal = Literal["cancel", "stop", "preempt"]
"""What the running job must do.

``cancel`` kills it at once. ``preempt`` asks it to save and stop. ``stop`` asks the same, and kills it if it
has not stopped soon.
"""


@dataclass(frozen=True)
class ReadyJob:
    """A queued job whose dependencies are done, with all that the worker needs to start it."""

    id: int
    key: str
    title: str
    function: str
    arguments: dict[str, Any]
    launch: LaunchSettings
    memory: int
    """The bytes of GPU memory that must be free before it starts."""
    priority: int


class JobEnding(NamedTuple):
    """How one execution of a job ended. A preempted or killed job is queued again."""

    status: Literal["done", "failed", "preempted", "killed", "cancelled"]
    cause: str | None = None
    memory_to_wait_for: int = 0
    """The bytes of GPU memory that must be free before the next try, if more than the job first asked for."""


def next_ready_job(connection: sqlite3.Connection) -> ReadyJob | None:
    """The first queued job whose dependencies are done, and which the queue's mode allows."""
    least_urgent = _LEAST_URGENT_PRIORITY[read_mode(connection)]
    row = connection.execute(_NEXT_READY_QUERY, [least_urgent]).fetchone()
    if row is None:
        return None
    job_id, key, title, function, arguments, launch, memory, priority = row
    return ReadyJob(
        id=job_id,
        key=key,
        title=title,
        function=function,
        arguments=json.loads(arguments),
        launch=LaunchSettings.from_json(launch),
        memory=memory,
        priority=priority,
    )


def mark_waiting(connection: sqlite3.Connection, job: ReadyJob, reason: str) -> None:
    """Record that the next job is waiting for the GPU, and why."""
    connection.execute(
        "UPDATE jobs SET waiting = 1, note = ?1 WHERE id = ?2 AND state = 'queued' AND note IS NOT ?1",
        [reason, job.id],
    )


def mark_running(connection: sqlite3.Connection, job: ReadyJob, execution_id: str, pid: int | None) -> bool:
    """Mark a job as running. Return ``False`` instead if a client has changed which job is next."""
    if next_ready_job(connection) != job:
        return False
    connection.execute("UPDATE jobs SET waiting = 0, note = NULL WHERE state = 'queued' AND waiting")
    connection.execute(
        "UPDATE jobs SET state = 'running', claim = ?, pid = ?, note = NULL, started = ? WHERE id = ?",
        [execution_id, pid, time.time(), job.id],
    )
    return True


def record_progress(
    connection: sqlite3.Connection, execution_id: str, done: int, total: int, units: int, seconds: float
) -> None:
    """Record the running job's progress, and that its latest ``units`` of work took ``seconds``."""
    connection.execute(
        "UPDATE jobs SET done = ?, total = ?, timed_units = timed_units + ?, "
        "timed_seconds = timed_seconds + ? WHERE state = 'running' AND claim = ?",
        [done, total, units, seconds, execution_id],
    )


def set_note(connection: sqlite3.Connection, execution_id: str, note: str | None) -> None:
    """Record why the running job is making no progress, or clear that note."""
    connection.execute("UPDATE jobs SET note = ? WHERE claim = ? AND NOT cancelling", [note, execution_id])


def control_signal(connection: sqlite3.Connection, execution_id: str) -> ControlSignal | None:
    """What the running job must do because of the clients' changes, or ``None`` if it may continue."""
    query = "SELECT cancelling, priority FROM jobs WHERE state = 'running' AND claim = ?"
    row = connection.execute(query, [execution_id]).fetchone()
    if row is None:  # the database was lost
        return "stop"
    is_cancelling, priority = row
    if is_cancelling:
        return "cancel"
    if read_mode(connection) == "stopped":
        return "stop"
    next_job = next_ready_job(connection)
    if next_job and next_job.priority < priority:
        return "stop" if priority == Priority.SPECULATIVE else "preempt"
    return None


def record_ending(connection: sqlite3.Connection, execution_id: str, ending: JobEnding) -> None:
    """Record how the running job ended, and queue it again if it was preempted or killed."""
    query = "SELECT id, cancelling, kills, note FROM jobs WHERE state = 'running' AND claim = ?"
    row = connection.execute(query, [execution_id]).fetchone()
    if row is None:
        return
    job_id, is_cancelling, kills, cancel_note = row
    state: str = ending.status
    note = ending.cause
    if is_cancelling and ending.status != "done":
        state = "cancelled"
        note = cancel_note
    elif ending.status == "preempted":
        state = "queued"
    elif ending.status == "killed":
        kills += 1
        if kills <= MAX_RETRIES:
            state = "queued"
            note = f"{note}; retry {kills} of {MAX_RETRIES}"
        else:
            state = "failed"
            note = f"{note}; given up after {kills} tries"
    connection.execute(
        "UPDATE jobs SET state = ?1, note = ?2, kills = ?3, memory_to_regain = ?4, pid = NULL, "
        "claim = NULL, ended = CASE ?1 WHEN 'queued' THEN NULL ELSE ?5 END, "
        "done = CASE ?1 WHEN 'done' THEN total ELSE done END WHERE id = ?6",
        [state, note, kills, ending.memory_to_wait_for, time.time(), job_id],
    )


def requeue_interrupted_jobs(connection: sqlite3.Connection) -> None:
    """Treat any job that was running when the previous worker died as killed, so that it is queued again."""
    ending = JobEnding("killed", "the worker was killed, or the machine restarted")
    for (execution_id,) in connection.execute("SELECT claim FROM jobs WHERE state = 'running'").fetchall():
        record_ending(connection, execution_id, ending)
