"""The queue as commands and the workbench use it. Any number of clients may act at once."""

import json
import math
import os
import signal
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from shamrun.engine.errors import UserError
from shamrun.engine.queue import daemon, environments
from shamrun.engine.queue.database import Database, set_setting
from shamrun.engine.queue.dispatch import next_ready
from shamrun.engine.queue.home import Home
from shamrun.engine.queue.jobs import NOT_NEEDED, Request, State
from shamrun.engine.queue.launch import Launch
from shamrun.engine.queue.listing import Listing, Mode, mode_of, read_listing

T = TypeVar("T")
POLL_SECONDS = 0.25
_MOST_STARTS = 8


class Queue:
    def __init__(self, home: Home | None = None) -> None:
        self.home = home or Home.find()
        self._database = Database(self.home)

    def submit(self, requests: Sequence[Request], launch: Launch, planned: float = math.inf) -> list[int]:
        """Queue each request unless its work is already there, and return the jobs' ids.

        ``planned`` is when the caller saw that the work was missing. A job that has done it since counts.
        """

        def add_all(connection: sqlite3.Connection) -> list[int]:
            keys = json.dumps([request.key for request in requests])
            waiting = connection.execute(
                "SELECT launches.launch FROM jobs JOIN launches ON launches.id = jobs.launch WHERE state IN "
                "('queued', 'running') AND key IN (SELECT value FROM json_each(?)) ORDER BY jobs.id DESC",
                [keys],
            ).fetchone()
            earlier = Launch.from_json(waiting[0]).variables if waiting else None
            stored = self._store_launch(connection, launch, earlier)
            _lift_stop(connection)
            return [self._add(connection, request, stored, planned) for request in requests]

        return self._change(add_all)

    def withdraw(
        self, study: str, kinds: Collection[str], keep: Collection[str], why: str, spare_running: bool = False
    ) -> None:
        """Cancel a study's unfinished jobs of these kinds, but for those whose key is to be kept."""

        def cancel_others(connection: sqlite3.Connection) -> None:
            query = (
                "SELECT id, kind, key, state FROM jobs WHERE study = ? AND state NOT IN ('done', 'cancelled')"
            )
            for job, kind, key, state in sorted(connection.execute(query, [study])):
                if kind in kinds and key not in keep and not (spare_running and state == "running"):
                    _cancel(connection, job, why)
                    connection.execute("UPDATE jobs SET withdrawn = 1 WHERE id = ?", [job])

        self._database.write(cancel_others)

    def drop(self, ids: Sequence[int], why: str) -> None:
        """Cancel waiting jobs whose work is no longer needed, and their dependents. That is no failure."""

        def drop_all(connection: sqlite3.Connection) -> None:
            for job in _related(connection, ids, "job"):
                if _state(connection, job) == "queued":
                    _cancel(connection, job, why)
                    connection.execute("UPDATE jobs SET withdrawn = ? WHERE id = ?", [NOT_NEEDED, job])

        if ids:
            self._change(drop_all)

    def cancel(self, ids: Sequence[int]) -> list[int]:
        """Cancel those that have not ended, and their dependents. Return all those, once none is running."""

        def cancel_all(connection: sqlite3.Connection) -> list[int]:
            states = {job: _state(connection, job) for job in ids}
            if not (left := [job for job, state in states.items() if state not in ("done", "cancelled")]):
                raise UserError(f"Job {ids[0]} is already {states[ids[0]]}, so nothing was cancelled.")
            after = {job for job in _related(connection, left, "job") if _state(connection, job) == "queued"}
            for job in after.union(left):
                _cancel(connection, job, None if job in left else "a job that it needs was cancelled")
            return sorted(after.union(left))

        cancelled = self._change(cancel_all)
        for listing in self.watch():
            if listing.running is None or listing.running.id not in cancelled:
                break
        return cancelled

    def retry(self, ids: Sequence[int]) -> list[int]:
        """Queue failed or cancelled jobs again, with those before and after them that had stopped too."""

        def revive_all(connection: sqlite3.Connection) -> list[int]:
            for job in ids:
                if (state := _state(connection, job)) not in ("failed", "cancelled"):
                    raise UserError(f"Job {job} is {state}. Only a failed or cancelled job can be retried.")
            withdrawn = {job for (job,) in connection.execute("SELECT id FROM jobs WHERE withdrawn")}
            if gone := withdrawn.intersection(ids):
                raise UserError(
                    f"Job {min(gone)} is no longer part of its study. `shamrun run` queues what is."
                )
            chain = _related(connection, [*_related(connection, ids, "job")], "need")
            revived = [
                job for job in sorted(chain - withdrawn) if _state(connection, job) in ("failed", "cancelled")
            ]
            for job in revived:
                _revive(connection, job)
            self._renew_variables(connection, chain - withdrawn)
            _lift_stop(connection)
            return revived

        return self._change(revive_all)

    def front(self, job: int) -> None:
        """Make a job the next of its priority, behind only what it needs. The running job goes on."""

        def move(connection: sqlite3.Connection) -> None:
            if (state := _state(connection, job)) != "queued":
                raise UserError(f"Job {job} is {state}. Only a queued job can be moved.")
            (first,) = connection.execute("SELECT min(position) FROM jobs").fetchone()
            for ahead, moved in enumerate(sorted(_related(connection, [job], "need"), reverse=True), 1):
                connection.execute("UPDATE jobs SET position = ? WHERE id = ?", [first - ahead, moved])

        self._change(move)

    def set_mode(self, mode: Mode) -> None:
        self._change(lambda connection: set_setting(connection, "mode", mode))

    def stop(self) -> None:
        """End the worker, once its job has saved. Jobs stay queued until a resume or a new submission."""
        self.set_mode("stopped")
        while daemon.worker_pid(self.home) and self._database.read(mode_of) == "stopped":
            if pid := daemon.suspended_worker(self.home):
                os.kill(pid, signal.SIGCONT)
            time.sleep(POLL_SECONDS)

    def listing(self, since: int | None = 0, recent: int = 0, study: str | None = None) -> Listing:
        """See ``read_listing``. Looking also starts a worker if there is work and none, as after a reboot."""
        self._wake()
        return self._read_listing(since, recent, study)

    def watch(self, since: int | None = None) -> Iterator[Listing]:
        starts, before = 0, None
        while True:
            started = self._wake()
            listing = self._read_listing(since)
            starts, before = (starts + started if listing == before else 0), listing
            if starts > _MOST_STARTS:
                raise UserError(f"The worker ends as soon as it starts. {self.home.worker_log} says why.")
            yield listing
            time.sleep(POLL_SECONDS)

    def wait(self, ids: Sequence[int] | None = None) -> None:
        """Wait for these jobs, or all that are unfinished or have failed. Raise unless they end up done."""
        wanted = {job for job in ids or () if self.state(job) != "done"}
        opening = self.listing(None, recent=1).jobs
        since = min(wanted or [job.id for job in opening], default=0)
        seen: set[tuple[int, float]] = set()  # with the time, since ids start again in a new database
        for listing in self.watch(since):
            if not ids:
                wanted |= {job.id for job in listing.jobs if job.state not in ("done", "cancelled")}
            jobs = [job for job in listing.jobs if job.id in wanted]
            before, seen = seen, {(job.id, job.submitted) for job in jobs}
            if before - seen:
                raise UserError(
                    "The queue's database was lost. `shamrun run STUDY` queues what is left to do."
                )
            if listing.is_over(jobs):
                break
        if trouble := listing.trouble(jobs):
            raise UserError(trouble)

    def state(self, job: int) -> State:
        return self._database.read(lambda connection: _state(connection, job))

    @contextmanager
    def keep_ready(self, launch: Launch) -> Iterator[None]:
        """Have a warm process waiting, for as long as this lasts and the caller lives."""

        def set_ready(connection: sqlite3.Connection) -> None:
            variables = environments.keep(self.home, connection)
            set_setting(connection, "ready", replace(launch, variables=variables).to_json())

        with self.home.lock("ready", shared=True):
            self._database.write(set_ready)
            daemon.start(self.home)
            yield

    def _read_listing(self, since: int | None, recent: int = 0, study: str | None = None) -> Listing:
        listing = self._database.read(lambda connection: read_listing(connection, since, recent, study))
        first = next((job for job in listing.jobs if job.is_active), None)
        if first and (pid := daemon.suspended_worker(self.home)):
            first.note = f"the worker is suspended; `kill -CONT {pid}` lets it go on"
        return listing

    def _change(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def change(connection: sqlite3.Connection) -> T:
            result = work(connection)
            environments.release_unused(self.home, connection)
            return result

        result = self._database.write(change)
        self._wake()
        return result

    def _wake(self) -> bool:
        def has_work(connection: sqlite3.Connection) -> bool:
            running = connection.execute("SELECT 1 FROM jobs WHERE state = 'running'").fetchone()
            return bool(running or next_ready(connection))

        if not self._database.read(has_work):
            return False
        if daemon.worker_pid(self.home) is None:
            self._database.write(lambda connection: environments.restore_if_same(self.home, connection))
        return daemon.start(self.home)

    def _store_launch(self, connection: sqlite3.Connection, launch: Launch, earlier: str | None) -> int:
        """Give a launch this process's variables, over the ``earlier`` ones. Return its id."""
        text = replace(launch, variables=environments.keep(self.home, connection, earlier)).to_json()
        connection.execute("INSERT OR IGNORE INTO launches (launch) VALUES (?)", [text])
        return int(connection.execute("SELECT id FROM launches WHERE launch = ?", [text]).fetchone()[0])

    def _renew_variables(self, connection: sqlite3.Connection, jobs: Collection[int]) -> None:
        """Whoever retries a job becomes its submitter. The job keeps its Python and its GPU."""
        chosen, ids = "state = 'queued' AND id IN (SELECT value FROM json_each(?))", json.dumps([*jobs])
        query = f"SELECT id, launch FROM launches WHERE id IN (SELECT launch FROM jobs WHERE {chosen})"
        for old, text in connection.execute(query, [ids]).fetchall():
            launch = Launch.from_json(text)
            new = self._store_launch(connection, launch, launch.variables)
            connection.execute(f"UPDATE jobs SET launch = ? WHERE launch = ? AND {chosen}", [new, old, ids])

    def _add(self, connection: sqlite3.Connection, request: Request, launch: int, planned: float) -> int:
        latest = "SELECT id, state, ended FROM jobs WHERE key = ? ORDER BY id DESC LIMIT 1"
        job, state, ended = connection.execute(latest, [request.key]).fetchone() or (0, None, 0.0)
        if state == "done" and ended >= planned:
            return int(job)
        needs = [connection.execute(latest, [key]).fetchone()[0] for key in request.needs]
        if state in (None, "done"):
            (job,) = connection.execute("SELECT coalesce(max(id), 0) + 1 FROM jobs").fetchone()
            row = {name: value for name, value in vars(request).items() if name != "needs"}
            row |= {"id": job, "position": job, "launch": launch, "submitted": time.time()}
            row["arguments"] = json.dumps(request.arguments)
            connection.execute(f"INSERT INTO jobs ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)
            self.home.job_log(job).unlink(missing_ok=True)  # a log from before the database was lost
        elif state in ("failed", "cancelled"):
            _revive(connection, job)
        if state != "running":
            # Work that has not begun takes the newest submitter's settings.
            connection.execute("UPDATE jobs SET launch = ? WHERE id = ?", [launch, job])
        connection.execute(
            "UPDATE jobs SET priority = min(priority, ?) WHERE id = ?", [request.priority, job]
        )
        connection.execute("DELETE FROM needs WHERE job = ?", [job])
        connection.executemany("INSERT OR IGNORE INTO needs VALUES (?, ?)", [(job, need) for need in needs])
        return int(job)


def _state(connection: sqlite3.Connection, job: int) -> State:
    row = (
        connection.execute("SELECT state FROM jobs WHERE id = ?", [job]).fetchone()
        if abs(job) < 2**63
        else None
    )
    if row is None:
        raise UserError(f"There is no job {job}. `shamrun queue --all` lists them.")
    state: State = row[0]
    return state


def _related(connection: sqlite3.Connection, ids: Sequence[int], side: str) -> set[int]:
    """These jobs with all that they need (``need``), or all that need them (``job``), however indirectly."""
    other = "job" if side == "need" else "need"
    query = (
        f"WITH RECURSIVE chain(id) AS (SELECT value FROM json_each(?) UNION "
        f"SELECT {side} FROM needs JOIN chain ON {other} = id) SELECT id FROM chain"
    )
    return {job for (job,) in connection.execute(query, [json.dumps(list(ids))])}


def _cancel(connection: sqlite3.Connection, job: int, why: str | None) -> None:
    """A running job is only marked. The worker, as its parent, is the one that can safely kill it."""
    connection.execute("UPDATE jobs SET cancelling = 1, waiting = 0, note = ? WHERE id = ?", [why, job])
    connection.execute(
        "UPDATE jobs SET state = 'cancelled', ended = ? WHERE id = ? AND state != 'running'",
        [time.time(), job],
    )


def _revive(connection: sqlite3.Connection, job: int) -> None:
    fresh = "state = 'queued', note = NULL, ended = NULL, cancelling = 0, withdrawn = 0, kills = 0"
    connection.execute(f"UPDATE jobs SET {fresh}, memory_to_regain = 0 WHERE id = ?", [job])


def _lift_stop(connection: sqlite3.Connection) -> None:
    if mode_of(connection) == "stopped":
        set_setting(connection, "mode", "open")
