"""The confidence interval that every gate uses: the variance over items, plus what the seeds add to it.

This is section 3 of docs/decision-rule.md, and the symbols V, df, I, n, k, s² and e are the ones used there.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit

from shamrun.engine.core import MAIN, format_points
from shamrun.engine.verdict.levels import FIXED_DESIGN_LEVEL
from shamrun.engine.verdict.scores import Outcome


@dataclass(frozen=True)
class VariancePart:
    """One source of an interval's variance, with ``count - 1`` degrees of freedom."""

    source: Literal["items", "seeds"]
    of: str
    """The name of the outcome (for items) or of the arm (for seeds)."""
    variance: float
    """What it adds to V. For items that is I, and for seeds it is max(s² - e, 0) / k."""
    count: float
    """n for items, and k for seeds."""
    measured: float
    """The variance that enters df. For items that is I, and for seeds it is s² / k."""


@dataclass(frozen=True)
class Interval:
    """An estimate with its confidence interval."""

    estimate: float
    low: float
    high: float
    parts: tuple[VariancePart, ...] = ()
    level: float = FIXED_DESIGN_LEVEL
    """The confidence level, such as 0.95."""

    @property
    def standard_error(self) -> float:
        """The standard error of the estimate, from all sources of variance."""
        return math.sqrt(sum(part.variance for part in self.parts))

    def at(self, level: float) -> "Interval":
        """The same estimate, with its interval at another confidence level."""
        return satterthwaite_interval(self.estimate, self.parts, level)

    def __str__(self) -> str:
        return (
            f"{format_points(self.estimate)} points [{format_points(self.low)}, {format_points(self.high)}]"
        )


class ArmChange(NamedTuple):
    """An arm's change on one outcome."""

    by_item: Float[np.ndarray, " items"]
    """Each item's change, averaged over the arm's runs."""
    seed_variance: VariancePart


def satterthwaite_interval(estimate: float, parts: Iterable[VariancePart], level: float) -> Interval:
    """Student's t interval with Satterthwaite's degrees of freedom. A part from one seed adds nothing."""
    parts = tuple(parts)
    variance, df = variance_and_df(
        [(part.variance, part.measured, part.count) for part in parts if part.count > 1]
    )
    half_width = float(stdtrit(df, (1 + level) / 2)) * variance**0.5
    return Interval(estimate, low=estimate - half_width, high=estimate + half_width, parts=parts, level=level)


def variance_and_df(parts: Sequence[tuple[Any, Any, float]]) -> tuple[Any, Any]:
    """The total variance V and its degrees of freedom, df.

    Each part is the ``variance``, ``measured`` and ``count`` of a ``VariancePart``. The first two may be
    arrays.
    """
    variance = sum(added for added, _, _ in parts)
    df = variance**2 / sum(measured**2 / (count - 1) for _, measured, count in parts)
    return variance, np.maximum(df, 1)


def arm_change(outcome: Outcome, arm: str, weights: Float[np.ndarray, " steps"]) -> ArmChange:
    """An arm's weighted sum over checkpoints. The weights (-1, 0, ..., 0, 1) give its total change."""
    changes = weights @ outcome.arms[arm]
    by_item = changes.mean(axis=0)
    runs = len(changes)
    if runs == 1:
        return ArmChange(by_item, VariancePart("seeds", arm, variance=0.0, count=1, measured=0.0))
    between_runs = float(changes.mean(axis=1).var(ddof=1))  # s²
    # e: the variance over items already includes this much of the variance between runs.
    from_items = float(outcome.units.variance_of_mean(changes - by_item).sum()) / (runs - 1)
    seed_variance = VariancePart(
        "seeds",
        arm,
        variance=max(between_runs - from_items, 0) / runs,
        count=runs,
        measured=between_runs / runs,
    )
    return ArmChange(by_item, seed_variance)


def contrast(
    outcome: Outcome, terms: Sequence[tuple[float, ArmChange]], level: float, scale: float = 1
) -> Interval:
    """The interval of a weighted sum of arms' changes on one outcome.

    ``scale`` is the most that one answer can add to an item's change.
    """
    by_item = np.sum([weight * change.by_item for weight, change in terms], axis=0)
    n = outcome.units.effective_count
    floor = 2 * (scale / n) ** 2 / outcome.samples_per_item  # so that the variance is never zero
    variance = float(outcome.units.variance_of_mean(by_item)) + floor  # I
    item_part = VariancePart("items", outcome.name, variance=variance, count=max(n, 2), measured=variance)
    seed_parts = [_weighted(change.seed_variance, weight) for weight, change in terms]
    return satterthwaite_interval(float(by_item.mean()), [item_part, *seed_parts], level)


def compare_main(
    outcome: Outcome,
    weights: Float[np.ndarray, " steps"],
    placebo: str | None = None,
    level: float = FIXED_DESIGN_LEVEL,
) -> Interval:
    """The interval of main's weighted sum over checkpoints, minus the placebo's if one is named."""
    terms = [(1.0, arm_change(outcome, MAIN, weights))]
    if placebo is not None:
        terms.append((-1.0, arm_change(outcome, placebo, weights)))
    return contrast(outcome, terms, level, scale=float(np.abs(weights).max()))


def first_to_last_weights(outcome: Outcome) -> Float[np.ndarray, " steps"]:
    """The weights over checkpoints that give the change from step 0 to the last checkpoint."""
    weights = np.zeros(len(outcome.steps))
    weights[0] = -1
    weights[-1] = 1
    return weights


def combine(*terms: tuple[float, Interval]) -> Interval:
    """The interval of a weighted sum of comparisons on different outcomes. Their variances add."""
    estimate = sum(weight * interval.estimate for weight, interval in terms)
    parts = (_weighted(part, weight) for weight, interval in terms for part in interval.parts)
    _, first_interval = terms[0]
    return satterthwaite_interval(estimate, parts, first_interval.level)


def assuming_seed_sd(interval: Interval, sd: float) -> Interval:
    """The same comparison, if each arm that has one seed were known to have this SD between seeds."""
    parts = (
        replace(part, variance=sd**2, count=math.inf) if part.count == 1 else part for part in interval.parts
    )
    return satterthwaite_interval(interval.estimate, parts, interval.level)


def _weighted(part: VariancePart, weight: float) -> VariancePart:
    """The variance of ``weight`` times the quantity that the part belongs to."""
    return VariancePart(
        part.source,
        part.of,
        variance=weight**2 * part.variance,
        count=part.count,
        measured=weight**2 * part.measured,
    )
