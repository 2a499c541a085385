"""What is kept of a log, whichever tool wrote it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class Measure(NamedTuple):
    metric: str
    filter: str = ""

    def __str__(self) -> str:
        return f"{self.metric} with the filter {self.filter}" if self.filter else self.metric


@dataclass(frozen=True)
class EvalLog:
    path: Path
    task: str
    questions: dict[str, str | None] = field(default_factory=dict)
    """Every item that should have a score, with a hash of what was asked, if the log tells."""
    values: dict[Measure, dict[str, list[object]]] = field(default_factory=dict)
    """For each item, a value for each time that it was answered."""
    repeats: int = 1
    """How many values each item should have."""
    remarks: list[str] = field(default_factory=list)
