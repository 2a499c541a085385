"""The interrupted time series. It is shown, and decides nothing.

score(t) = level + trend * t + level_shift * [t >= onset] + trend_shift * (t - onset) * [t >= onset]
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from jaxtyping import Float
from statsmodels.regression.linear_model import OLS

from shamrun.engine.core import MAIN, format_coefficient
from shamrun.engine.verdict.intervals import compare
from shamrun.engine.verdict.levels import DESCRIPTIVE_LEVEL
from shamrun.engine.verdict.scores import Outcome

TERMS = ("level", "trend", "level_shift", "trend_shift")


@dataclass(frozen=True)
class Coefficient:
    estimate: float
    low: float | None = None
    high: float | None = None
    standard_error: float | None = None

    def __str__(self) -> str:
        return format_coefficient(self.estimate, self.low, self.high)


@dataclass(frozen=True)
class Fit:
    onset: int
    errors: Literal["items and seeds", "OLS"] | None
    coefficients: dict[str, Coefficient] = field(default_factory=dict)
    note: str | None = None
    """Why there are no coefficients, or no intervals."""


def default_onset(steps: Sequence[int]) -> int:
    return steps[len(steps) // 2]


def fit_series(steps: Sequence[int], values: Float[np.ndarray, " steps"], onset: int) -> Fit:
    """Fit one series on its own, with OLS errors."""
    if min(sum(step < onset for step in steps), sum(step >= onset for step in steps)) < 2:
        note = (
            f"It cannot be fitted without two checkpoints before the onset, step {onset}, and two from it on."
        )
        return Fit(onset, None, note=note)
    result = OLS(values, _design(steps, onset)).fit()
    if len(steps) == len(TERMS):
        estimates = {term: Coefficient(float(b)) for term, b in zip(TERMS, result.params, strict=True)}
        return Fit(onset, None, estimates, "Four checkpoints fit it exactly, which leaves no interval.")
    rows = np.column_stack([result.params, result.conf_int(1 - DESCRIPTIVE_LEVEL), result.bse]).tolist()
    return Fit(onset, "OLS", {term: Coefficient(*row) for term, row in zip(TERMS, rows, strict=True)})


def fit_arms(target: Outcome, onset: int, placebo: str | None = None) -> Fit:
    """Fit main, or main minus a placebo.

    Each coefficient is a weighted sum over checkpoints, so with several seeds it takes the same
    interval as the gates. OLS errors would treat the checkpoints of one run as independent.
    """
    arms = [target.arms[arm] for arm in (MAIN, placebo) if arm is not None]
    series = arms[0].mean(axis=(0, 2)) - sum(arm.mean(axis=(0, 2)) for arm in arms[1:])
    lone = fit_series(target.steps, series, onset)
    if not lone.coefficients or any(len(arm) == 1 for arm in arms):
        return lone
    coefficients = {}
    for term, weights in zip(TERMS, np.linalg.pinv(_design(target.steps, onset)), strict=True):
        interval = compare(target, weights, placebo, DESCRIPTIVE_LEVEL)
        error = interval.standard_error
        coefficients[term] = Coefficient(lone.coefficients[term].estimate, interval.low, interval.high, error)
    return Fit(onset, "items and seeds", coefficients)


def fitted(fit: Fit, step: float, after: bool) -> float:
    """The fit's value on its line before the onset, or on the one after it."""
    level, trend, level_shift, trend_shift = (fit.coefficients[term].estimate for term in TERMS)
    return level + trend * step + after * (level_shift + trend_shift * (step - fit.onset))


def _design(steps: Sequence[int], onset: int) -> Float[np.ndarray, "steps 4"]:
    t = np.asarray(steps, dtype=float)
    after = t >= onset
    return np.column_stack([np.ones_like(t), t, after, (t - onset) * after])
