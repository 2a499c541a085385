"""What the workbench knows of anything that is open: its results, and the cursor on them."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from shamrun.app.workbench.backstage import Backstage
from shamrun.engine.errors import UserError
from shamrun.engine.files import stamp
from shamrun.engine.overview.account import Account
from shamrun.engine.overview.plots import Layout, Plot
from shamrun.engine.overview.survey import HEAVY, FileSurvey, take_file_survey
from shamrun.engine.protocol.schema import Protocol
from shamrun.engine.sources import ScoresFile, Source
from shamrun.engine.words import MAIN, RunId

T = TypeVar("T")
POLL_SECONDS = 1.0


@dataclass(frozen=True)
class Engine:
    quick: Backstage = field(default_factory=Backstage)
    """For the queue and the protocol, which must not wait for the other's imports."""
    results: Backstage = field(default_factory=lambda: Backstage(HEAVY, {"OPENBLAS_NUM_THREADS": "1"}))


class Viewing(ABC):
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.account: Account | None = None
        self.trouble: str | None = None
        """Why the results cannot be read."""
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

    @abstractmethod
    async def watch_results(self, changed: Callable[[], None]) -> None: ...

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
    def decided(self) -> Account | None:
        return self.account

    @property
    def verdict_so_far(self) -> str:
        return "unreadable" if self.trouble else self.decided.headline if self.decided else "reading…"

    @property
    def obstacle(self) -> str | None:
        """Why there are no results to show, with what to do."""
        return self.trouble or (None if self.plots else "Reading the results…")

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


class FileViewing(Viewing):
    def __init__(self, file: ScoresFile, engine: Engine) -> None:
        super().__init__(engine)
        self._file = file
        self._survey: FileSurvey | None = None

    @property
    def source(self) -> ScoresFile:
        return self._file

    @property
    def layout(self) -> Layout:
        assert self._survey
        return self._survey.layout

    @property
    def has_layout(self) -> bool:
        return self._survey is not None

    @property
    def plots(self) -> list[Plot]:
        return self._survey.plots if self._survey else []

    @property
    def advice(self) -> str:
        return "Press 4 to see what the file lacks." if self.account and self.account.is_unfinished else ""

    async def watch_results(self, changed: Callable[[], None]) -> None:
        ask, seen = self.engine.results.ask, None
        while True:
            before, marks = (self._survey, self.trouble), None
            try:
                if (marks := await ask(stamp, self.path)) != seen:
                    self._survey, self.trouble = await ask(take_file_survey, self._file), None
            except UserError as error:
                self._survey, self.trouble = None, str(error)
            self.account, seen = self._survey.account if self._survey else None, marks
            if (self._survey, self.trouble) != before:
                changed()
            await asyncio.sleep(POLL_SECONDS)


def cycled(values: list[T], current: T | None, by: int) -> T:
    return values[(values.index(current) + by) % len(values) if current in values else 0]
