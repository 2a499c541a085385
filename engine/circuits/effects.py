"""Results with their intervals, as commands and panes show them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shamrun.engine.circuits import estimates
from shamrun.engine.circuits.estimates import EstimateArrays
from shamrun.engine.circuits.figures import Estimate


class Effect(NamedTuple):
    raw: Estimate
    share: Estimate | None
    """Of the gap, if that can be told from zero. For patching, this is AP."""

    @property
    def shown(self) -> Estimate:
        return self.share or self.raw


@dataclass(frozen=True)
class RandomBaseline:
    """Random sets of the same size, in the units of ``Effect.shown``."""

    count: int
    mean: float
    best: float
    p_value: float
    """The share of sets, the tested one among them, that did at least as well as it."""


def effects_with_intervals(
    effects: np.ndarray, gap: np.ndarray, units: list[int] | None = None
) -> list[Effect]:
    raw = to_estimates(estimates.mean(effects, units))
    if not estimates.is_distinct(gap, units):
        return [Effect(figure, None) for figure in raw]
    return [*map(Effect, raw, to_estimates(estimates.ratio(effects, gap, units)))]


def random_baseline(tested: Effect, effects: np.ndarray, gap: np.ndarray) -> RandomBaseline:
    return compare_with_random(tested.shown.value, effects.mean(axis=1) / (gap.mean() if tested.share else 1))


def compare_with_random(value: float, others: np.ndarray) -> RandomBaseline:
    as_good = int((others >= value - 1e-6).sum())
    return RandomBaseline(
        len(others), float(others.mean()), float(others.max()), (1 + as_good) / (1 + len(others))
    )


def to_estimates(estimate: EstimateArrays) -> list[Estimate]:
    return [*map(Estimate, *((part + 0.0).tolist() for part in estimate))]


def random_baseline_sentence(rivals: RandomBaseline) -> str:
    return (
        f"{rivals.count} random sets of its size reach {rivals.mean:+.2f} on average and "
        f"{rivals.best:+.2f} at best (p = {rivals.p_value:.2g})."
    )
