"""Fits the interrupted time series, which is reported but does not affect the verdict.

score(t) = level + trend * t + level_shift * [t >= onset] + trend_shift * (t - onset) * [t >= onset]
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from jaxtyping import Float
from statsmodels.regression.linear_model import OLS

from shamrun.engine.core import MAIN, format_coefficient
from shamrun.engine.verdict.intervals import compare_main
from shamrun.engine.verdict.levels import DESCRIPTIVE_LEVEL
from shamrun.engine.verdict.scores import Outcome

TIME_SERIES_TERMS = ("level", "trend", "level_shift", "trend_shift")


@dataclass(frozen=True)
class Coefficient:
    """One fitted coefficient, with its 90% interval if it has one."""

    estimate: float
    low: float | None = None
    high: float | None = None
    standard_error: float | None = None

    def __str__(self) -> str:
        return format_coefficient(self.estimate, self.low, self.high)


@dataclass(frozen=True)
class TimeSeriesFit:
    """A fitted interrupted time series."""

    onset: int
    """The step from which the level and the trend may shift."""
    errors: Literal["items and seeds", "OLS"] | None
    """Where the standard errors come from. ``None`` if there are none."""
    coefficients: dict[str, Coefficient] = field(default_factory=dict)
    note: str | None = None
    """Why there are no coefficients, or no intervals."""


def default_onset(steps: Sequence[int]) -> int:
    """The step of the middle checkpoint."""
    return steps[len(steps) // 2]


def fit_time_series(steps: Sequence[int], values: Float[np.ndarray, " steps"], onset: int) -> TimeSeriesFit:
    """Fit a single series, with the standard errors of ordinary least squares (OLS)."""
    checkpoints_before = sum(step < onset for step in steps)
    checkpoints_after = len(steps) - checkpoints_before
    if min(checkpoints_before, checkpoints_after) < 2:
        note = (
            f"It cannot be fitted without two checkpoints before the onset, step {onset}, and two from it on."
        )
        return TimeSeriesFit(onset, errors=None, note=note)
    result = OLS(values, _design_matrix(steps, onset)).fit()
    if len(steps) == len(TIME_SERIES_TERMS):
        coefficients = {
            term: Coefficient(float(estimate))
            for term, estimate in zip(TIME_SERIES_TERMS, result.params, strict=True)
        }
        note = "Four checkpoints fit it exactly, which leaves no interval."
        return TimeSeriesFit(onset, errors=None, coefficients=coefficients, note=note)
    rows = np.column_stack([result.params, result.conf_int(1 - DESCRIPTIVE_LEVEL), result.bse]).tolist()
    coefficients = {
        term: Coefficient(estimate, low, high, standard_error)
        for term, (estimate, low, high, standard_error) in zip(TIME_SERIES_TERMS, rows, strict=True)
    }
    return TimeSeriesFit(onset, errors="OLS", coefficients=coefficients)


def fit_arm_time_series(target: Outcome, onset: int, placebo: str | None = None) -> TimeSeriesFit:
    """Fit main's mean score over the checkpoints, minus the placebo's if one is named.

    Each coefficient is a weighted sum over checkpoints, so with several seeds it gets the same kind of
    interval as the gates. OLS errors would treat the checkpoints of one run as independent.
    """
    series = target.arms[MAIN].mean(axis=(0, 2))
    has_one_seed = len(target.arms[MAIN]) == 1
    if placebo is not None:
        series = series - target.arms[placebo].mean(axis=(0, 2))
        has_one_seed = has_one_seed or len(target.arms[placebo]) == 1
    ols_fit = fit_time_series(target.steps, series, onset)
    if not ols_fit.coefficients or has_one_seed:
        return ols_fit
    weights_by_term = np.linalg.pinv(_design_matrix(target.steps, onset))
    coefficients = {}
    for term, weights in zip(TIME_SERIES_TERMS, weights_by_term, strict=True):
        interval = compare_main(target, weights, placebo, DESCRIPTIVE_LEVEL)
        coefficients[term] = Coefficient(
            estimate=ols_fit.coefficients[term].estimate,
            low=interval.low,
            high=interval.high,
            standard_error=interval.standard_error,
        )
    return TimeSeriesFit(onset, errors="items and seeds", coefficients=coefficients)


def time_series_value(fit: TimeSeriesFit, step: float, after: bool) -> float:
    """The fitted value at a step: on the line after the onset if ``after``, or else on the line before it."""
    level, trend, level_shift, trend_shift = (fit.coefficients[term].estimate for term in TIME_SERIES_TERMS)
    shift = level_shift + trend_shift * (step - fit.onset) if after else 0.0
    return level + trend * step + shift


def _design_matrix(steps: Sequence[int], onset: int) -> Float[np.ndarray, "steps 4"]:
    t = np.asarray(steps, dtype=float)
    is_after = t >= onset
    return np.column_stack([np.ones_like(t), t, is_after, (t - onset) * is_after])
