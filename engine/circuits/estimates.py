"""Intervals for effects. The last axis of every array is prompts, and those of one unit count as one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, stdtr, stdtrit
from scipy.stats import false_discovery_control

from shamrun.engine.verdict import DESCRIPTIVE_LEVEL, variance_and_freedom

GAP_LEVEL = 0.99
"""A ratio's interval runs wild as its denominator's nears zero, so a gap must clear it by this much."""
FALSE_DISCOVERIES = 0.10
_RESAMPLES = 1000
_ROUNDING = 1e-4
PromptValues = Float[np.ndarray, "*sites prompts"]


class EstimateArrays(NamedTuple):
    value: Float[np.ndarray, "*sites"]
    low: Float[np.ndarray, "*sites"]
    high: Float[np.ndarray, "*sites"]


def mean(values: PromptValues, units: Sequence[int] | None = None) -> EstimateArrays:
    return ratio(values, np.ones(values.shape[-1]), units)


def ratio(
    effects: PromptValues, gap: Float[np.ndarray, " prompts"], units: Sequence[int] | None = None
) -> EstimateArrays:
    """A ratio of means, with a percentile bootstrap over units that is widened as a t interval is."""
    above, below = _by_unit(effects, units), _by_unit(gap, units)
    n = len(below)
    counts = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), _RESAMPLES).T
    counts = counts[:, below @ counts != 0]
    tail = float(ndtr(stdtrit(n - 1, (1 - DESCRIPTIVE_LEVEL) / 2) * np.sqrt(n / (n - 1))))
    ordered = np.sort(
        (above @ (counts / (below @ counts))).astype(np.float32), axis=-1
    )  # faster than quantile
    low, high = (
        ordered[..., round(share * (counts.shape[1] - 1))].astype(float) for share in (tail, 1 - tail)
    )
    return EstimateArrays(above.sum(axis=-1) / below.sum(), low, high)


def studentised_ratio(
    effects: Float[np.ndarray, " prompts"], gap: Float[np.ndarray, " prompts"]
) -> EstimateArrays:
    """A ratio of at most 1, with a bootstrap-t interval. KLs are skewed, so percentiles are too bold."""
    n = len(gap)
    rows = np.vstack([np.arange(n), np.random.default_rng(0).integers(n, size=(4 * _RESAMPLES, n))])
    above, below = (values[rows[gap[rows].any(axis=1)]] for values in (effects, gap))
    ratios = above.sum(axis=1) / below.sum(axis=1)
    errors = np.linalg.norm(above - ratios[:, None] * below, axis=1) / below.sum(axis=1) + 1e-9
    limits = ratios[0] - errors[0] * np.quantile(
        (ratios - ratios[0]) / errors, [(1 + DESCRIPTIVE_LEVEL) / 2, (1 - DESCRIPTIVE_LEVEL) / 2]
    )
    return EstimateArrays(ratios[:1], np.maximum(limits[:1], min(-10, ratios[0])), np.minimum(limits[1:], 1))


def is_distinct(gap: Float[np.ndarray, " prompts"], units: Sequence[int] | None = None) -> bool:
    """Whether a gap can be told from zero, so that a share of it means something."""
    totals = _by_unit(gap, units)
    if (n := len(totals)) < 2:
        return False
    return bool(
        abs(totals.mean()) > stdtrit(n - 1, (1 + GAP_LEVEL) / 2) * totals.std(ddof=1) / n**0.5 + _ROUNDING
    )


def contrast(
    arm: Float[np.ndarray, "seeds sites prompts"], other: Float[np.ndarray, "others sites prompts"]
) -> tuple[EstimateArrays, np.ndarray]:
    """One arm's effects minus another's, and which sites stand out from the noise.

    The variance is the gates': over prompts, plus over each arm's seeds. Among hundreds of sites, some
    have seeds that agree by chance. So none is credited with less spread between seeds, for its spread
    between prompts, than the median site, and standing out is by Benjamini-Hochberg.
    """
    difference = arm.mean(axis=0) - other.mean(axis=0)
    n = difference.shape[-1]
    over_prompts = difference.var(axis=-1, ddof=1) / n + _ROUNDING**2
    parts = [(over_prompts, n)]
    for side in (arm, other):
        if len(side) > 1:
            over_seeds = side.mean(axis=-1).var(axis=0, ddof=1) / len(side)
            usual = np.median(over_seeds / over_prompts)
            parts.append((np.maximum(over_seeds, usual * over_prompts), len(side)))
    variance, freedom = variance_and_freedom([(variance, variance, count) for variance, count in parts])
    value, error = difference.mean(axis=-1), np.sqrt(variance)
    half = stdtrit(freedom, (1 + DESCRIPTIVE_LEVEL) / 2) * error
    chance = 2 * stdtr(freedom, -np.abs(value) / error)
    return EstimateArrays(value, value - half, value + half), false_discovery_control(
        chance
    ) <= FALSE_DISCOVERIES


def _by_unit(values: PromptValues, units: Sequence[int] | None) -> np.ndarray:
    if units is None:
        return values
    codes = np.asarray(units)
    return np.stack([values[..., codes == unit].sum(axis=-1) for unit in np.unique(codes)], axis=-1)
