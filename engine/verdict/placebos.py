"""Which placebo runs count. Main must not look good only because a placebo broke, or never trained."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from shamrun.engine.core import MAIN, RunId, format_points, join_names, pluralize
from shamrun.engine.verdict.blockers import Blocker, no_placebo
from shamrun.engine.verdict.levels import FEWEST_SEEDS
from shamrun.engine.verdict.scores import Scores

HANDFUL = 5
"""A placebo that changes no more answers than this has tested nothing."""
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Screening:
    """The scores that the gates read, and what was taken out of them."""

    scores: Scores
    """Without the runs that are left out."""
    unchanged: frozenset[str]
    """The placebos whose weights never changed. Such an arm is the baseline again, so no gate reads it."""
    left_out: dict[RunId, str]
    """Each placebo run that does not count, with the reason."""
    runs: dict[str, int]
    """For main and each placebo that trained, how many of its runs count."""

    @property
    def placebos(self) -> list[str]:
        """Those that the gates compare main with."""
        return [arm for arm in self.scores.placebos if arm not in self.unchanged]


def collapse_limit(baseline: float) -> float:
    """A placebo run has collapsed if its target falls by this much or more."""
    return min(max(baseline / 2, 0.05), 0.15)


def screen(scores: Scores, diverged: Mapping[RunId, int], unchanged: Collection[str] = ()) -> Screening:
    """Leave out the placebo runs that collapsed or diverged. A run of main is never left out."""
    target, left_out = scores.target, {}
    limit = collapse_limit(target.rate(MAIN, 0))
    still = {arm for arm in scores.placebos if arm in unchanged or not _has_moved(scores, arm)}
    for arm in (arm for arm in scores.placebos if arm not in still):
        rates = target.arms[arm][:, [0, -1]].mean(axis=2)
        for seed, (before, after) in zip(scores.seeds[arm], rates, strict=True):
            if (run := RunId(arm, seed)) in diverged:
                left_out[run] = f"diverged at step {diverged[run]}"
            elif before - after >= limit - _ROUNDING:
                left_out[run] = f"collapsed ({format_points(after - before)} points on the target)"
    kept = scores.without(left_out)
    runs = {arm: len(kept.seeds.get(arm, ())) for arm in scores.seeds if arm not in still}
    return Screening(kept, frozenset(still), left_out, runs)


def too_few_runs(screening: Screening, to_come: int) -> list[Blocker]:
    """For each placebo that, after ``to_come`` more seeds, would still lack runs since some were left out."""
    found = []
    fix = "Make training more stable, as with a lower learning rate or a higher kl_coefficient."
    for arm, count in screening.runs.items():
        lost = [run for run in screening.left_out if run.arm == arm]
        if lost and count + to_come < FEWEST_SEEDS:
            why = f"{join_names(lost)} collapsed or diverged"
            if all(other + to_come < FEWEST_SEEDS for name, other in screening.runs.items() if name != MAIN):
                why += (
                    f", which leaves {pluralize(count, 'run')} of the {FEWEST_SEEDS} that it needs"
                    if count
                    else ""
                )
                found.append(no_placebo(why, f"{fix} Or run more seeds." if count else fix))
            else:
                reason = f"{why}, so {arm} has {pluralize(count, 'run')} of the {FEWEST_SEEDS} that it needs."
                found.append(Blocker("few_seeds", reason, f"Run more seeds. {fix}"))
    return found


def changed_scores(scores: Scores, arm: str) -> float:
    """The number of items, over all outcomes, whose score a typical run of this arm changed."""
    ends = (outcome.arms[arm][:, [0, -1]] for outcome in scores.outcomes.values())
    return sum(float((abs(each[:, 1] - each[:, 0]) > _ROUNDING).sum(axis=1).mean()) for each in ends)


def idle_blockers(changed: Mapping[str, float], what: str = "placebo") -> list[Blocker]:
    """``changed`` has, for each placebo, the number of answers that a typical run changed."""
    if not changed or max(changed.values()) > HANDFUL:
        return []
    fix = "Add an arm with `reward: random`, which has a signal in almost every group, or train for longer."
    return [no_placebo(f"no {what} changed more than {HANDFUL} answers", fix)]


def _has_moved(scores: Scores, arm: str) -> bool:
    arrays = (outcome.arms[arm] for outcome in scores.outcomes.values())
    return any(bool(np.any(abs(values - values[:, :1]) > _ROUNDING)) for values in arrays)
