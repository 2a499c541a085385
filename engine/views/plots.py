"""What a chart shows, apart from how it is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Literal, NamedTuple

from shamrun.engine.core import MAIN, RunId
from shamrun.engine.protocol import REWARD_KINDS, Reward

Unit = Literal["rate", "points", "number"]
View = Literal["target", "time series", "difference", "control", "training"]


class Point(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None
    seeds: int = 1


@dataclass(frozen=True)
class Curve:
    arm: str
    seed: int | None
    """``None`` for the mean over seeds."""
    marks: dict[int, Point]
    """At the checkpoints that have a value."""
    lines: list[list[tuple[float, float]]]
    label: str = ""
    """By default the arm's name."""


@dataclass(frozen=True)
class Plot:
    view: View
    title: str
    unit: Unit
    caption: str
    """What is drawn or, where there are no curves, why not."""
    curves: list[Curve]
    least_span: float = 0.0
    """The height below which a chart would make noise look like a change."""
    onset: int | None = None
    terms: dict[str, dict[str, Point]] = field(default_factory=dict)
    """The coefficients of each fitted series."""


@dataclass(frozen=True)
class Layout:
    """What charts need to know of a scores file. A protocol has the same attributes."""

    rewards: dict[str, Reward]
    """For each arm's colour and marker alone."""
    run_ids: list[RunId]
    checkpoints: tuple[int, ...]

    @classmethod
    def of(cls, runs: Sequence[RunId], checkpoints: tuple[int, ...]) -> "Layout":
        looks = [*REWARD_KINDS]
        ordered = sorted(runs, key=lambda run: run.arm != MAIN)
        rewards = dict.fromkeys((run.arm for run in ordered), looks[0])
        return cls(rewards | dict(zip([*rewards][1:], cycle(looks[1:]))), ordered, checkpoints)

    @property
    def seeds(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys(run.seed for run in self.run_ids))


def joined(arm: str, seed: int | None, marks: dict[int, Point], label: str = "") -> Curve:
    return Curve(arm, seed, marks, [[(step, point.value) for step, point in marks.items()]], label)
