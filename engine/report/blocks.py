"""What a report is made of. Every string is plain text, and each format escapes it in its own way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure as Canvas

from shamrun.engine.views import Sentence


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Bullets:
    points: Sequence[str]


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Figure:
    name: str
    """For its file."""
    caption: str
    draw: Callable[[Canvas], None]


Block = Sentence | Table | Bullets | Code | Figure


@dataclass(frozen=True)
class Report:
    title: str
    word: str
    """promoted, rejected, inconclusive or unfinished."""
    headline: str
    claim: str
    sections: dict[str, list[Block]]

    @property
    def figures(self) -> list[Figure]:
        return [block for blocks in self.sections.values() for block in blocks if isinstance(block, Figure)]
