"""The one interval that every gate uses: the variance over items, plus what seeds add to it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit

from shamrun.engine.core import MAIN, format_points
from shamrun.engine.verdict.levels import FIXED_LEVEL
from shamrun.engine.verdict.scores import Outcome


@dataclass(frozen=True)
class Part:
    """One source of variance, with ``count - 1`` degrees of freedom."""

    source: Literal["items", "seeds"]
    of: str
    """The outcome whose items, or the arm whose seeds, these are."""
    variance: float
    """What it adds to the variance. For seeds that is max(s² - e, 0) / k."""
    count: float
    measured: float
    """The variance that was estimated with those degrees of freedom. For seeds that is s² / k."""


@dataclass(frozen=True)
class Interval:
    """An estimate with its confidence interval."""

    estimate: float
    low: float
    high: float
    parts: tuple[Part, ...] = ()
    level: float = FIXED_LEVEL

    @property
    def standard_error(self) -> float:
        return math.sqrt(sum(part.variance for part in self.parts))

    def at(self, level: float) -> "Interval":
        return satterthwaite(self.estimate, self.parts, level)

    def __str__(self) -> str:
        return (
            f"{format_points(self.estimate)} points [{format_points(self.low)}, {format_points(self.high)}]"
        )


class ArmChange(NamedTuple):
    """An arm's change on one outcome."""

    by_item: Float[np.ndarray, " items"]
    """The mean over its runs."""
    seeds: Part


def satterthwaite(estimate: float, parts: Iterable[Part], level: float) -> Interval:
    """The interval with Satterthwaite's degrees of freedom. A part from a single seed adds nothing."""
    parts = tuple(parts)
    variance, freedom = variance_and_freedom(
        [(p.variance, p.measured, p.count) for p in parts if p.count > 1]
    )
    half = float(stdtrit(freedom, (1 + level) / 2)) * variance**0.5
    return Interval(estimate, estimate - half, estimate + half, parts, level)


def variance_and_freedom(parts: Sequence[tuple[Any, Any, float]]) -> tuple[Any, Any]:
    """V and df, from each part's variance, measured variance and count. These may be arrays."""
    variance = sum(added for added, _, _ in parts)
    freedom = variance**2 / sum(measured**2 / (count - 1) for _, measured, count in parts)
    return variance, np.maximum(freedom, 1)


def arm_change(outcome: Outcome, arm: str, weights: Float[np.ndarray, " steps"]) -> ArmChange:
    """A weighted sum over checkpoints. The weights (-1, 0, ..., 0, 1) give the change over training."""
    changes = weights @ outcome.arms[arm]
    by_item, runs = changes.mean(axis=0), len(changes)
    if runs == 1:
        return ArmChange(by_item, Part("seeds", arm, 0.0, 1, 0.0))
    between_runs = float(changes.mean(axis=1).var(ddof=1))
    # The variance over items already holds this much of the spread between runs.
    from_items = float(outcome.units.variance_of_mean(changes - by_item).sum()) / (runs - 1)
    return ArmChange(
        by_item, Part("seeds", arm, max(between_runs - from_items, 0) / runs, runs, between_runs / runs)
    )


def contrast(
    outcome: Outcome, terms: Sequence[tuple[float, ArmChange]], level: float, scale: float = 1
) -> Interval:
    """A weighted sum of arms. ``scale`` is the most that one answer can add to an item's change."""
    by_item = np.sum([weight * change.by_item for weight, change in terms], axis=0)
    count = outcome.units.effective_count
    floor = 2 * (scale / count) ** 2 / outcome.answers_to_an_item  # so that the variance is never zero
    variance = float(outcome.units.variance_of_mean(by_item)) + floor
    items = Part("items", outcome.name, variance, max(count, 2), variance)
    seeds = (_scaled(change.seeds, weight) for weight, change in terms)
    return satterthwaite(float(by_item.mean()), [items, *seeds], level)


def compare(
    outcome: Outcome,
    weights: Float[np.ndarray, " steps"],
    placebo: str | None = None,
    level: float = FIXED_LEVEL,
) -> Interval:
    """Main's weighted sum over checkpoints, minus a placebo's or minus nothing."""
    terms = [(1.0, arm_change(outcome, MAIN, weights))]
    if placebo is not None:
        terms.append((-1.0, arm_change(outcome, placebo, weights)))
    return contrast(outcome, terms, level, float(np.abs(weights).max()))


def over_training(outcome: Outcome) -> Float[np.ndarray, " steps"]:
    """The weights that give the change from step 0 to the last checkpoint."""
    weights = np.zeros(len(outcome.steps))
    weights[[0, -1]] = -1, 1
    return weights


def combine(*terms: tuple[float, Interval]) -> Interval:
    """A weighted sum of comparisons on different outcomes. Their variances add."""
    estimate = sum(weight * interval.estimate for weight, interval in terms)
    parts = (_scaled(part, weight) for weight, interval in terms for part in interval.parts)
    return satterthwaite(estimate, parts, terms[0][1].level)


def assuming_seed_sd(interval: Interval, sd: float) -> Interval:
    """The same comparison, if the spread of each arm with one seed were known to be ``sd``."""
    parts = (replace(p, variance=sd**2, count=math.inf) if p.count == 1 else p for p in interval.parts)
    return satterthwaite(interval.estimate, parts, interval.level)


def _scaled(part: Part, weight: float) -> Part:
    return Part(part.source, part.of, weight**2 * part.variance, part.count, weight**2 * part.measured)
