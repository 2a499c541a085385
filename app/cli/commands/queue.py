"""``shamrun queue`` and its subcommands."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shamrun import engine
from shamrun.app.cli import json_models
from shamrun.app.cli.console import PAUSED, JsonFlag, say, show, show_json
from shamrun.engine.core import UserError, escape_control_chars, format_duration, join_names, pluralize

if TYPE_CHECKING:
    from shamrun.engine.jobs import Executor, JobStatus

app = typer.Typer(rich_markup_mode=None)
Ids = Annotated[list[int] | None, typer.Argument(metavar="[JOB]...", show_default=False)]
StudyOption = Annotated[
    Path | None, typer.Option("--study", metavar="STUDY", help="All such jobs of this study.")
]
_MOST_ENDED, _MOST_AHEAD = 8, 30


@app.callback(invoke_without_command=True)
def jobs(
    context: typer.Context,
    everything: Annotated[bool, typer.Option("--all", help="List every job on record.")] = False,
    json: JsonFlag = False,
) -> None:
    """List your jobs on this machine, or act on them.

    Example: shamrun queue --json
    """
    if context.invoked_subcommand:
        return
    queue = _queue()
    listing = queue.listing(0 if everything or json else None, _MOST_ENDED)
    left = listing.seconds_until(listing.jobs)
    if json:
        summary = {"mode": listing.mode, "worker_pid": queue.worker_pid(), "seconds_left": left}
        show_json(
            summary
            | {
                "jobs": [
                    json_models.JobJson.dump(job) for job in sorted(listing.jobs, key=lambda job: job.id)
                ]
            },
            indent=None,
        )
        return
    ended = [job for job in listing.jobs if job.ended]
    ahead = [job for job in listing.jobs if not job.ended]
    failed = [job for job in ended[:-_MOST_ENDED] if job.state == "failed"]
    shown = listing.jobs if everything else failed[-_MOST_ENDED:] + ended[-_MOST_ENDED:] + ahead[:_MOST_AHEAD]
    print(_table(shown) if shown else "No jobs. `shamrun run STUDY` queues some.")
    if hidden := listing.on_record - len(shown):
        print(f"{pluralize(hidden, 'other job')}; --all lists every one.")
    if listing.mode != "open":
        print(f"The queue is {listing.mode}. `shamrun queue resume` lets it go on.")
    elif left:
        print(f"About {format_duration(left)} left in all.")


@app.command()
def log(
    job: Annotated[
        int | None, typer.Argument(metavar="[JOB]", help="By default the one that started last.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the job ends.")] = False,
) -> None:
    """Print a job's log.

    Example: shamrun queue log 3 --follow
    """

    queue = _queue()
    if job is None:
        if not (started := [entry for entry in queue.listing().jobs if entry.started]):
            raise UserError("No job has started yet, so there is no log.")
        job = max(started, key=lambda entry: entry.started or 0).id
    for piece in engine.jobs.read_log(queue, job, follow):
        print(escape_control_chars(piece.replace("\r\n", "\n").replace("\r", "\n")), end="", flush=True)


@app.command()
def spec(job: Annotated[int, typer.Argument(metavar="JOB", show_default=False)]) -> None:
    """Print a job as JSON, which `shamrun job` can run.

    Example: shamrun queue spec 3
    """
    print(_queue().spec(job).to_json())


@app.command()
def cancel(ids: Ids = None, study: StudyOption = None) -> None:
    """Cancel jobs, running or waiting, and those that depend on them. What they saved is kept.

    Example: shamrun queue cancel 3 4
    """
    queue = _queue()
    show(f"Cancelled {_names(queue.cancel(_chosen(queue, ids, study, ('queued', 'running', 'failed'))))}.")


@app.command()
def retry(ids: Ids = None, study: StudyOption = None) -> None:
    """Queue failed or cancelled jobs again. Training goes on from its last save.

    Example: shamrun queue retry 3
    """
    queue = _queue()
    show(f"Queued {_names(queue.retry(_chosen(queue, ids, study, ('failed', 'cancelled'))))} again.")
    say_if_paused(queue)


@app.command()
def front(job: Annotated[int, typer.Argument(metavar="JOB", show_default=False)]) -> None:
    """Run a job next, after whatever it needs.

    Example: shamrun queue front 7
    """
    _queue().move_to_front(job)
    show(f"Moved job {job} to the front.")


@app.command()
def pause() -> None:
    """Let the running job finish, and start no other.

    Example: shamrun queue pause
    """
    queue = _queue()
    queue.set_mode("paused")
    running = queue.listing(None).running
    show(
        f"The queue will pause after job {running.id}, {running.title}."
        if running
        else "The queue is paused."
    )


@app.command()
def resume() -> None:
    """Go on after a pause or a stop.

    Example: shamrun queue resume
    """
    _queue().set_mode("open")
    show("The queue goes on.")


@app.command()
def wait(ids: Ids = None) -> None:
    """Wait for these jobs, or for all. Exits 1 if one of them has failed, or is cancelled.

    Example: shamrun queue wait
    """
    queue = _queue()
    say_if_paused(queue)
    queue.wait(ids)


@app.command()
def stop() -> None:
    """Have the running job save, then end the worker and free the GPU. Jobs stay queued.

    Example: shamrun queue stop
    """
    _queue().stop()
    show("The worker has stopped. `shamrun queue resume` starts it again.")


def say_if_paused(queue: "Executor") -> None:
    if queue.listing(None).mode == "paused":
        say(PAUSED, "yellow")


def _queue() -> "Executor":

    return engine.jobs.get_executor()


def _chosen(
    queue: "Executor", ids: list[int] | None, study: Path | None, states: tuple[str, ...]
) -> list[int]:
    if bool(ids) == bool(study):
        raise UserError("Give either the jobs' numbers, as `shamrun queue` lists them, or --study STUDY.")
    if study:
        name = str((study.parent if study.is_file() else study).resolve())
        jobs = (job for job in queue.listing(None).jobs if job.study == name and not job.withdrawn)
        ids = [job.id for job in jobs if job.state in states]
    if not ids:
        raise UserError(f"{study} has no job that is {join_names(states, last='or')}.")
    return ids


def _names(ids: list[int]) -> str:
    return f"job{'s' * (len(ids) != 1)} {join_names(ids, 12)}"


def _table(jobs: "list[JobStatus]") -> str:
    rows = [("JOB", "STATE", "STUDY", "WORK", "DONE", "LEFT", "")]
    for job in jobs:
        left = "" if job.seconds_left is None else format_duration(job.seconds_left)
        study = (job.study or "").rpartition(os.sep)[2]
        rows.append(
            (str(job.id), job.state, study, job.title, f"{job.done}/{job.total}", left, job.remark or "")
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return escape_control_chars(
        "\n".join(
            "  ".join(map(str.ljust, row[:-1], widths)).rstrip() + (row[-1] and f"\n    {row[-1]}")
            for row in rows
        )
    )
