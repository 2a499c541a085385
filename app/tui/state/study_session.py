"""What the workbench knows about the open study, and the loop that keeps it up to date."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any

from shamrun.app.tui.state.session import POLL_SECONDS, Helpers, Session, SessionChanged
from shamrun.engine.core import RunId, UserError, pluralize
from shamrun.engine.protocol import Protocol
from shamrun.engine.study import Study
from shamrun.engine.views import (
    FileStamps,
    Plot,
    QueueActivity,
    StudyResults,
    StudySnapshot,
    VerdictSummary,
    poll_study,
    read_study_results,
    read_verdict_summary,
)

# Between two polls the loop rests this many times as long as a poll takes, so that it uses little CPU.
_IDLE_REST = 200
_BUSY_REST = 40
_RETRY_SECONDS = 4


class StudySession(Session):
    """The session of a study. Its state is one ``StudySnapshot``, which is replaced and never changed."""

    def __init__(self, study: Study, helpers: Helpers) -> None:
        super().__init__(helpers)
        self.snapshot = StudySnapshot(study)
        self.busy: str | None = None
        """What the workbench is doing to start the study."""
        self._poll_now = asyncio.Event()
        self._reading: asyncio.Task[None] | None = None

    @property
    def study(self) -> Study:
        """The study, with the versions that were frozen when it was last read."""
        return self.snapshot.study

    @property
    def activity(self) -> QueueActivity | None:
        """The state of the queue, once it has been read."""
        return self.snapshot.activity

    @property
    def results(self) -> StudyResults | None:
        """The study's results, once they have been read."""
        return self.snapshot.results

    @property
    def verdict_summary(self) -> VerdictSummary | None:
        return self.snapshot.verdict

    @property
    def error(self) -> str | None:
        return self.snapshot.results_error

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
        return self.results.plots if self.results else []

    @property
    def waiting(self) -> list[RunId]:
        return self.results.waiting if self.results else []

    @property
    def not_needed(self) -> list[RunId]:
        return self.results.not_needed if self.results else []

    @property
    def decided(self) -> VerdictSummary | None:
        """The account of a study that lacks nothing."""
        whole = (
            self.results
            and not self.results.waiting
            and self.verdict_summary
            and not self.verdict_summary.is_unfinished
        )
        return self.verdict_summary if whole else None

    @property
    def is_stalled(self) -> bool:
        """Whether work is left that no job is going to do."""
        if not self.snapshot.results_are_current or (self.activity and self.activity.is_active):
            return False
        return bool(self.results and self.results.jobs)

    @property
    def verdict_so_far(self) -> str:
        if not self.error and not self.study.versions:
            return "not run"
        return (
            f"waiting for {pluralize(len(self.waiting), 'run')}" if self.waiting else super().verdict_so_far
        )

    @property
    def obstacle(self) -> str | None:
        if not self.error and not self.study.versions:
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
        """Take up a study that has just been frozen or amended."""
        if study.versions != self.study.versions:
            self.snapshot = replace(self.snapshot, study=study)
            self.forget_results()

    def forget_results(self) -> None:
        """Drop the results, which no longer hold after an amendment or once some are to be redone."""
        if self._reading:
            self._reading.cancel()
        self.snapshot = replace(self.snapshot, results=None, results_stamps=None, verdict=None)

    def set_busy(self, what: str | None) -> None:
        """Say in the header what the workbench is waiting for."""
        self.busy = what
        self._publish(SessionChanged(results_changed=False))

    def refresh(self) -> None:
        """Poll at once, because the queue or the study has just been changed."""
        self._poll_now.set()

    async def _keep_current(self) -> None:
        """Poll the queue and the files. Results that have changed are read without holding up the polls."""
        try:
            while True:
                self._poll_now.clear()
                seconds = await self._poll()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._poll_now.wait(), seconds)
        finally:
            if self._reading:
                self._reading.cancel()

    async def _poll(self) -> float:
        """Poll once, and return the seconds to rest before the next poll."""
        try:
            poll = await self.helpers.quick.ask(poll_study, self.path)
        except UserError as error:
            self._update(
                activity=None, results=None, verdict=None, results_stamps=None, results_error=str(error)
            )
            return _RETRY_SECONDS
        self._update(activity=poll.activity, queue_error=poll.queue_error, stamps=poll.stamps)
        is_reading = self._reading is not None and not self._reading.done()
        if poll.stamps != self.snapshot.results_stamps and not is_reading:
            self._reading = asyncio.create_task(self._read_results(poll.stamps))
        is_moving = is_reading or (poll.activity and poll.activity.running)
        return max(POLL_SECONDS, poll.cpu_seconds * (_BUSY_REST if is_moving else _IDLE_REST))

    async def _read_results(self, stamps: FileStamps) -> None:
        """Read the results and then, if the files that it depends on have changed, the verdict."""
        ask, before = self.helpers.results.ask, self.snapshot.results_stamps
        verdict = self.snapshot.verdict
        needs_verdict = before is None or stamps.results != before.results
        if needs_verdict and verdict and not verdict.is_unfinished:
            verdict = None  # it must not be shown beside results that it has not seen
        try:
            results = await ask(read_study_results, self.path)
            if not self.error:  # after an error, nothing is shown until all of it can be read
                self._update(study=results.study, results=results, results_stamps=stamps, verdict=verdict)
            if needs_verdict and results.study.versions:
                verdict = await ask(read_verdict_summary, self.path)
        except UserError as error:
            self._update(results=None, verdict=None, results_stamps=None, results_error=str(error))
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            self._update(
                study=results.study,
                results=results,
                results_stamps=stamps,
                verdict=verdict,
                results_error=None,
            )

    def _update(self, **changes: Any) -> None:
        """Replace the snapshot, and tell the screen if anything that it shows has changed."""
        old = self.snapshot
        new = self.snapshot = replace(old, **changes)
        if (
            new.results is not old.results
            or new.verdict is not old.verdict
            or new.results_error != old.results_error
        ):
            self._publish(SessionChanged(results_changed=True))
        elif _queue_state(new) != _queue_state(old):
            self._publish(SessionChanged(results_changed=False))


def _queue_state(snapshot: StudySnapshot) -> object:
    return snapshot.activity, snapshot.queue_error, snapshot.results_are_current
