"""What else training did: its effect on each control, and on whether any sample of an item is right."""

from dataclasses import dataclass

from shamrun.engine.core import MAIN, NOTHING
from shamrun.engine.verdict.evidence import Evidence
from shamrun.engine.verdict.intervals import Interval
from shamrun.engine.verdict.scores import Outcome


@dataclass(frozen=True)
class SideEffect:
    """Main's change on one control."""

    outcome: str
    before: float
    after: float
    change: Interval

    @property
    def is_loss(self) -> bool:
        return self.change.high < 0


@dataclass(frozen=True)
class Sharpening:
    """Main's pass@k on the target, where it rose by less than half as much as the mean score."""

    k: int
    before: float
    after: float


def side_effects(evidence: Evidence) -> tuple[SideEffect, ...]:
    changes = ((control, control.final[NOTHING]) for control in evidence.controls)
    return tuple(
        SideEffect(c.name, c.baseline, c.baseline + change.estimate, change) for c, change in changes
    )


def sharpening(target: Outcome, gain: Interval) -> Sharpening | None:
    """A model that only became more sure of what it knew solves few items that it could not solve before."""
    if target.answers_to_an_item == 1 or gain.low <= 0:
        return None
    before, after = (target.arms[MAIN][:, [0, -1]] > 0).mean(axis=(0, 2)).tolist()
    return (
        Sharpening(target.answers_to_an_item, before, after) if after - before < gain.estimate / 2 else None
    )
