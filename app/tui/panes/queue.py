"""The jobs, the selected one's log, and every action on them."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import BindingType

from shamrun.app.text import one_line, plain
from shamrun.app.tui import theme
from shamrun.app.tui.keys import key, scrolling
from shamrun.app.tui.panes.pane import Pane, notice
from shamrun.app.tui.state.study_session import StudySession
from shamrun.app.tui.widgets.dialog import confirm
from shamrun.app.tui.widgets.log import JobLog
from shamrun.app.tui.widgets.sheet import Drawing, Sheet, row, window
from shamrun.engine.core import format_duration, join_names, pluralize
from shamrun.engine.jobs import Executor, JobStatus
from shamrun.engine.workflows import call_executor

STATES = {
    "running": ("▶", "accent"),
    "queued": ("·", "muted"),
    "done": ("✓", "good"),
    "failed": ("✗", "bad"),
    "cancelled": ("-", "warn"),
}
_UNFINISHED = ("queued", "running", "failed")


class QueuePane(Pane[StudySession]):
    TITLE = "Queue"
    BINDINGS: ClassVar[list[BindingType]] = [
        key("enter", "zoom", "Read the job's log in full, or go back to the jobs", "log"),
        key("c", "cancel", "Cancel the job, and those that need it", "cancel"),
        key("R", "retry", "Retry a failed or cancelled job", "retry"),
        key("f", "front", "Run the job next", "front"),
        key("p", "pause", "Pause the queue after this job, or let it go on", "pause"),
        key("x", "stop", "Stop the worker and free the GPU", "stop"),
        key("C", "cancel_all", "Cancel all of this study's jobs", "cancel all"),
        key("escape", "back", "Go back to the jobs, and follow the running one"),
        *scrolling("the jobs, or the log that is being read"),
    ]

    def __init__(self, session: StudySession) -> None:
        super().__init__(session)
        self._chosen: int | None = None
        self._top = 0
        self._table = Sheet(self._draw_jobs, "jobs")
        self.job_log = JobLog(session.helpers.quick)

    def compose(self) -> ComposeResult:
        yield self._table
        yield Sheet(self._draw_remark, "remark")
        yield self.job_log

    @property
    def jobs(self) -> list[JobStatus]:
        return self.session.activity.jobs if self.session.activity else []

    @property
    def selected(self) -> JobStatus | None:
        """Until one is chosen: the running job, a failed one, the next, or the last."""
        found = [job for job in self.jobs if job.id == self._chosen]
        found += [job for state in ("running", "failed", "queued") for job in self.jobs if job.state == state]
        return next(iter(found + self.jobs[-1:]), None)

    def redraw(self) -> None:
        activity, job = self.session.activity, self.selected
        title = Text("Jobs")
        if activity and activity.mode != "open":
            title.append(f": {activity.mode}; p lets them go on")
        elif activity and activity.is_active and activity.seconds_left:
            title.append(f": about {format_duration(activity.seconds_left)} left for this study")
        self._table.entitle(title)
        self.set_class(job is not None and bool(job.remark), "remarked")
        self.job_log.show(job)
        super().redraw()

    def hints(self) -> list[tuple[str, str]]:
        if self.has_class("zoomed"):
            return [("Esc", "back to the jobs"), ("↑↓", "scroll"), ("g", "start"), ("G", "follow the end")]
        paused = self.session.activity and self.session.activity.mode != "open"
        return [(name, "resume" if name == "p" and paused else hint) for name, hint in super().hints()]

    def copied(self) -> str:
        return "\n".join(self.job_log.stretch.lines)

    def action_move(self, rows: int) -> None:
        if self.has_class("zoomed"):
            self.job_log.move(rows)
        elif job := self.selected:
            self._chosen = self.jobs[max(0, min(self.jobs.index(job) + rows, len(self.jobs) - 1))].id
            self.redraw()

    def action_page(self, pages: int) -> None:
        self.action_move(
            pages * max(1, (self.job_log if self.has_class("zoomed") else self._table).size.height - 2)
        )

    def action_zoom(self) -> None:
        if job := self.selected:
            self._chosen = job.id
        self.set_class(job is not None and not self.has_class("zoomed"), "zoomed")
        self.job_log.follow()
        self.screen.refresh_bindings()

    def action_back(self) -> None:
        if self.has_class("zoomed"):
            self.action_zoom()
        else:
            self._chosen = None
            self.redraw()

    def action_cancel(self) -> None:
        if job := self._job_that_is(*_UNFINISHED):
            whose = "" if job.study == str(self.session.path) else f" of {job.study}"
            self._cancel(f"Cancel job {job.id}, {job.title}{whose}?", [job.id])

    def action_cancel_all(self) -> None:
        name = str(self.session.path)
        if ids := [job.id for job in self.jobs if job.study == name and job.state in _UNFINISHED]:
            self._cancel(f"Cancel this study's {pluralize(len(ids), 'unfinished job')}?", ids)
        else:
            self.say("This study has no job to cancel.")

    def action_retry(self) -> None:
        if job := self._job_that_is("failed", "cancelled"):
            self._act(f"Job {job.id} is queued again.", Executor.retry, [job.id])

    def action_front(self) -> None:
        if job := self._job_that_is("queued"):
            self._act(f"Job {job.id} runs next, after what it needs.", Executor.move_to_front, job.id)

    def action_pause(self) -> None:
        if (activity := self.session.activity) and activity.mode == "open":
            self._act("The queue pauses once the running job has finished.", Executor.set_mode, "paused")
        else:
            self._act("The queue goes on.", Executor.set_mode, "open")

    def action_stop(self) -> None:
        body = [
            "The running job saves first. All jobs stay queued, other studies' too, and p lets them go on."
        ]
        stop = partial(self._act, "The worker stops once its job has saved.", Executor.set_mode, "stopped")
        confirm(self.app, "Stop the worker and free the GPU?", body, "stop", stop)

    def _job_that_is(self, *states: str) -> JobStatus | None:
        if (job := self.selected) is None:
            self.say("There is no job. Press r to run the study.")
        elif job.state not in states:
            self.say(
                f"Job {job.id} is {job.state}. That is for a job that is {join_names(states, last='or')}."
            )
        else:
            self._chosen = job.id
            return job
        return None

    def _cancel(self, question: str, ids: list[int]) -> None:
        cancel = partial(
            self._act, "Cancelled. R retries a job, and r runs all that is left.", Executor.cancel, ids
        )
        body = [question, "Any job that depends on a cancelled one is cancelled too. What was saved is kept."]
        confirm(self.app, "Cancel", body, "yes, cancel", cancel)

    @work
    async def _act(self, done: str, action: Callable[..., object], *arguments: Any) -> None:
        if await self.attempt(self.session.helpers.quick.do(call_executor, action.__name__, *arguments)):
            self.say(done)
        self.session.refresh()

    def _draw_jobs(self, width: int, height: int) -> Drawing:
        session, jobs, selected = self.session, self.jobs, self.selected
        if selected is None:
            whole = session.study.versions and session.results and not session.results.jobs
            advice = (
                "Nothing is left to run. Press 4 for the verdict." if whole else "Press r to run the study."
            )
            yield from notice(session.snapshot.queue_error or f"No jobs. {session.advice or advice}")
            return
        shown = window(len(jobs), jobs.index(selected), height - 1, self._top)
        self._top = shown.start
        others = any(job.study != str(session.path) for job in jobs)
        fixed = [-max(3, len(str(max(job.id for job in jobs)))), 11, 8 * others]
        work = min(max(len(job.title) for job in jobs) + 3, width - 37 - 9 * others)
        count = max(4, *(2 * len(str(job.total)) + 1 for job in jobs))
        room = width - sum(abs(w) + bool(w) for w in fixed) - work - count - 12
        bar = max(0, min(room, 24))
        widths = [*fixed, work, bar, -count, -6, (room - bar - 1) * (room - bar > 16)]
        heads = ["job", "state", "study", "work", "", "done", "left", "note"]
        yield row([Text(head, "muted") for head in heads], widths)
        for job in jobs[shown.start : shown.stop]:
            yield row(self._cells(job, work, bar), widths, job is selected)

    def _cells(self, job: JobStatus, work: int, bar: int) -> list[Text | str]:
        mark, style = STATES[job.state]
        filled = bar * job.done // max(job.total, 1)
        return [
            str(job.id),
            Text(f"{mark} {'blocked' if job.blocked_by else 'waiting' if job.waiting else job.state}", style),
            one_line((job.study or "").rpartition(os.sep)[2]),
            self._title(job, work),
            Text.assemble(("━" * filled, style), ("┈" * (bar - filled), "line")),
            f"{job.done}/{job.total}",
            format_duration(job.seconds_left) if job.seconds_left else "",
            one_line(job.remark or "", "warn"),
        ]

    def _title(self, job: JobStatus, width: int) -> Text:
        """A long arm's name gives way to its seed."""
        kind, _, rest = job.title.partition(" ")
        protocol, arm = self.session.protocol, rest.partition("/")[0]
        if (excess := len(rest) + 8 - width) > 0 and "/" in rest:
            rest = f"{arm[: -excess - 1]}…{rest.removeprefix(arm)}"
        if protocol and job.study == str(self.session.path) and arm in protocol.rewards:
            return Text(f"{kind:5} ") + theme.arm(protocol, arm, rest)
        return one_line(f"{kind:7} {rest}".rstrip())

    def _draw_remark(self, *_: int) -> Iterator[Text]:
        if (job := self.selected) and job.remark:
            yield plain(f"Job {job.id}: {job.remark}", "bad" if job.state == "failed" else "warn")
