"""What the workbench knows of the open study, and the loops that keep that current."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from shamrun.app.workbench.viewing import POLL_SECONDS, Engine, Viewing
from shamrun.engine.errors import UserError
from shamrun.engine.overview.account import Account
from shamrun.engine.overview.activity import Activity, take_activity
from shamrun.engine.overview.plots import Plot
from shamrun.engine.overview.survey import Survey, take_account, take_marks, take_survey
from shamrun.engine.protocol.schema import Protocol
from shamrun.engine.study.folder import Study
from shamrun.engine.words import RunId, counted

# Between looks, a loop rests this many times as long as its last look took.
_IDLE_REST, _BUSY_REST = 200, 40


class Session(Viewing):
    def __init__(self, study: Study, engine: Engine) -> None:
        super().__init__(engine)
        self.study = study
        self.survey: Survey | None = None
        self.activity: Activity | None = None
        self.queue_trouble: str | None = None
        self.busy: str | None = None
        """What the workbench is doing to start the study."""
        self._queue_changed: Callable[[], None] = lambda: None
        self._is_behind = False
        """Whether the study's jobs have moved since its results were last looked at."""
        self._stirred = asyncio.Event()
        self._nudged = asyncio.Event()

    @property
    def source(self) -> Study:
        return self.study

    @property
    def protocol(self) -> Protocol | None:
        return self.study.protocol if self.study.versions else None

    @property
    def layout(self) -> Protocol:
        return self.study.protocol

    @property
    def has_layout(self) -> bool:
        return bool(self.study.versions)

    @property
    def plots(self) -> list[Plot]:
        return self.survey.plots if self.survey else []

    @property
    def waiting(self) -> list[RunId]:
        return self.survey.waiting if self.survey else []

    @property
    def not_needed(self) -> list[RunId]:
        return self.survey.not_needed if self.survey else []

    @property
    def decided(self) -> Account | None:
        """The account of a study that lacks nothing."""
        whole = self.survey and not self.survey.waiting and self.account and not self.account.is_unfinished
        return self.account if whole else None

    @property
    def is_stalled(self) -> bool:
        """Whether work is left that no job is going to do."""
        idle = not (self._is_behind or (self.activity and self.activity.is_active))
        return idle and bool(self.survey and self.survey.jobs)

    @property
    def verdict_so_far(self) -> str:
        if not self.trouble and not self.study.versions:
            return "not run"
        return f"waiting for {counted(len(self.waiting), 'run')}" if self.waiting else super().verdict_so_far

    @property
    def obstacle(self) -> str | None:
        if not self.trouble and not self.study.versions:
            return "This study has not been run. Press 1 to read its protocol, and r to freeze and run it."
        return super().obstacle

    @property
    def advice(self) -> str:
        if self.busy:
            return f"{self.busy.capitalize()}…"
        if self.activity and self.activity.is_active:
            if self.activity.mode != "open":
                return f"The queue is {self.activity.mode}. Press 2, then p, to let it go on."
            return "The jobs are under way, and this fills in as they go. Press 2 to watch them."
        if self.activity and any(job.state == "failed" for job in self.activity.own):
            return "A job has failed. Press 2 to read why, or r to try again."
        return "Press r to run what is missing." if self.is_stalled else ""

    def adopt(self, study: Study) -> None:
        if study.versions != self.study.versions:
            self.study = study
            self.forget_results()

    def forget_results(self) -> None:
        """What was known of them no longer holds after an amendment, or once some are to be redone."""
        self.survey, self.account = None, None

    def work_on(self, what: str | None) -> None:
        """Say in the header what is being waited for."""
        self.busy = what
        self._queue_changed()

    def nudge(self) -> None:
        """Look at the queue now, since it has just been changed."""
        self._nudged.set()

    async def watch_queue(self, changed: Callable[[], None]) -> None:
        self._queue_changed = changed
        while True:
            self._nudged.clear()
            before, cost = (self.activity, self.queue_trouble), 0.0
            try:
                self.activity, cost = await self.engine.quick.ask(take_activity, self.path)
                self.queue_trouble = None
            except UserError as error:
                self.activity, self.queue_trouble = None, str(error)
            if (self.activity, self.queue_trouble) != before:
                if before[0] and self.activity and before[0].own != self.activity.own:
                    self._is_behind = True
                    self._stirred.set()
                changed()
            moving = self.activity and self.activity.running
            await _rest(self._nudged, max(POLL_SECONDS, cost * (_BUSY_REST if moving else _IDLE_REST)))

    async def watch_results(self, changed: Callable[[], None]) -> None:
        ask, seen, cost = self.engine.results.ask, None, 0.0
        while True:
            self._stirred.clear()
            try:
                marks, cost = await ask(take_marks, self.path)
                if marks != seen:
                    if is_new := seen is None or marks.results != seen.results:
                        self.nudge()  # the job that wrote them may have ended
                    survey = await ask(take_survey, self.path)
                    self.study = survey.study
                    if is_new and self.account and not self.account.is_unfinished:
                        self.account = None  # it must not stand beside results that it has not seen
                    if not self.trouble:
                        self.survey = survey
                        changed()
                    if is_new and self.study.versions:
                        self.account = await ask(take_account, self.path)
                    self.survey, self.trouble, seen = survey, None, marks
                    changed()
            except UserError as error:
                seen, cost = None, max(cost, 0.025)
                if str(error) != self.trouble:
                    self.survey, self.account, self.trouble = None, None, str(error)
                    changed()
            if self._is_behind and not self._stirred.is_set():
                self._is_behind = False
                self._queue_changed()
            await asyncio.sleep(max(POLL_SECONDS, cost * _BUSY_REST))
            await _rest(self._stirred, cost * _IDLE_REST - POLL_SECONDS)


async def _rest(until: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(until.wait(), max(seconds, 0))
