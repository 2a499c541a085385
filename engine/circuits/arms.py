"""Compares main with a placebo over seeds, for the instruments that measure something on each item."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from shamrun.engine.circuits.estimate_type import Estimate
from shamrun.engine.core import MAIN, RunId, UserError, pluralize
from shamrun.engine.study import EvalScoreReader, Study
from shamrun.engine.verdict import DESCRIPTIVE_LEVEL, Outcome, Units, arm_change, contrast


class ArmComparison:
    """Named values from 0 to 1 on an outcome's first items, for some runs of main and of one placebo.

    As in the verdict, an interval includes the variance over items or clusters, and that between seeds.
    """

    def __init__(
        self,
        study: Study,
        outcome: str,
        names: Sequence[str],
        values: Mapping[RunId, Float[np.ndarray, "names items"]],
        step_size: float = 1.0,
    ) -> None:
        """``step_size`` is how far a value jumps when it changes at all. It sets the narrowest interval."""
        self._step_size = step_size
        self.names = list(names)
        self.runs = sorted(values, key=lambda run: (run.arm != MAIN, run))
        self.arms = list(dict.fromkeys(run.arm for run in self.runs))
        self.item_count = count = min(each.shape[1] for each in values.values())
        self.values = {run: values[run][:, :count] for run in self.runs}
        reader = EvalScoreReader(study, outcome)
        units, order = Units.of(list(reader.ids[:count]), reader.clusters[:count])
        if len(units.sizes) < 2:
            raise UserError(f"The first {count} items of {outcome} are one cluster. Raise --n-prompts.")
        arms = {
            arm: np.stack([self.values[run][:, order] for run in self.runs if run.arm == arm])
            for arm in self.arms
        }
        self._outcome = Outcome(outcome, tuple(range(len(names))), arms, units)

    @property
    def placebo(self) -> str | None:
        """The name of the arm that is not main, if there is one."""
        return next((arm for arm in self.arms if arm != MAIN), None)

    def count_seeds(self, arm: str) -> int:
        """The number of an arm's runs."""
        return len(self._outcome.arms[arm])

    def describe_seeds(self) -> str:
        """A sentence that says what the intervals cover."""
        items = pluralize(self.item_count, "item")
        seeds = self.count_seeds(self.arms[0])
        if seeds == 1:
            return f"This is one seed, so the 90% intervals are over its {items} only."
        return f"The 90% intervals are over {items} and {seeds} seeds."

    def value(self, arm: str, name: str) -> Estimate:
        """An arm's mean value."""
        value, low, high = self.change(arm, name, None)
        return Estimate(value, max(low, 0.0), min(high, 1.0))

    def change(self, arm: str, name: str, reference: str | None, chosen_among: int = 1) -> Estimate:
        """An arm's value minus its ``reference`` value.

        For the largest of several changes, ``chosen_among`` widens the interval by Bonferroni's correction.
        """
        weights = np.zeros(len(self.names))
        weights[self.names.index(name)] += 1
        if reference is not None:
            weights[self.names.index(reference)] -= 1
        level = 1 - (1 - DESCRIPTIVE_LEVEL) / chosen_among
        interval = contrast(
            self._outcome, [(1.0, arm_change(self._outcome, arm, weights))], level, self._step_size
        )
        return Estimate(interval.estimate, interval.low, interval.high)
