"""The two rules that shamrun's is measured beside. Each looks at one seed of every arm."""

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from shamrun.engine.core import MAIN
from shamrun.engine.verdict import DESCRIPTIVE_LEVEL, Outcome, Scores, default_onset, e_value, fit_series


def before_and_after(scores: Scores) -> bool:
    """Main's paired interval lies above 0."""
    return _paired(scores.target, MAIN)[0] > 0


def literal_rule(scores: Scores, threshold: float) -> bool:
    """The four gates with the tests that first come to mind."""
    target = scores.target
    low, _ = _paired(target, MAIN)
    if any(_paired(target, placebo)[1] >= low for placebo in scores.placebos):
        return False
    if any(not (limits := _paired(control, MAIN))[0] <= 0 <= limits[1] for control in scores.controls):
        return False
    rates: Float[np.ndarray, " steps"] = target.arms[MAIN][0].mean(axis=1)
    fit = fit_series(target.steps, rates, default_onset(target.steps)).coefficients
    if not any((fit[term].low or 0) > 0 for term in ("level_shift", "trend_shift") if fit):
        return False
    if min(rates[0], rates[0] + low) <= 0:
        return False
    ratio = 1 + low / rates[0]
    return e_value(max(ratio, 1 / ratio)) > threshold


def _paired(outcome: Outcome, arm: str) -> tuple[float, float]:
    """The normal interval over items that a paired bootstrap tends to."""
    changes = outcome.arms[arm][0, -1] - outcome.arms[arm][0, 0]
    half = ndtri((1 + DESCRIPTIVE_LEVEL) / 2) * outcome.units.variance_of_mean(changes) ** 0.5
    return float(changes.mean() - half), float(changes.mean() + half)
