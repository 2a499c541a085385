"""The figures that readers look for beside the gates. None of them decides anything."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from shamrun.engine.core import MAIN, RunId, format_points_interval
from shamrun.engine.verdict.evalue import EValues, from_ratio
from shamrun.engine.verdict.intervals import Interval
from shamrun.engine.verdict.levels import DESCRIPTIVE_LEVEL
from shamrun.engine.verdict.scores import Scores, Units
from shamrun.engine.verdict.timeseries import Fit, fit_arms

_RESAMPLES = 2000
_AT_A_TIME = 100


@dataclass(frozen=True)
class RunChange:
    """One run's change on the target, with a paired bootstrap over items. It ignores seed spread."""

    arm: str
    seed: int
    before: float
    after: float
    low: float
    high: float
    overlaps_main: tuple[int, ...]
    """For a placebo run, the seeds of main whose intervals overlap its own."""
    changed: float
    """The share of items whose score changed."""

    @property
    def change(self) -> str:
        return format_points_interval(self.after - self.before, self.low, self.high)


@dataclass(frozen=True)
class Shown:
    """The descriptive figures of a verdict."""

    items: int
    units: int
    """The number of the target's clusters, with each item that is in none counted as one."""
    runs: tuple[RunChange, ...]
    time_series: dict[str, Fit]
    """The interrupted time series for ``main``, and for ``main - ARM`` for each placebo."""
    pre_post: EValues | None
    """The plain ratio of main's last rate to its first; ``None`` where either is zero."""


def shown(scores: Scores, gain: Interval, onset: int) -> Shown:
    target, gain = scores.target, gain.at(DESCRIPTIVE_LEVEL)
    fits = {MAIN: fit_arms(target, onset)}
    fits |= {f"{MAIN} - {placebo}": fit_arms(target, onset, placebo) for placebo in scores.placebos}
    pre, post = target.rate(MAIN, 0), target.rate(MAIN, -1)
    ratios = [max(pre + change, 0) / pre for change in (gain.estimate, gain.low, gain.high)] if pre else []
    pre_post = from_ratio(*ratios) if pre and post else None
    return Shown(target.units.items, len(target.units.sizes), _run_changes(scores), fits, pre_post)


def paired_bootstrap(changes: Float[np.ndarray, " items"], units: Units) -> tuple[float, float]:
    """The percentile interval of the mean change.

    Resampling units is drawing counts of their distinct sums and sizes, and scores have few of those.
    """
    kinds, counts = np.unique(units.sums(changes).round(9) + 1j * units.sizes, return_counts=True)
    n, rng = len(units.sizes), np.random.default_rng(0)
    totals = np.ravel(
        [rng.multinomial(n, counts / n, _AT_A_TIME) @ kinds for _ in range(_RESAMPLES // _AT_A_TIME)]
    )
    low, high = np.quantile(
        totals.real / totals.imag, [(1 - DESCRIPTIVE_LEVEL) / 2, (1 + DESCRIPTIVE_LEVEL) / 2]
    )
    return float(low), float(high)


def _run_changes(scores: Scores) -> tuple[RunChange, ...]:
    series = {
        RunId(arm, seed): values[[0, -1]]
        for arm, seeds in scores.seeds.items()
        for seed, values in zip(seeds, scores.target.arms[arm], strict=True)
    }
    limits = {
        run: paired_bootstrap(last - first, scores.target.units) for run, (first, last) in series.items()
    }
    mains = {run.seed: limit for run, limit in limits.items() if run.arm == MAIN}
    changes = []
    for run, (low, high) in limits.items():
        overlaps = [
            seed for seed, main in mains.items() if run.arm != MAIN and main[0] <= high and low <= main[1]
        ]
        before, after = series[run].mean(axis=1).tolist()
        changed = float((~np.isclose(*series[run])).mean())
        changes.append(RunChange(*run, before, after, low, high, tuple(overlaps), changed))
    return tuple(changes)
