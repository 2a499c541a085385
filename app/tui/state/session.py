"""What the workbench knows of anything that is open: its results, and the cursor on them."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from textual.message import Message

from shamrun.app.tui.state.helper_process import HelperProcess
from shamrun.engine.core import MAIN, RunId, UserError, file_stamp
from shamrun.engine.protocol import Protocol
from shamrun.engine.study import ScoresFile, Source
from shamrun.engine.views import (
    HEAVY,
    Layout,
    Plot,
    ScoresFileResults,
    VerdictSummary,
    read_scores_file_results,
)

T = TypeVar("T")
POLL_SECONDS = 1.0


@dataclass(frozen=True)
class Helpers:
    quick: HelperProcess = field(default_factory=HelperProcess)
    """For the queue and the protocol, which must not wait for the other's imports."""
    results: HelperProcess = field(
        default_factory=lambda: HelperProcess(HEAVY, {"OPENBLAS_NUM_THREADS": "1"})
    )


class SessionChanged(Message):
    """Tells the screen that a session has new state to show."""

    def __init__(self, results_changed: bool) -> None:
        super().__init__()
        self.results_changed = results_changed
        """If false, only the state of the queue has changed."""


class Session(ABC):
    def __init__(self, helpers: Helpers) -> None:
        self.helpers = helpers
        self._publish: Callable[[SessionChanged], object] = lambda _: None
        self._run: RunId | None = None
        self._step: int | None = None

    @property
    @abstractmethod
    def source(self) -> Source: ...

    @property
    @abstractmethod
    def layout(self) -> Protocol | Layout:
        """Only to be asked for where ``has_layout``."""

    @property
    @abstractmethod
    def has_layout(self) -> bool: ...

    @property
    @abstractmethod
    def plots(self) -> list[Plot]: ...

    @property
    @abstractmethod
    def verdict_summary(self) -> VerdictSummary | None:
        """The verdict on the results so far, once it has been computed."""

    @property
    @abstractmethod
    def error(self) -> str | None:
        """Why the results cannot be read."""

    @abstractmethod
    async def _keep_current(self) -> None: ...

    async def watch(self, publish: Callable[[SessionChanged], object]) -> None:
        """Keep the session up to date until this is cancelled, and publish each change."""
        self._publish = publish
        await self._keep_current()

    @property
    def path(self) -> Path:
        return self.source.path

    @property
    def waiting(self) -> list[RunId]:
        """The runs that are yet to be made whole."""
        return []

    @property
    def not_needed(self) -> list[RunId]:
        """The runs of the layout that will not be made."""
        return []

    @property
    def decided(self) -> VerdictSummary | None:
        return self.verdict_summary

    @property
    def verdict_so_far(self) -> str:
        return "unreadable" if self.error else self.decided.headline if self.decided else "reading…"

    @property
    def obstacle(self) -> str | None:
        """Why there are no results to show, with what to do."""
        return self.error or (None if self.plots else "Reading the results…")

    @property
    def advice(self) -> str:
        """What to do about results that are missing."""
        return ""

    @property
    def run(self) -> RunId:
        layout, run = self.layout, self._run
        return (
            run
            if run and run.arm in layout.rewards and run.seed in layout.seeds
            else RunId(MAIN, layout.seeds[0])
        )

    @property
    def step(self) -> int:
        """Until it is moved, the cursor follows the run's latest eval."""
        if self._step in self.layout.checkpoints:
            return self._step
        curves = self.plots[0].curves if self.plots else []
        return max((max(c.marks) for c in curves if (c.arm, c.seed) == self.run), default=0)

    def move_step(self, by: int) -> None:
        steps = self.layout.checkpoints
        self._step = steps[max(0, min(steps.index(self.step) + by, len(steps) - 1))]

    def move_run(self, arms: int, seeds: int) -> None:
        layout, run = self.layout, self.run
        self._step = self.step
        self._run = RunId(cycled([*layout.rewards], run.arm, arms), cycled([*layout.seeds], run.seed, seeds))


class ScoresFileSession(Session):
    def __init__(self, file: ScoresFile, helpers: Helpers) -> None:
        super().__init__(helpers)
        self._file = file
        self._results: ScoresFileResults | None = None
        self._error: str | None = None

    @property
    def verdict_summary(self) -> VerdictSummary | None:
        return self._results.verdict_summary if self._results else None

    @property
    def error(self) -> str | None:
        return self._error

    @property
    def source(self) -> ScoresFile:
        return self._file

    @property
    def layout(self) -> Layout:
        assert self._results
        return self._results.layout

    @property
    def has_layout(self) -> bool:
        return self._results is not None

    @property
    def plots(self) -> list[Plot]:
        return self._results.plots if self._results else []

    @property
    def advice(self) -> str:
        return (
            "Press 4 to see what the file lacks."
            if self.verdict_summary and self.verdict_summary.is_unfinished
            else ""
        )

    async def _keep_current(self) -> None:
        ask, last_stamp = self.helpers.results.ask, None
        while True:
            before, stamp = (self._results, self._error), None
            try:
                stamp = await ask(file_stamp, self.path)
                if stamp != last_stamp:
                    self._results, self._error = await ask(read_scores_file_results, self._file), None
            except UserError as error:
                self._results, self._error = None, str(error)
            last_stamp = stamp
            if (self._results, self._error) != before:
                self._publish(SessionChanged(results_changed=True))
            await asyncio.sleep(POLL_SECONDS)


def cycled(values: list[T], current: T | None, by: int) -> T:
    return values[(values.index(current) + by) % len(values) if current in values else 0]
