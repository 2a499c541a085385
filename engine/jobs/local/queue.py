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
from pathlib import Path
from typing import TypeVar

from typing_extensions import override

from shamrun.engine.core import UserError
from shamrun.engine.jobs.executor import POLL_SECONDS, Executor
from shamrun.engine.jobs.local import daemon, environments, logout
from shamrun.engine.jobs.local.database import Database
from shamrun.engine.jobs.local.dispatch import next_ready
from shamrun.engine.jobs.local.folder import QueueFolder
from shamrun.engine.jobs.local.job_rows import (
    insert_job,
    mark_cancelled,
    mark_queued,
    read_spec,
    read_state,
    related_jobs,
)
from shamrun.engine.jobs.local.launch import LaunchSettings
from shamrun.engine.jobs.local.listing import mode_of, read_listing
from shamrun.engine.jobs.local.settings import set_setting
from shamrun.engine.jobs.spec import JobSpec
from shamrun.engine.jobs.status import NOT_NEEDED, JobListing, JobState, QueueMode

T = TypeVar("T")
_MOST_STARTS = 8
_PRELOAD = "shamrun.engine.job_functions.preload"
"""The module that a job process imports while it waits for its first job."""


class LocalQueue(Executor):
    """This user's queue on this machine. Reading it also starts a worker, if there is work and no worker.

    ``launch`` says how the jobs that it submits are started. By default they start as this process did.
    """

    def __init__(self, home: QueueFolder | None = None, launch: LaunchSettings | None = None) -> None:
        self.home = home or QueueFolder.find()
        self._launch = launch
        self._database = Database(self.home)

    @override
    def submit(self, specs: Sequence[JobSpec], planned_at: float = math.inf) -> list[int]:

        if not specs:
            return []
        launch = self._launch or LaunchSettings.here(_PRELOAD)

        def add_all(connection: sqlite3.Connection) -> list[int]:
            keys = json.dumps([spec.key for spec in specs])
            waiting = connection.execute(
                "SELECT launches.launch FROM jobs JOIN launches ON launches.id = jobs.launch WHERE state IN "
                "('queued', 'running') AND key IN (SELECT value FROM json_each(?)) ORDER BY jobs.id DESC",
                [keys],
            ).fetchone()
            earlier = LaunchSettings.from_json(waiting[0]).variables if waiting else None
            stored = self._store_launch(connection, launch, earlier)
            _lift_stop(connection)
            return [self._add(connection, spec, stored, planned_at) for spec in specs]

        return self._change(add_all)

    @override
    def withdraw(
        self, study: str, kinds: Collection[str], keep: Collection[str], why: str, spare_running: bool = False
    ) -> None:

        def cancel_others(connection: sqlite3.Connection) -> None:
            query = (
                "SELECT id, kind, key, state FROM jobs WHERE study = ? AND state NOT IN ('done', 'cancelled')"
            )
            for job, kind, key, state in sorted(connection.execute(query, [study])):
                if kind in kinds and key not in keep and not (spare_running and state == "running"):
                    mark_cancelled(connection, job, why)
                    connection.execute("UPDATE jobs SET withdrawn = 1 WHERE id = ?", [job])

        self._database.write(cancel_others)

    @override
    def drop(self, ids: Sequence[int], why: str) -> None:

        def drop_all(connection: sqlite3.Connection) -> None:
            for job in related_jobs(connection, ids, "job"):
                if read_state(connection, job) == "queued":
                    mark_cancelled(connection, job, why)
                    connection.execute("UPDATE jobs SET withdrawn = ? WHERE id = ?", [NOT_NEEDED, job])

        if ids:
            self._change(drop_all)

    @override
    def cancel(self, ids: Sequence[int]) -> list[int]:

        def cancel_all(connection: sqlite3.Connection) -> list[int]:
            states = {job: read_state(connection, job) for job in ids}
            if not (left := [job for job, state in states.items() if state not in ("done", "cancelled")]):
                raise UserError(f"Job {ids[0]} is already {states[ids[0]]}, so nothing was cancelled.")
            after = {
                job
                for job in related_jobs(connection, left, "job")
                if read_state(connection, job) == "queued"
            }
            for job in after.union(left):
                mark_cancelled(connection, job, None if job in left else "a job that it needs was cancelled")
            return sorted(after.union(left))

        cancelled = self._change(cancel_all)
        for listing in self.watch():
            if listing.running is None or listing.running.id not in cancelled:
                break
        return cancelled

    @override
    def retry(self, ids: Sequence[int]) -> list[int]:

        def revive_all(connection: sqlite3.Connection) -> list[int]:
            for job in ids:
                if (state := read_state(connection, job)) not in ("failed", "cancelled"):
                    raise UserError(f"Job {job} is {state}. Only a failed or cancelled job can be retried.")
            withdrawn = {job for (job,) in connection.execute("SELECT id FROM jobs WHERE withdrawn")}
            if gone := withdrawn.intersection(ids):
                raise UserError(
                    f"Job {min(gone)} is no longer part of its study. `shamrun run` queues what is."
                )
            chain = related_jobs(connection, [*related_jobs(connection, ids, "job")], "need")
            revived = [
                job
                for job in sorted(chain - withdrawn)
                if read_state(connection, job) in ("failed", "cancelled")
            ]
            for job in revived:
                mark_queued(connection, job)
            self._renew_variables(connection, chain - withdrawn)
            _lift_stop(connection)
            return revived

        return self._change(revive_all)

    @override
    def move_to_front(self, job: int) -> None:

        def move(connection: sqlite3.Connection) -> None:
            if (state := read_state(connection, job)) != "queued":
                raise UserError(f"Job {job} is {state}. Only a queued job can be moved.")
            (first,) = connection.execute("SELECT min(position) FROM jobs").fetchone()
            for ahead, moved in enumerate(sorted(related_jobs(connection, [job], "need"), reverse=True), 1):
                connection.execute("UPDATE jobs SET position = ? WHERE id = ?", [first - ahead, moved])

        self._change(move)

    @override
    def set_mode(self, mode: QueueMode) -> None:
        self._change(lambda connection: set_setting(connection, "mode", mode))

    @override
    def stop(self) -> None:

        self.set_mode("stopped")
        while daemon.worker_pid(self.home) and self._database.read(mode_of) == "stopped":
            if pid := daemon.suspended_worker(self.home):
                os.kill(pid, signal.SIGCONT)
            time.sleep(POLL_SECONDS)

    @override
    def listing(self, since: int | None = 0, recent: int = 0, study: str | None = None) -> JobListing:

        self._wake()
        return self._read_listing(since, recent, study)

    @override
    def watch(self, since: int | None = None) -> Iterator[JobListing]:
        starts, before = 0, None
        while True:
            started = self._wake()
            listing = self._read_listing(since)
            starts, before = (starts + started if listing == before else 0), listing
            if starts > _MOST_STARTS:
                raise UserError(f"The worker ends as soon as it starts. {self.home.worker_log} says why.")
            yield listing
            time.sleep(POLL_SECONDS)

    @override
    def wait(self, ids: Sequence[int] | None = None) -> None:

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

    @override
    def state(self, job: int) -> JobState:
        return self._database.read(lambda connection: read_state(connection, job))

    @override
    def spec(self, job: int) -> JobSpec:
        self.state(job)  # refuses an unknown id
        return self._database.read(lambda connection: read_spec(connection, job))

    @override
    def log_path(self, job: int) -> Path:
        return self.home.job_log(job)

    @override
    def worker_pid(self) -> int | None:
        return daemon.worker_pid(self.home)

    @override
    def logout_warning(self) -> str | None:
        fix = logout.suggested_logout_fix()
        return f"{logout.LOGOUT_WARNING} {fix}" if fix else None

    @override
    @contextmanager
    def keep_ready(self) -> Iterator[None]:

        launch = self._launch or LaunchSettings.here(_PRELOAD)

        def set_ready(connection: sqlite3.Connection) -> None:
            variables = environments.keep(self.home, connection)
            set_setting(connection, "ready", replace(launch, variables=variables).to_json())

        with self.home.lock("ready", shared=True):
            self._database.write(set_ready)
            daemon.start(self.home)
            yield

    def _read_listing(self, since: int | None, recent: int = 0, study: str | None = None) -> JobListing:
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

    def _store_launch(
        self, connection: sqlite3.Connection, launch: LaunchSettings, earlier: str | None
    ) -> int:
        """Give a launch this process's variables, over the ``earlier`` ones. Return its id."""
        text = replace(launch, variables=environments.keep(self.home, connection, earlier)).to_json()
        connection.execute("INSERT OR IGNORE INTO launches (launch) VALUES (?)", [text])
        return int(connection.execute("SELECT id FROM launches WHERE launch = ?", [text]).fetchone()[0])

    def _renew_variables(self, connection: sqlite3.Connection, jobs: Collection[int]) -> None:
        """Whoever retries a job becomes its submitter. The job keeps its Python and its GPU."""
        chosen, ids = "state = 'queued' AND id IN (SELECT value FROM json_each(?))", json.dumps([*jobs])
        query = f"SELECT id, launch FROM launches WHERE id IN (SELECT launch FROM jobs WHERE {chosen})"
        for old, text in connection.execute(query, [ids]).fetchall():
            launch = LaunchSettings.from_json(text)
            new = self._store_launch(connection, launch, launch.variables)
            connection.execute(f"UPDATE jobs SET launch = ? WHERE launch = ? AND {chosen}", [new, old, ids])

    def _add(self, connection: sqlite3.Connection, spec: JobSpec, launch: int, planned_at: float) -> int:
        latest = "SELECT id, state, ended FROM jobs WHERE key = ? ORDER BY id DESC LIMIT 1"
        job, state, ended = connection.execute(latest, [spec.key]).fetchone() or (0, None, 0.0)
        if state == "done" and ended >= planned_at:
            return int(job)
        needs = [connection.execute(latest, [key]).fetchone()[0] for key in spec.needs]
        if state in (None, "done"):
            job = insert_job(connection, spec, launch)
            self.home.job_log(job).unlink(missing_ok=True)  # a log from before the database was lost
        elif state in ("failed", "cancelled"):
            mark_queued(connection, job)
        if state != "running":
            # Work that has not begun takes the newest submitter's settings.
            connection.execute("UPDATE jobs SET launch = ? WHERE id = ?", [launch, job])
        connection.execute("UPDATE jobs SET priority = min(priority, ?) WHERE id = ?", [spec.priority, job])
        connection.execute("DELETE FROM needs WHERE job = ?", [job])
        connection.executemany("INSERT OR IGNORE INTO needs VALUES (?, ?)", [(job, need) for need in needs])
        return int(job)


def _lift_stop(connection: sqlite3.Connection) -> None:
    if mode_of(connection) == "stopped":
        set_setting(connection, "mode", "open")
