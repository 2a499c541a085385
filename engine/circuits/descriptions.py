"""How figures are written, what each instrument is called, and what it does not establish."""

from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel


class MethodDescription(NamedTuple):
    name: str
    rung: str
    tests: str
    limit: str

    def as_json(self) -> dict[str, str]:
        """The description as every instrument's ``--json`` prints it."""
        return {"name": self.name, "rung": self.rung, "tests": self.tests, "limit": self.limit}

    def __str__(self) -> str:
        return f"{self.name}, {self.rung}: {self.tests} It does not show {self.limit}."


INTERVENTION = "rung 2 (intervention)"
NO_GAP_NOTE = "The gap cannot be told from zero, so these are raw effects and not shares of it."


OBSERVATION = "rung 1 (observation)"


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
