"""The effects of patches with their confidence intervals, and their comparison with random sets."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shamrun.engine.circuits import estimates
from shamrun.engine.circuits.estimate_type import Estimate
from shamrun.engine.circuits.estimates import EstimateArrays


class Effect(NamedTuple):
    """How far a patch moved the metric, in raw units and as a share of the gap.

    The gap is the metric's difference between the clean and corrupted prompts, or between two models.
    """

    raw: Estimate
    share: Estimate | None
    """``None`` if the gap is not clearly different from zero. For patching, this share is called AP."""

    @property
    def share_or_raw(self) -> Estimate:
        """The share if there is one, and otherwise the raw effect."""
        return self.share or self.raw


@dataclass(frozen=True)
class RandomBaseline:
    """The effects of random sets of the tested set's size, in the units of ``Effect.share_or_raw``."""

    count: int
    mean: float
    best: float
    p_value: float
    """The share of all sets, including the tested one, that did at least as well as the tested one."""


def effects_with_intervals(
    effects: np.ndarray, gap: np.ndarray, units: list[int] | None = None
) -> list[Effect]:
    """An ``Effect`` for each row of per-prompt effects. ``units`` gives each prompt's cluster."""
    raw_effects = to_estimates(estimates.mean(effects, units))
    if not estimates.differs_from_zero(gap, units):
        return [Effect(raw, None) for raw in raw_effects]
    shares = to_estimates(estimates.ratio(effects, gap, units))
    return [Effect(raw, share) for raw, share in zip(raw_effects, shares, strict=True)]


def compare_with_random_sets(tested: Effect, random_effects: np.ndarray, gap: np.ndarray) -> RandomBaseline:
    """Compare a set's effect with the raw effects of random sets, given as sets by prompts."""
    scale = gap.mean() if tested.share else 1
    return compare_with_random(tested.share_or_raw.value, random_effects.mean(axis=1) / scale)


def compare_with_random(value: float, random_values: np.ndarray) -> RandomBaseline:
    """Compare a value with those of random sets, by a one-sided permutation test."""
    at_least_as_good = int((random_values >= value - 1e-6).sum())
    return RandomBaseline(
        count=len(random_values),
        mean=float(random_values.mean()),
        best=float(random_values.max()),
        p_value=(1 + at_least_as_good) / (1 + len(random_values)),
    )


def to_estimates(arrays: EstimateArrays) -> list[Estimate]:
    """Split arrays of values and limits into one ``Estimate`` per element."""
    values, lows, highs = ((array + 0.0).tolist() for array in arrays)  # adding 0.0 turns -0.0 into 0.0
    return [Estimate(value, low, high) for value, low, high in zip(values, lows, highs, strict=True)]


def random_baseline_sentence(baseline: RandomBaseline) -> str:
    """A sentence that says how well the random sets did."""
    return (
        f"{baseline.count} random sets of the same size reach {baseline.mean:+.2f} on average and "
        f"{baseline.best:+.2f} at best (p = {baseline.p_value:.2g})."
    )
