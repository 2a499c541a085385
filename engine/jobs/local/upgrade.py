"""Takes over the queue of an earlier release.

The jobs in it name functions of that release, so they cannot run. Each study that had work waiting gets one
job that plans it again from its folder.
"""

import os
import re
import signal
import sqlite3
import time
from contextlib import suppress

from shamrun.engine.jobs.executor import POLL_SECONDS
from shamrun.engine.jobs.local import daemon
from shamrun.engine.jobs.local.folder import QueueFolder
from shamrun.engine.jobs.local.job_rows import insert_job
from shamrun.engine.jobs.local.listing import read_listing
from shamrun.engine.jobs.spec import JobSpec
from shamrun.engine.jobs.status import JobStatus

DATABASE_VERSION = 2
"""Raise it whenever a job's function or its arguments change."""
_PLAN_AGAIN = "shamrun.engine.workflows.study_jobs:plan_again"


def database_version(connection: sqlite3.Connection) -> int:
    """The version of the release that wrote the database, or 0 if it is empty."""
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def upgrade_queue(home: QueueFolder, connection: sqlite3.Connection) -> None:
    """Stop the earlier release's worker, and replace its unfinished jobs."""
    with home.lock("repair"):
        if database_version(connection) == DATABASE_VERSION:  # another process was first
            return
        while (seat := home.try_lock("seat")) is None:
            _ask_worker_to_stop(home)
            time.sleep(POLL_SECONDS)
        with seat:
            connection.execute("BEGIN IMMEDIATE")
            _replace_jobs(connection)
            connection.execute(f"PRAGMA user_version = {DATABASE_VERSION}")
            connection.execute("COMMIT")


def _ask_worker_to_stop(home: QueueFolder) -> None:
    """The worker lets its job save first."""
    if pid := daemon.worker_pid(home):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
            os.kill(pid, signal.SIGCONT)


def _replace_jobs(connection: sqlite3.Connection) -> None:
    unfinished = [job for job in read_listing(connection, None, 0).jobs if not job.withdrawn]
    wanted = {job.study: job for job in unfinished if _is_study_work(job) and _would_have_run(job)}
    # The old keys are changed, so that a new submission of the same work does not revive an old job.
    connection.execute(
        "UPDATE jobs SET key = 'old ' || key, state = 'cancelled', withdrawn = 1, ended = coalesce(ended, ?), "
        "pid = NULL, claim = NULL, waiting = 0, note = 'an earlier release queued it' WHERE state != 'done'",
        [time.time()],
    )
    for study, job in wanted.items():
        stopped = [
            other.title
            for other in unfinished
            if other.study == study and other.state in ("failed", "cancelled") and not _would_have_run(other)
        ]
        arguments = {"path": study, "stopped_titles": stopped}
        spec = JobSpec(f"plan {study}", "plan", "plan the study again", _PLAN_AGAIN, arguments, study)
        (launch,) = connection.execute("SELECT launch FROM jobs WHERE id = ?", [job.id]).fetchone()
        insert_job(connection, spec, launch)


def _is_study_work(job: JobStatus) -> bool:
    """Whether a protocol asked for the job. Other jobs belong to a command or workbench that was waiting."""
    return job.kind.split()[0] in ("train", "eval", "planned", "plan")


def _would_have_run(job: JobStatus) -> bool:
    """Whether the job is active, or failed only because the upgrade removed its code."""
    lost_its_code = job.state == "failed" and re.search(r"No module named '?shamrun\b", job.note or "")
    return job.is_active or bool(lost_its_code)
