"""Confidence intervals for the effects of patches.

The last axis of every array is prompts. ``units`` gives each prompt's cluster, and the prompts of one
cluster count as one observation. A site is whatever was patched, such as a head.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, stdtr, stdtrit
from scipy.stats import false_discovery_control

from shamrun.engine.verdict import DESCRIPTIVE_LEVEL, variance_and_df

GAP_LEVEL = 0.99
"""The confidence level at which a gap must differ from zero before effects are divided by it.

It is high because a ratio's interval explodes as the interval of its denominator nears zero.
"""
FALSE_DISCOVERY_RATE = 0.10
"""The level of the Benjamini-Hochberg procedure over the sites of one heatmap."""
_RESAMPLES = 1000
_ROUNDING = 1e-4
"""Differences smaller than this may come from floating-point rounding."""
PromptValues = Float[np.ndarray, "*sites prompts"]


class EstimateArrays(NamedTuple):
    """An estimate and the limits of its confidence interval, for each site."""

    value: Float[np.ndarray, "*sites"]
    low: Float[np.ndarray, "*sites"]
    high: Float[np.ndarray, "*sites"]


def mean(values: PromptValues, units: Sequence[int] | None = None) -> EstimateArrays:
    """The mean over prompts, with a bootstrap interval."""
    return ratio(values, np.ones(values.shape[-1]), units)


def ratio(
    effects: PromptValues, gap: Float[np.ndarray, " prompts"], units: Sequence[int] | None = None
) -> EstimateArrays:
    """The mean effect divided by the mean gap, with a percentile bootstrap interval over units.

    The percentiles are moved outwards as in a t interval, which corrects for small samples.
    """
    numerators = _sum_by_unit(effects, units)
    denominators = _sum_by_unit(gap, units)
    n = len(denominators)
    # Units by resamples: how often each unit is drawn.
    counts = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), _RESAMPLES).T
    counts = counts[:, denominators @ counts != 0]
    resampled = numerators @ (counts / (denominators @ counts))
    ordered = np.sort(resampled.astype(np.float32), axis=-1)  # faster than np.quantile

    tail = float(ndtr(stdtrit(n - 1, (1 - DESCRIPTIVE_LEVEL) / 2) * np.sqrt(n / (n - 1))))
    last = counts.shape[1] - 1
    return EstimateArrays(
        value=numerators.sum(axis=-1) / denominators.sum(),
        low=ordered[..., round(tail * last)].astype(float),
        high=ordered[..., round((1 - tail) * last)].astype(float),
    )


def studentised_ratio(
    effects: Float[np.ndarray, " prompts"], gap: Float[np.ndarray, " prompts"]
) -> EstimateArrays:
    """A ratio of means that is at most 1, with a bootstrap-t interval.

    This is for KL divergences. They are skewed, so a percentile interval would be too narrow.
    """
    n = len(gap)
    # The first row is the original sample, and the other rows are resamples.
    samples = np.vstack([np.arange(n), np.random.default_rng(0).integers(n, size=(4 * _RESAMPLES, n))])
    samples = samples[gap[samples].any(axis=1)]
    numerators, denominators = effects[samples], gap[samples]
    ratios = numerators.sum(axis=1) / denominators.sum(axis=1)
    residuals = numerators - ratios[:, None] * denominators
    standard_errors = np.linalg.norm(residuals, axis=1) / denominators.sum(axis=1) + 1e-9
    t_values = (ratios - ratios[0]) / standard_errors
    t_quantiles = np.quantile(t_values, [(1 + DESCRIPTIVE_LEVEL) / 2, (1 - DESCRIPTIVE_LEVEL) / 2])
    limits = ratios[0] - standard_errors[0] * t_quantiles
    return EstimateArrays(
        value=ratios[:1], low=np.maximum(limits[:1], min(-10, ratios[0])), high=np.minimum(limits[1:], 1)
    )


def differs_from_zero(gap: Float[np.ndarray, " prompts"], units: Sequence[int] | None = None) -> bool:
    """Whether a t test finds the gap different from zero, so that a share of it is meaningful."""
    totals = _sum_by_unit(gap, units)
    n = len(totals)
    if n < 2:
        return False
    half_width = stdtrit(n - 1, (1 + GAP_LEVEL) / 2) * totals.std(ddof=1) / n**0.5
    return bool(abs(totals.mean()) > half_width + _ROUNDING)


def contrast(
    arm: Float[np.ndarray, "seeds sites prompts"], other: Float[np.ndarray, "others sites prompts"]
) -> tuple[EstimateArrays, np.ndarray]:
    """One arm's effects minus another's, and which sites are significant by Benjamini-Hochberg.

    As in the verdict's gates, the variance is that over prompts plus that over each arm's seeds. Among
    hundreds of sites, some have seeds that agree by chance. So a site's ratio of seed variance to prompt
    variance is raised to at least the median ratio of all sites.
    """
    difference = arm.mean(axis=0) - other.mean(axis=0)
    n = difference.shape[-1]
    prompt_variance = difference.var(axis=-1, ddof=1) / n + _ROUNDING**2
    sources = [(prompt_variance, n)]
    for effects in (arm, other):
        n_seeds = len(effects)
        if n_seeds > 1:
            seed_variance = effects.mean(axis=-1).var(axis=0, ddof=1) / n_seeds
            median_ratio = np.median(seed_variance / prompt_variance)
            sources.append((np.maximum(seed_variance, median_ratio * prompt_variance), n_seeds))
    variance, df = variance_and_df([(variance, variance, count) for variance, count in sources])

    value = difference.mean(axis=-1)
    standard_error = np.sqrt(variance)
    half_width = stdtrit(df, (1 + DESCRIPTIVE_LEVEL) / 2) * standard_error
    p_values = 2 * stdtr(df, -np.abs(value) / standard_error)
    is_significant = false_discovery_control(p_values) <= FALSE_DISCOVERY_RATE
    return EstimateArrays(value, value - half_width, value + half_width), is_significant


def _sum_by_unit(values: PromptValues, units: Sequence[int] | None) -> np.ndarray:
    if units is None:
        return values
    unit_ids = np.asarray(units)
    return np.stack([values[..., unit_ids == unit].sum(axis=-1) for unit in np.unique(unit_ids)], axis=-1)
