"""The comparisons that the gates read, computed once from the scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from shamrun.engine.core import MAIN, NOTHING
from shamrun.engine.verdict.intervals import Interval, arm_change, assuming_seed_sd, contrast, over_training
from shamrun.engine.verdict.placebos import Screening
from shamrun.engine.verdict.scores import Outcome

FLUKE_SHARE = 0.1
"""The late lead must exceed this share of the last one, so a large glitch needs a large lead behind it."""
Comparisons = dict[str, Interval]
"""Main against ``nothing``, which is its baseline, and then against each placebo by name."""


@dataclass(frozen=True)
class Control:
    """Main's change on one negative control."""

    name: str
    baseline: float
    final: Comparisons


@dataclass(frozen=True)
class Evidence:
    """All the numbers that the gates read."""

    final: Comparisons
    """On the target, at the last checkpoint."""
    lasting: Comparisons
    """The lead over the late checkpoints, less ``FLUKE_SHARE`` of the last lead."""
    late_steps: tuple[int, ...]
    controls: tuple[Control, ...]
    baseline: float
    units: float
    runs: dict[str, int]
    """For each comparison, the number of runs of the arm that main is compared with. For nothing, main's."""

    @property
    def gain(self) -> Interval:
        return self.final[NOTHING]

    @property
    def seeds(self) -> int:
        return self.runs[NOTHING]

    def assuming_seed_sd(self, sd: float) -> "Evidence":
        def widen(comparisons: Comparisons) -> Comparisons:
            return {name: assuming_seed_sd(interval, sd) for name, interval in comparisons.items()}

        controls = tuple(replace(control, final=widen(control.final)) for control in self.controls)
        return replace(self, final=widen(self.final), lasting=widen(self.lasting), controls=controls)


def late_checkpoints(steps: Sequence[int]) -> list[int]:
    """The positions of those in the last third of training, without the last. Or else the one before it."""
    between = range(1, len(steps) - 1)
    return [k for k in between if 3 * steps[k] >= 2 * steps[-1]] or [*between[-1:]]


def gather(screening: Screening, level: float) -> Evidence:
    def comparisons(outcome: Outcome, weights: Float[np.ndarray, " steps"]) -> Comparisons:
        main = arm_change(outcome, MAIN, weights)
        found = {NOTHING: contrast(outcome, [(1, main)], level)}
        for placebo in screening.placebos:
            found[placebo] = contrast(
                outcome, [(1, main), (-1, arm_change(outcome, placebo, weights))], level
            )
        return found

    scores, target = screening.scores, screening.scores.target
    late, lasting = late_checkpoints(target.steps), -FLUKE_SHARE * over_training(target)
    lasting[late] += 1 / max(len(late), 1)
    lasting[0] -= 1
    return Evidence(
        final=comparisons(target, over_training(target)),
        lasting=comparisons(target, lasting) if late else {},
        late_steps=tuple(target.steps[k] for k in late),
        controls=tuple(
            Control(c.name, c.rate(MAIN, 0), comparisons(c, over_training(c))) for c in scores.controls
        ),
        baseline=target.rate(MAIN, 0),
        units=target.units.effective_count,
        runs={NOTHING if arm == MAIN else arm: count for arm, count in screening.runs.items()},
    )
