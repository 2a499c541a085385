"""Shows jobs as they run: a bar on a terminal, and a plain line for each event anywhere."""

import shlex
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import typer
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from shamrun import engine
from shamrun.app.cli.console import PAUSED, console, say
from shamrun.app.text import plain
from shamrun.engine.circuits import (
    PREVIEW_NOTE,
    AnalysisRequest,
    AttributionPreview,
    load_result,
)
from shamrun.engine.core import format_duration
from shamrun.engine.jobs import NOT_NEEDED, Executor
from shamrun.engine.workflows import StudyProgress, await_analyses, follow_jobs

_QUIET_SECONDS = 60


def follow_study(queue: Executor, path: Path, ids: list[int]) -> None:
    err = console(stderr=True)
    told: set[tuple[object, ...]] = set()
    last_line = time.monotonic()
    try:
        with Live(console=err, transient=True, auto_refresh=False) as live:
            for standing in follow_jobs(queue, path, ids):
                for event, line in _events(standing).items():
                    if event not in told:
                        told.add(event)
                        say(line)
                        last_line = time.monotonic()
                if err.is_terminal:
                    live.update(_bar(standing), refresh=True)
                elif time.monotonic() - last_line > _QUIET_SECONDS:
                    say(_status(standing))
                    last_line = time.monotonic()
    except KeyboardInterrupt:
        say("Detached. The jobs go on in the background.")
        say(how_to_return(path))
        raise typer.Exit(130) from None


def follow_analyses(requests: Sequence[AnalysisRequest[Any]]) -> None:
    err, previewed, last_line = console(stderr=True), set[str](), time.monotonic()
    keys = {request.key(): request for request in requests}
    waiting = closing(await_analyses([*keys.values()]))
    try:
        with Live(console=err, transient=True, auto_refresh=False) as live, waiting as states:
            for listing, job in states:
                ahead = listing.running and f"waiting for job {listing.running.id} to give way"
                status = f"{job.title}: " + (f"{job.done}%" if job.pid else job.note or ahead or "starting")
                if job.seconds_left and job.seconds_left > 60:
                    status += f", {format_duration(job.seconds_left)} left. A lower --n-prompts takes less"
                if err.is_terminal:
                    live.update(_row(job.total, job.done, status), refresh=True)
                elif time.monotonic() - last_line > _QUIET_SECONDS:
                    say(status)
                    last_line = time.monotonic()
                for key in keys.keys() - previewed:
                    if preview := load_result(keys[key].model.study, key, AttributionPreview):
                        previewed.add(key)
                        say(
                            f"{PREVIEW_NOTE} The largest heads: {engine.circuits.largest_heads(preview)}.",
                            "dim",
                        )
    except KeyboardInterrupt:
        say("Cancelled.")
        raise typer.Exit(130) from None


def how_to_return(path: Path) -> str:
    return f"`shamrun run {shlex.quote(str(path))}` follows them, and `shamrun queue` lists or cancels them."


def _events(standing: StudyProgress) -> dict[tuple[object, ...], str]:
    events: dict[tuple[object, ...], str] = {}
    for number, job in enumerate(standing.jobs, 1):
        name = f"[{number}/{len(standing.jobs)}] {job.title}"
        if job.state == "done":
            events[job.submitted, job.id] = f"{name} is done"
        elif job.withdrawn == NOT_NEEDED:
            events["stopped early",] = "The verdict is final, so the other seeds are not run."
        elif job.note:  # the figures in a note change, and are not news each time
            events[job.submitted, job.id, job.state, job.kills, job.note[:12]] = (
                f"{name}, {job.state}: {job.note}"
            )
    if events and (left := _left(standing)):
        events[next(reversed(events))] += left
    if standing.listing.mode == "paused":
        events["paused",] = PAUSED
    return events


def _status(standing: StudyProgress) -> str:
    running = standing.listing.running
    if running is None:
        return "paused" if standing.listing.mode == "paused" else "waiting"
    if running not in standing.jobs:
        return f"waiting behind job {running.id}, {running.title}{_left(standing)}"
    number = f"job {standing.jobs.index(running) + 1}/{len(standing.jobs)}"
    return f"{number}, {running.title}, {running.done}/{running.total}{_left(standing)}"


def _left(standing: StudyProgress) -> str:
    if seconds := standing.listing.seconds_until(standing.jobs):
        return f"; {format_duration(seconds)} left"
    running = standing.listing.running
    return (
        f"; {format_duration(running.seconds_left)} left of job {running.id}"
        if running and running.seconds_left
        else ""
    )


def _bar(standing: StudyProgress) -> Table:
    done = sum(job.done / max(job.total, 1) for job in standing.jobs)
    return _row(len(standing.jobs), done, _status(standing))


def _row(total: int, done: float, status: str) -> Table:
    row = Table.grid(padding=(0, 1))
    row.add_row(ProgressBar(max(total, 1), done, width=16), plain(status))
    return row
