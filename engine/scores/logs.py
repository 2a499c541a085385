"""The parts of an evaluation log that shamrun uses, whichever tool wrote it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class Measure(NamedTuple):
    """One way in which a log scores its items."""

    metric: str
    """A metric or, in Inspect, a scorer."""
    filter: str = ""
    """The filter with which lm-evaluation-harness extracted the answer, such as ``strict-match``."""

    def __str__(self) -> str:
        return f"{self.metric} with the filter {self.filter}" if self.filter else self.metric


@dataclass(frozen=True)
class EvalLog:
    """The questions and scores in one log."""

    path: Path
    task: str
    questions: dict[str, str | None] = field(default_factory=dict)
    """Every item that should have a score, with a hash of what was asked, if the log records that."""
    values: dict[Measure, dict[str, list[object]]] = field(default_factory=dict)
    """For each measure and item, a value for each time that the item was answered."""
    repeats: int = 1
    """How many values each item should have."""
    warnings: list[str] = field(default_factory=list)
