"""The types that describe an instrument's method and its result to the user."""

from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel


class MethodDescription(NamedTuple):
    """What a method is called, what it tests, and what it cannot show."""

    name: str
    rung: str
    """Its level in Pearl's causal hierarchy: 1 observes, 2 intervenes, 3 asks about counterfactuals."""
    tests: str
    """The question that the method answers."""
    limit: str
    """What it cannot show, worded to follow "It does not show"."""

    def as_json(self) -> dict[str, str]:
        """The description as every instrument's ``--json`` prints it."""
        return {"name": self.name, "rung": self.rung, "tests": self.tests, "limit": self.limit}

    def __str__(self) -> str:
        return f"{self.name}, {self.rung}: {self.tests} It does not show {self.limit}."


OBSERVATION = "rung 1 (observation)"
INTERVENTION = "rung 2 (intervention)"
NO_GAP_NOTE = "The gap is not clearly different from zero, so these are raw effects, not shares of it."


@dataclass(frozen=True)
class InstrumentSummary:
    """The result of a standard instrument, as the command and the workbench show it."""

    title: str
    sentences: list[str]
    columns: list[str]
    rows: list[list[str]]
    description: MethodDescription
    document: BaseModel
    """What ``--json`` prints."""
