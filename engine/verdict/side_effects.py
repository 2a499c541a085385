"""What else training did: its effect on each control, and on the target's pass@k."""

from dataclasses import dataclass

from shamrun.engine.core import MAIN, NO_PLACEBO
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
        """Whether the control clearly fell."""
        return self.change.high < 0


@dataclass(frozen=True)
class Sharpening:
    """Main's pass@k on the target, before and after a gain that mostly made the model more consistent."""

    k: int
    before: float
    after: float


def side_effects(evidence: Evidence) -> tuple[SideEffect, ...]:
    """Main's change on each control."""
    return tuple(
        SideEffect(
            outcome=control.name,
            before=control.baseline,
            after=control.baseline + control.final[NO_PLACEBO].estimate,
            change=control.final[NO_PLACEBO],
        )
        for control in evidence.controls
    )


def find_sharpening(target: Outcome, gain: Interval) -> Sharpening | None:
    """Main's pass@k, if there is a clear gain and pass@k rose by less than half of it.

    Such a model has mostly become more sure of what it knew, and solves few items that it could not before.
    """
    if target.samples_per_item == 1 or gain.low <= 0:
        return None
    has_right_sample = target.arms[MAIN][:, [0, -1]] > 0
    before, after = has_right_sample.mean(axis=(0, 2)).tolist()
    if after - before < gain.estimate / 2:
        return Sharpening(k=target.samples_per_item, before=before, after=after)
    return None
