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
from shamrun.engine.jobs.local.dispatch import next_ready_job
from shamrun.engine.jobs.local.folder import KEEP_READY_LOCK, QueueFolder
from shamrun.engine.jobs.local.job_rows import (
    insert_job,
    mark_cancelled,
    mark_queued,
    read_spec,
    read_state,
    with_dependencies,
    with_dependents,
)
from shamrun.engine.jobs.local.launch import LaunchSettings
from shamrun.engine.jobs.local.listing import read_listing
from shamrun.engine.jobs.local.settings import KEEP_READY_SETTING, read_mode, set_setting
from shamrun.engine.jobs.spec import JobSpec
from shamrun.engine.jobs.status import WITHDRAWN_AS_NOT_NEEDED, JobListing, JobState, QueueMode

T = TypeVar("T")
_MAX_STARTS_WITHOUT_CHANGE = 8
"""A worker that has been started more often than this, with no change in the queue, is unable to run."""
_PRELOAD_MODULE = "shamrun.engine.job_functions.preload"
"""The module that a job process imports while it waits for its first job."""


class LocalQueue(Executor):
    """This user's queue on this machine. Reading it also starts a worker, if there is work and no worker.

    ``launch`` says how the jobs that it submits are started. By default they start as this process did.
    """

    def __init__(self, folder: QueueFolder | None = None, launch: LaunchSettings | None = None) -> None:
        self.folder = folder or QueueFolder.find()
        self._launch = launch
        self._database = Database(self.folder)

    @override
    def submit(self, specs: Sequence[JobSpec], planned_at: float = math.inf) -> list[int]:
        if not specs:
            return []
        launch = self._launch or LaunchSettings.for_this_process(_PRELOAD_MODULE)

        def add_all(connection: sqlite3.Connection) -> list[int]:
            earlier_variables = _variables_of_pending_jobs(connection, specs)
            launch_id = self._store_launch(connection, launch, earlier_variables)
            _reopen_if_stopped(connection)
            return [self._add_job(connection, spec, launch_id, planned_at) for spec in specs]

        return self._write_and_wake_worker(add_all)

    @override
    def withdraw(
        self,
        study: str,
        kinds: Collection[str],
        keep: Collection[str],
        reason: str,
        keep_running: bool = False,
    ) -> None:
        def cancel_others(connection: sqlite3.Connection) -> None:
            query = (
                "SELECT id, kind, key, state FROM jobs WHERE study = ? AND state NOT IN ('done', 'cancelled')"
            )
            for job, kind, key, state in sorted(connection.execute(query, [study])):
                if kind in kinds and key not in keep and not (keep_running and state == "running"):
                    mark_cancelled(connection, job, reason)
                    connection.execute("UPDATE jobs SET withdrawn = 1 WHERE id = ?", [job])

        self._database.write(cancel_others)

    @override
    def drop(self, ids: Sequence[int], reason: str) -> None:
        def drop_all(connection: sqlite3.Connection) -> None:
            for job in with_dependents(connection, ids):
                if read_state(connection, job) == "queued":
                    mark_cancelled(connection, job, reason)
                    connection.execute(
                        "UPDATE jobs SET withdrawn = ? WHERE id = ?", [WITHDRAWN_AS_NOT_NEEDED, job]
                    )

        if ids:
            self._write_and_wake_worker(drop_all)

    @override
    def cancel(self, ids: Sequence[int]) -> list[int]:
        def cancel_all(connection: sqlite3.Connection) -> list[int]:
            states = {job: read_state(connection, job) for job in ids}
            requested = [job for job, state in states.items() if state not in ("done", "cancelled")]
            if not requested:
                raise UserError(f"Job {ids[0]} is already {states[ids[0]]}, so nothing was cancelled.")
            to_cancel = set(requested)
            for job in with_dependents(connection, requested):
                if read_state(connection, job) == "queued":
                    to_cancel.add(job)
            for job in to_cancel:
                reason = None if job in requested else "a job that it needs was cancelled"
                mark_cancelled(connection, job, reason)
            return sorted(to_cancel)

        cancelled = self._write_and_wake_worker(cancel_all)
        for listing in self.watch():
            if listing.running is None or listing.running.id not in cancelled:
                break
        return cancelled

    @override
    def retry(self, ids: Sequence[int]) -> list[int]:
        def requeue_all(connection: sqlite3.Connection) -> list[int]:
            for job in ids:
                state = read_state(connection, job)
                if state not in ("failed", "cancelled"):
                    raise UserError(f"Job {job} is {state}. Only a failed or cancelled job can be retried.")
            withdrawn = {job for (job,) in connection.execute("SELECT id FROM jobs WHERE withdrawn")}
            if refused := withdrawn.intersection(ids):
                raise UserError(
                    f"Job {min(refused)} is no longer part of its study. `shamrun run` queues the study's "
                    "current jobs."
                )
            related = with_dependencies(connection, with_dependents(connection, ids)) - withdrawn
            requeued = [
                job for job in sorted(related) if read_state(connection, job) in ("failed", "cancelled")
            ]
            for job in requeued:
                mark_queued(connection, job)
            self._renew_variables(connection, related)
            _reopen_if_stopped(connection)
            return requeued

        return self._write_and_wake_worker(requeue_all)

    @override
    def move_to_front(self, job: int) -> None:
        def move(connection: sqlite3.Connection) -> None:
            state = read_state(connection, job)
            if state != "queued":
                raise UserError(f"Job {job} is {state}. Only a queued job can be moved.")
            (position,) = connection.execute("SELECT min(position) FROM jobs").fetchone()
            for job_to_move in sorted(with_dependencies(connection, [job]), reverse=True):
                position -= 1
                connection.execute("UPDATE jobs SET position = ? WHERE id = ?", [position, job_to_move])

        self._write_and_wake_worker(move)

    @override
    def set_mode(self, mode: QueueMode) -> None:
        self._write_and_wake_worker(lambda connection: set_setting(connection, "mode", mode))

    @override
    def stop(self) -> None:
        self.set_mode("stopped")
        while daemon.worker_pid(self.folder) and self._database.read(read_mode) == "stopped":
            if pid := daemon.suspended_worker_pid(self.folder):
                os.kill(pid, signal.SIGCONT)
            time.sleep(POLL_SECONDS)

    @override
    def listing(self, since: int | None = 0, recent: int = 0, study: str | None = None) -> JobListing:
        self._wake_worker()
        return self._read_listing(since, recent, study)

    @override
    def watch(self, since: int | None = None) -> Iterator[JobListing]:
        starts_without_change = 0
        previous_listing = None
        while True:
            started_worker = self._wake_worker()
            listing = self._read_listing(since)
            if listing != previous_listing:
                starts_without_change = 0
            elif started_worker:
                starts_without_change += 1
            previous_listing = listing
            if starts_without_change > _MAX_STARTS_WITHOUT_CHANGE:
                raise UserError(f"The worker ends as soon as it starts. {self.folder.worker_log} says why.")
            yield listing
            time.sleep(POLL_SECONDS)

    @override
    def wait(self, ids: Sequence[int] | None = None) -> None:
        awaited_ids = {job for job in ids or () if self.state(job) != "done"}
        initial_jobs = self.listing(None, recent=1).jobs
        since = min(awaited_ids or [job.id for job in initial_jobs], default=0)
        # A job is identified by its id and its time of submission, since ids start again in a new database.
        previous_identities: set[tuple[int, float]] = set()
        for listing in self.watch(since):
            if not ids:
                awaited_ids |= {job.id for job in listing.jobs if job.state not in ("done", "cancelled")}
            jobs = [job for job in listing.jobs if job.id in awaited_ids]
            identities = {(job.id, job.submitted) for job in jobs}
            if previous_identities - identities:
                raise UserError(
                    "The queue's database was lost. `shamrun run STUDY` queues what is left to do."
                )
            previous_identities = identities
            if listing.is_wait_over(jobs):
                break
        if message := listing.failure_message(jobs):
            raise UserError(message)

    @override
    def state(self, job: int) -> JobState:
        return self._database.read(lambda connection: read_state(connection, job))

    @override
    def spec(self, job: int) -> JobSpec:
        self.state(job)  # refuses an unknown id
        return self._database.read(lambda connection: read_spec(connection, job))

    @override
    def log_path(self, job: int) -> Path:
        return self.folder.job_log(job)

    @override
    def worker_pid(self) -> int | None:
        return daemon.worker_pid(self.folder)

    @override
    def logout_warning(self) -> str | None:
        fix = logout.suggested_logout_fix()
        return f"{logout.LOGOUT_WARNING} {fix}" if fix else None

    @override
    @contextmanager
    def keep_ready(self) -> Iterator[None]:
        launch = self._launch or LaunchSettings.for_this_process(_PRELOAD_MODULE)

        def store_launch(connection: sqlite3.Connection) -> None:
            variables = environments.hold_variables(self.folder, connection)
            set_setting(connection, KEEP_READY_SETTING, replace(launch, variables=variables).to_json())

        with self.folder.lock(KEEP_READY_LOCK, shared=True):
            self._database.write(store_launch)
            daemon.start_worker(self.folder)
            yield

    def _read_listing(self, since: int | None, recent: int = 0, study: str | None = None) -> JobListing:
        listing = self._database.read(lambda connection: read_listing(connection, since, recent, study))
        first_active = next((job for job in listing.jobs if job.is_active), None)
        if first_active and (pid := daemon.suspended_worker_pid(self.folder)):
            first_active.note = f"the worker is suspended; `kill -CONT {pid}` lets it continue"
        return listing

    def _write_and_wake_worker(self, transaction: Callable[[sqlite3.Connection], T]) -> T:
        """Change the queue, release the variables that no job needs, and start a worker if needed."""

        def write(connection: sqlite3.Connection) -> T:
            result = transaction(connection)
            environments.release_unused(self.folder, connection)
            return result

        result = self._database.write(write)
        self._wake_worker()
        return result

    def _wake_worker(self) -> bool:
        """Start a worker if there is work and no worker. Return whether one was started."""
        if not self._database.read(_has_work):
            return False
        if daemon.worker_pid(self.folder) is None:
            self._database.write(
                lambda connection: environments.restore_lost_variables(self.folder, connection)
            )
        return daemon.start_worker(self.folder)

    def _store_launch(
        self, connection: sqlite3.Connection, launch: LaunchSettings, earlier_variables: str | None
    ) -> int:
        """Store launch settings, with this process's variables added to an earlier set. Return their id."""
        variables = environments.hold_variables(self.folder, connection, earlier_variables)
        text = replace(launch, variables=variables).to_json()
        connection.execute("INSERT OR IGNORE INTO launches (launch) VALUES (?)", [text])
        return int(connection.execute("SELECT id FROM launches WHERE launch = ?", [text]).fetchone()[0])

    def _renew_variables(self, connection: sqlite3.Connection, jobs: Collection[int]) -> None:
        """Give the queued ones among these jobs this process's variables. Each keeps its Python and GPU."""
        is_chosen = "state = 'queued' AND id IN (SELECT value FROM json_each(?))"
        ids = json.dumps(list(jobs))
        query = f"SELECT id, launch FROM launches WHERE id IN (SELECT launch FROM jobs WHERE {is_chosen})"
        for old_id, text in connection.execute(query, [ids]).fetchall():
            launch = LaunchSettings.from_json(text)
            new_id = self._store_launch(connection, launch, launch.variables)
            connection.execute(
                f"UPDATE jobs SET launch = ? WHERE launch = ? AND {is_chosen}", [new_id, old_id, ids]
            )

    def _add_job(
        self, connection: sqlite3.Connection, spec: JobSpec, launch_id: int, planned_at: float
    ) -> int:
        """Add a job, or update the unfinished job that has the same key. Return the job's id."""
        latest_with_key = "SELECT id, state, ended FROM jobs WHERE key = ? ORDER BY id DESC LIMIT 1"
        job, state, ended = connection.execute(latest_with_key, [spec.key]).fetchone() or (0, None, 0.0)
        if state == "done" and ended >= planned_at:
            return int(job)
        needs = [connection.execute(latest_with_key, [key]).fetchone()[0] for key in spec.needs]
        if state in (None, "done"):
            job = insert_job(connection, spec, launch_id)
            self.folder.job_log(job).unlink(missing_ok=True)  # a log from before the database was lost
        elif state in ("failed", "cancelled"):
            mark_queued(connection, job)
        if state != "running":
            # Work that has not begun takes the newest submitter's settings.
            connection.execute("UPDATE jobs SET launch = ? WHERE id = ?", [launch_id, job])
        connection.execute("UPDATE jobs SET priority = min(priority, ?) WHERE id = ?", [spec.priority, job])
        connection.execute("DELETE FROM needs WHERE job = ?", [job])
        connection.executemany("INSERT OR IGNORE INTO needs VALUES (?, ?)", [(job, need) for need in needs])
        return int(job)


def _variables_of_pending_jobs(connection: sqlite3.Connection, specs: Sequence[JobSpec]) -> str | None:
    """The name of the set of variables of the newest queued or running job that has one of these keys."""
    row = connection.execute(
        "SELECT launches.launch FROM jobs JOIN launches ON launches.id = jobs.launch WHERE state IN "
        "('queued', 'running') AND key IN (SELECT value FROM json_each(?)) ORDER BY jobs.id DESC",
        [json.dumps([spec.key for spec in specs])],
    ).fetchone()
    return LaunchSettings.from_json(row[0]).variables if row else None


def _has_work(connection: sqlite3.Connection) -> bool:
    running = connection.execute("SELECT 1 FROM jobs WHERE state = 'running'").fetchone()
    return bool(running or next_ready_job(connection))


def _reopen_if_stopped(connection: sqlite3.Connection) -> None:
    if read_mode(connection) == "stopped":
        set_setting(connection, "mode", "open")
