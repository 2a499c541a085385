"""The descriptive statistics that are shown beside the gates. None of them affects the verdict."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from shamrun.engine.core import MAIN, RunId, format_points_interval
from shamrun.engine.verdict.evalue import EValues, e_values_from_ratio
from shamrun.engine.verdict.intervals import Interval
from shamrun.engine.verdict.levels import DESCRIPTIVE_LEVEL
from shamrun.engine.verdict.scores import Outcome, Scores, Units
from shamrun.engine.verdict.timeseries import TimeSeriesFit, fit_arm_time_series

_RESAMPLES = 2000
_RESAMPLES_PER_BATCH = 100


@dataclass(frozen=True)
class RunChange:
    """One run's change on the target, with a paired bootstrap interval. It ignores the spread of seeds."""

    arm: str
    seed: int
    before: float
    after: float
    low: float
    """The lower 90% limit of ``after - before``."""
    high: float
    overlaps_main: tuple[int, ...]
    """For a placebo run, the seeds of main whose intervals overlap its own."""
    changed: float
    """The share of items whose score changed."""

    @property
    def change(self) -> str:
        """The change with its interval, as text in percentage points."""
        return format_points_interval(self.after - self.before, self.low, self.high)


@dataclass(frozen=True)
class Descriptives:
    """The descriptive statistics of a verdict."""

    items: int
    """The number of the target's items."""
    units: int
    """The number of the target's clusters. An item that is in no cluster counts as one."""
    runs: tuple[RunChange, ...]
    time_series: dict[str, TimeSeriesFit]
    """The interrupted time series for ``main``, and for ``main - ARM`` for each placebo."""
    pre_post: EValues | None
    """The ratio of main's last rate to its first, with its E-values. ``None`` if either rate is zero."""


def compute_descriptives(scores: Scores, gain: Interval, onset: int) -> Descriptives:
    """The descriptive statistics of the target. ``onset`` is the step at which the time series may shift."""
    target = scores.target
    time_series = {MAIN: fit_arm_time_series(target, onset)}
    for placebo in scores.placebos:
        time_series[f"{MAIN} - {placebo}"] = fit_arm_time_series(target, onset, placebo)
    return Descriptives(
        items=target.units.items,
        units=len(target.units.sizes),
        runs=_run_changes(scores),
        time_series=time_series,
        pre_post=_pre_post_e_values(target, gain.at(DESCRIPTIVE_LEVEL)),
    )


def paired_bootstrap(changes: Float[np.ndarray, " items"], units: Units) -> tuple[float, float]:
    """The 90% percentile bootstrap interval of the mean change, with units as what is resampled.

    A unit matters only through its sum and its size, and there are few distinct pairs of those. So a resample
    is drawn as a count of each distinct pair. A pair is held as the complex number ``sum + size·i``.
    """
    pairs, counts = np.unique(units.sums(changes).round(9) + 1j * units.sizes, return_counts=True)
    n_units = len(units.sizes)
    rng = np.random.default_rng(0)
    batches = [
        rng.multinomial(n_units, counts / n_units, _RESAMPLES_PER_BATCH) @ pairs
        for _ in range(_RESAMPLES // _RESAMPLES_PER_BATCH)
    ]
    totals = np.ravel(batches)
    means = totals.real / totals.imag
    low, high = np.quantile(means, [(1 - DESCRIPTIVE_LEVEL) / 2, (1 + DESCRIPTIVE_LEVEL) / 2])
    return float(low), float(high)


def _pre_post_e_values(target: Outcome, gain: Interval) -> EValues | None:
    pre = target.rate(MAIN, 0)
    post = target.rate(MAIN, -1)
    if pre == 0 or post == 0:
        return None
    ratio, low, high = (max(pre + change, 0) / pre for change in (gain.estimate, gain.low, gain.high))
    return e_values_from_ratio(ratio, low, high)


def _run_changes(scores: Scores) -> tuple[RunChange, ...]:
    first_and_last = {
        RunId(arm, seed): run_scores[[0, -1]]
        for arm, seeds in scores.seeds.items()
        for seed, run_scores in zip(seeds, scores.target.arms[arm], strict=True)
    }
    intervals = {
        run: paired_bootstrap(last - first, scores.target.units)
        for run, (first, last) in first_and_last.items()
    }
    main_intervals = {run.seed: interval for run, interval in intervals.items() if run.arm == MAIN}
    changes = []
    for run, (low, high) in intervals.items():
        overlapping_seeds = tuple(
            seed
            for seed, (main_low, main_high) in main_intervals.items()
            if run.arm != MAIN and main_low <= high and low <= main_high
        )
        first, last = first_and_last[run]
        before, after = first_and_last[run].mean(axis=1).tolist()
        changes.append(
            RunChange(
                arm=run.arm,
                seed=run.seed,
                before=before,
                after=after,
                low=low,
                high=high,
                overlaps_main=overlapping_seeds,
                changed=float((~np.isclose(first, last)).mean()),
            )
        )
    return tuple(changes)
