"""Two simpler decision rules, which calibration compares with shamrun's. Each uses one seed of every arm."""

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from shamrun.engine.core import MAIN
from shamrun.engine.verdict import DESCRIPTIVE_LEVEL, Outcome, Scores, default_onset, e_value, fit_time_series


def pre_post_rule_promotes(scores: Scores) -> bool:
    """Whether the pre/post rule promotes: the interval of main's change is above 0."""
    low, _ = _paired_interval(scores.target, MAIN)
    return low > 0


def literal_rule_promotes(scores: Scores, threshold: float) -> bool:
    """Whether the literal rule promotes. It has the same four gates, each with the most obvious test."""
    target = scores.target
    main_low, _ = _paired_interval(target, MAIN)

    # (a) Main's interval is above every placebo's.
    for placebo in scores.placebos:
        _, placebo_high = _paired_interval(target, placebo)
        if placebo_high >= main_low:
            return False

    # (b) Every control's interval contains 0.
    for control in scores.controls:
        low, high = _paired_interval(control, MAIN)
        if not low <= 0 <= high:
            return False

    # (c) The interrupted time series shows a rise in level or in trend.
    rates: Float[np.ndarray, " steps"] = target.arms[MAIN][0].mean(axis=1)
    coefficients = fit_time_series(target.steps, rates, default_onset(target.steps)).coefficients
    if not coefficients or not any(
        (coefficients[term].low or 0) > 0 for term in ("level_shift", "trend_shift")
    ):
        return False

    # (d) The E-value of post over pre, at the lower limit, exceeds the threshold.
    baseline = rates[0]
    if min(baseline, baseline + main_low) <= 0:
        return False
    ratio = 1 + main_low / baseline
    return e_value(max(ratio, 1 / ratio)) > threshold


def _paired_interval(outcome: Outcome, arm: str) -> tuple[float, float]:
    """The 90% normal interval of the change in the arm's first run. A paired bootstrap converges to it."""
    changes = outcome.arms[arm][0, -1] - outcome.arms[arm][0, 0]
    half_width = ndtri((1 + DESCRIPTIVE_LEVEL) / 2) * outcome.units.variance_of_mean(changes) ** 0.5
    return float(changes.mean() - half_width), float(changes.mean() + half_width)
