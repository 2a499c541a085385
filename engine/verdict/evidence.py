"""The comparisons that the gates read, computed once from the scores (section 4 of docs/decision-rule.md).

A comparison is main's mean change minus one placebo's, or minus nothing. Its value is called main's lead.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from shamrun.engine.core import MAIN, NO_PLACEBO
from shamrun.engine.verdict.intervals import (
    Interval,
    arm_change,
    assuming_seed_sd,
    contrast,
    first_to_last_weights,
)
from shamrun.engine.verdict.placebos import PlaceboScreening
from shamrun.engine.verdict.scores import Outcome

MIN_LATE_LEAD_SHARE = 0.1
"""In gate (c), the lead at the late checkpoints must exceed this share of the final lead.

So a large error in the last eval cannot pass on the strength of a small real lead.
"""
Comparisons = dict[str, Interval]
"""Main against ``nothing``, which means against its baseline, and then against each placebo by name."""


@dataclass(frozen=True)
class ControlEvidence:
    """The comparisons on one negative control."""

    name: str
    baseline: float
    """Main's rate on this control at step 0."""
    final: Comparisons
    """c, the comparisons on this control at the last checkpoint."""


@dataclass(frozen=True)
class Evidence:
    """All the numbers that the gates read."""

    final: Comparisons
    """g, the comparisons on the target at the last checkpoint."""
    lasting: Comparisons
    """late - g/10: the mean lead at the late checkpoints, minus ``MIN_LATE_LEAD_SHARE`` of the final lead."""
    late_steps: tuple[int, ...]
    """The steps of the late checkpoints."""
    controls: tuple[ControlEvidence, ...]
    baseline: float
    """Main's rate on the target at step 0."""
    units: float
    """n, the effective number of the target's independent items or clusters."""
    runs: dict[str, int]
    """The number of runs that count, for each placebo that trained. Under ``nothing`` it has main's."""

    @property
    def gain(self) -> Interval:
        """Main's change on the target, from step 0 to the last checkpoint."""
        return self.final[NO_PLACEBO]

    @property
    def seeds(self) -> int:
        """The number of main's runs."""
        return self.runs[NO_PLACEBO]

    def assuming_seed_sd(self, sd: float) -> "Evidence":
        """The same evidence, if each arm that has one seed were known to have this SD between seeds."""

        def widen(comparisons: Comparisons) -> Comparisons:
            return {name: assuming_seed_sd(interval, sd) for name, interval in comparisons.items()}

        controls = tuple(replace(control, final=widen(control.final)) for control in self.controls)
        return replace(self, final=widen(self.final), lasting=widen(self.lasting), controls=controls)


def late_checkpoints(steps: Sequence[int]) -> list[int]:
    """The indices of the checkpoints in the last third of training, without the last checkpoint.

    If there is none, it is the checkpoint before the last, unless that is step 0.
    """
    inner = list(range(1, len(steps) - 1))
    in_last_third = [index for index in inner if 3 * steps[index] >= 2 * steps[-1]]
    return in_last_third or inner[-1:]


def gather_evidence(screening: PlaceboScreening, level: float) -> Evidence:
    """Compute every comparison that the gates read, with intervals at this confidence level."""

    def comparisons(outcome: Outcome, weights: Float[np.ndarray, " steps"]) -> Comparisons:
        main_change = arm_change(outcome, MAIN, weights)
        leads = {NO_PLACEBO: contrast(outcome, [(1, main_change)], level)}
        for placebo in screening.placebos:
            placebo_change = arm_change(outcome, placebo, weights)
            leads[placebo] = contrast(outcome, [(1, main_change), (-1, placebo_change)], level)
        return leads

    target = screening.scores.target
    late = late_checkpoints(target.steps)
    controls = tuple(
        ControlEvidence(
            name=control.name,
            baseline=control.rate(MAIN, 0),
            final=comparisons(control, first_to_last_weights(control)),
        )
        for control in screening.scores.controls
    )
    return Evidence(
        final=comparisons(target, first_to_last_weights(target)),
        lasting=comparisons(target, _lasting_weights(target, late)) if late else {},
        late_steps=tuple(target.steps[index] for index in late),
        controls=controls,
        baseline=target.rate(MAIN, 0),
        units=target.units.effective_count,
        runs={NO_PLACEBO if arm == MAIN else arm: count for arm, count in screening.runs.items()},
    )


def _lasting_weights(target: Outcome, late: list[int]) -> Float[np.ndarray, " steps"]:
    """The weights over checkpoints that give late - g/10, with both measured from step 0."""
    weights: np.ndarray = -MIN_LATE_LEAD_SHARE * first_to_last_weights(target)
    weights[late] += 1 / len(late)
    weights[0] -= 1
    return weights
