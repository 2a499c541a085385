"""The worker's side of the database: which job is next, and what became of it."""

import json
import sqlite3
import time
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from shamrun.engine.jobs.local.launch import LaunchSettings
from shamrun.engine.jobs.local.listing import mode_of
from shamrun.engine.jobs.spec import Priority

MAX_RETRIES = 5


@dataclass(frozen=True)
class ReadyJob:
    id: int
    key: str
    title: str
    function: str
    arguments: dict[str, Any]
    launch: LaunchSettings
    memory: int
    priority: int


class JobEnding(NamedTuple):
    how: Literal["done", "failed", "preempted", "killed", "cancelled"]
    cause: str | None = None
    memory: int = 0
    """The free GPU memory to wait for next time, if more than before."""


def next_ready(connection: sqlite3.Connection) -> ReadyJob | None:
    """The first queued job whose needs are done, and which the queue's mode allows."""
    lowest = {"open": max(Priority), "paused": Priority.INTERACTIVE, "stopped": -1}[mode_of(connection)]
    row = connection.execute(
        "SELECT jobs.id, key, title, function, arguments, launches.launch, max(memory, memory_to_regain), "
        "priority FROM jobs JOIN launches ON launches.id = jobs.launch WHERE state = 'queued' AND priority "
        "<= ? AND NOT EXISTS (SELECT 1 FROM needs JOIN jobs AS n ON n.id = need WHERE job = jobs.id AND "
        "n.state != 'done') ORDER BY priority, position LIMIT 1",
        [lowest],
    ).fetchone()
    if row is None:
        return None
    job, key, title, function, arguments, launch, memory, priority = row
    return ReadyJob(
        job, key, title, function, json.loads(arguments), LaunchSettings.from_json(launch), memory, priority
    )


def set_waiting(connection: sqlite3.Connection, job: ReadyJob, why: str) -> None:
    connection.execute(
        "UPDATE jobs SET waiting = 1, note = ?1 WHERE id = ?2 AND state = 'queued' AND note IS NOT ?1",
        [why, job.id],
    )


def begin(connection: sqlite3.Connection, job: ReadyJob, claim: str, pid: int | None) -> bool:
    """Mark a job as running, unless a client has changed what is next."""
    if next_ready(connection) != job:
        return False
    connection.execute("UPDATE jobs SET waiting = 0, note = NULL WHERE state = 'queued' AND waiting")
    connection.execute(
        "UPDATE jobs SET state = 'running', claim = ?, pid = ?, note = NULL, started = ? WHERE id = ?",
        [claim, pid, time.time(), job.id],
    )
    return True


def advance(
    connection: sqlite3.Connection, claim: str, done: int, total: int, units: int, seconds: float
) -> None:
    connection.execute(
        "UPDATE jobs SET done = ?, total = ?, timed_units = timed_units + ?, "
        "timed_seconds = timed_seconds + ? WHERE state = 'running' AND claim = ?",
        [done, total, units, seconds, claim],
    )


def set_note(connection: sqlite3.Connection, claim: str, note: str | None) -> None:
    """Say why the running job stands still."""
    connection.execute("UPDATE jobs SET note = ? WHERE claim = ? AND NOT cancelling", [note, claim])


def control_signal(
    connection: sqlite3.Connection, claim: str
) -> Literal["cancel", "leave", "preempt"] | None:
    """What is wanted of the running job. One that must leave is killed if it does not give way soon."""
    query = "SELECT cancelling, priority FROM jobs WHERE state = 'running' AND claim = ?"
    row = connection.execute(query, [claim]).fetchone()
    if row and row[0]:
        return "cancel"
    if row is None or mode_of(connection) == "stopped":
        return "leave"
    if (rival := next_ready(connection)) and rival.priority < row[1]:
        return "leave" if row[1] == Priority.SPECULATIVE else "preempt"
    return None


def end(connection: sqlite3.Connection, claim: str, ending: JobEnding) -> None:
    query = "SELECT id, cancelling, kills, note FROM jobs WHERE state = 'running' AND claim = ?"
    if (row := connection.execute(query, [claim]).fetchone()) is None:
        return
    job, cancelling, kills, cancel_note = row
    state: str = ending.how
    note = ending.cause
    if cancelling and ending.how != "done":
        state, note = "cancelled", cancel_note
    elif ending.how == "preempted":
        state = "queued"
    elif ending.how == "killed":
        kills += 1
        state = "queued" if kills <= MAX_RETRIES else "failed"
        note = (
            f"{note}; retry {kills} of {MAX_RETRIES}"
            if state == "queued"
            else f"{note}; given up after {kills} tries"
        )
    connection.execute(
        "UPDATE jobs SET state = ?1, note = ?2, kills = ?3, memory_to_regain = ?4, pid = NULL, "
        "claim = NULL, ended = CASE ?1 WHEN 'queued' THEN NULL ELSE ?5 END, "
        "done = CASE ?1 WHEN 'done' THEN total ELSE done END WHERE id = ?6",
        [state, note, kills, ending.memory, time.time(), job],
    )


def recover(connection: sqlite3.Connection) -> None:
    """Put back whatever was running when the last worker died."""
    for (claim,) in connection.execute("SELECT claim FROM jobs WHERE state = 'running'").fetchall():
        end(connection, claim, JobEnding("killed", "the worker was killed, or the machine restarted"))
