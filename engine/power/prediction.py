"""The chance of promotion, quickly enough to search over designs.

One large simulation gives the covariances of an item's changes. The rule reads only means and variances,
so those are drawn directly, for thousands of experiments at once. A test holds the result against the rule
itself, on simulated items.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import stdtrit

from shamrun.engine.core import MAIN, TARGET
from shamrun.engine.power.simulation import Linear, SimulatedArm, Suite, World, simulate_outcome
from shamrun.engine.verdict import (
    DESCRIPTIVE_LEVEL,
    FEWEST_SEEDS,
    FLUKE_SHARE,
    GateName,
    RatioScale,
    can_move,
    capped_share,
    is_flat,
    is_out_of_reach,
    late_checkpoints,
    level_for,
    odds_share,
    rejection_bound,
    variance_and_freedom,
)

_EXPERIMENTS = 3000
_ITEMS, _FEWEST_UNITS, _LARGEST_CLUSTER, _MOST_LATE = 12_000, 1500, 30, 3
_FINAL, _LASTING = (1.0, 0.0), (-FLUKE_SHARE, 1.0)
Draws = Float[np.ndarray, " experiments"]
Passes = Bool[np.ndarray, " experiments"]


@dataclass(frozen=True)
class PlannedDesign:
    """A study whose power is wanted."""

    seeds: int
    steps: tuple[int, ...]
    placebos: int
    """Those that train. One that does not adds nothing to the comparison with the baseline."""
    suites: Mapping[str, Suite]
    threshold: float
    stop_early: bool = False
    baseline_answers: Mapping[str, int] = field(default_factory=dict)
    """For each outcome whose baseline was measured, on how many of its items."""

    def world(self, gain: float) -> World:
        """Main gains evenly over training, and nothing else moves."""
        arms = {f"placebo {number}": SimulatedArm(self.seeds) for number in range(self.placebos)}
        return World(self.steps, {MAIN: SimulatedArm(self.seeds, Linear(gain)), **arms}, self.suites)


class Chances(NamedTuple):
    """The chance of promotion, and that of each gate and each control once all seeds have run."""

    promotion: float
    gates: dict[GateName, float]
    controls: dict[str, float]
    seeds_used: float


class _Comparison(NamedTuple):
    estimate: Draws
    parts: list[tuple[Any, Any, float]]
    """As ``variance_and_freedom`` takes them."""


class _Moments(NamedTuple):
    """Of one unit's changes, at the last checkpoint and over the late ones."""

    means: Float[np.ndarray, "arms 2"]
    common: Float[np.ndarray, "arms 2 arms 2"]
    """The covariance between two runs."""
    own: Float[np.ndarray, "arms 2 2"]
    """What each run adds to that."""


class _Outcome(NamedTuple):
    """All that decides the draws of one outcome."""

    suite: Suite
    name: str
    gain: float
    seeds: int
    steps: tuple[int, ...]
    placebos: int


def chances(design: PlannedDesign, gain: float) -> Chances:
    """For a design with at least three seeds."""
    level = level_for(design.seeds if design.stop_early else None)
    is_open, promoted, used = np.ones(_EXPERIMENTS, dtype=bool), np.zeros(_EXPERIMENTS, dtype=bool), 0.0
    looks = range(2, design.seeds + 1) if design.stop_early else [design.seeds]
    for seeds in looks:
        gates, controls, ends = _look(design, gain, seeds, level)
        passes = np.all([*gates.values()], axis=0) & (seeds >= FEWEST_SEEDS)
        stops = is_open & (passes | ends | (seeds == design.seeds))
        promoted |= is_open & passes
        is_open, used = is_open & ~stops, used + seeds * stops.mean()
    return Chances(
        float(promoted.mean()),
        {name: float(each.mean()) for name, each in gates.items()},
        {name: float(each.mean()) for name, each in controls.items()},
        float(used),
    )


def _look(
    design: PlannedDesign, gain: float, seeds: int, level: float
) -> tuple[dict[GateName, Passes], dict[str, Passes], Passes]:
    """Which experiments pass each gate and each control, and which stop here unpromoted."""

    def comparisons(name: str, weights: tuple[float, float]) -> list[_Comparison]:
        outcome = _Outcome(
            design.suites[name],
            name,
            gain if name == TARGET else 0.0,
            design.seeds,
            design.steps,
            design.placebos,
        )
        return _comparisons(outcome, seeds, weights)

    target, final = design.suites[TARGET], comparisons(TARGET, _FINAL)
    gains, controls = final[0].estimate, {}
    for name in (name for name in design.suites if name != TARGET):
        baseline = _baseline(design, name)
        share = odds_share(baseline, target.baseline, target.baseline + gains)
        pairs = enumerate(zip(final, comparisons(name, _FINAL), strict=True))
        lows = [_low(level, (capped_share(share, k > 0), lead), (-1, moved)) for k, (lead, moved) in pairs]
        controls[name] = can_move(baseline, gains) & (np.min(lows, axis=0) > 0)
    bar = RatioScale(target.baseline, target.units).difference_for(design.threshold)
    lows = [_low(level, (1, each)) for each in final]
    gates: dict[GateName, Passes] = {
        "placebo": np.min(lows, axis=0) > 0,
        "negative_control": np.all([*controls.values()], axis=0),
        "trajectory": np.min([_low(level, (1, each)) for each in comparisons(TARGET, _LASTING)], axis=0) > 0,
        "e_value": np.min([_low(DESCRIPTIVE_LEVEL, (1, each)) for each in final], axis=0) > bar,
    }
    estimates, bound = np.array([each.estimate for each in final]), rejection_bound(gains)
    errors = np.sqrt([variance_and_freedom(each.parts)[0] for each in final])
    flat = is_flat(estimates, errors, seeds)
    is_rejected = (flat & (2 * estimates - lows < bound)).any(axis=0)
    out_of_reach = is_out_of_reach(estimates, errors, bound, seeds, design.seeds - seeds)
    return gates, controls, is_rejected | (flat.any(axis=0) & (out_of_reach | ~flat).all(axis=0))


def _baseline(design: PlannedDesign, name: str) -> Draws:
    """What a control's baseline may turn out to be, given how much of it has been measured."""
    suite, measured = design.suites[name], design.baseline_answers.get(name)
    unknown = 1 / suite.units if measured is None else max(1 / measured - 1 / suite.items, 0)
    sd = (max(suite.baseline * (1 - suite.baseline), 0.01) * unknown) ** 0.5
    return np.random.default_rng([*name.encode(), 1]).normal(suite.baseline, sd, _EXPERIMENTS)


def _low(level: float, *terms: tuple[Any, _Comparison]) -> Draws:
    """The lower limit of a weighted sum of comparisons."""
    parts = [
        (w**2 * added, w**2 * measured, count) for w, term in terms for added, measured, count in term.parts
    ]
    variance, freedom = variance_and_freedom(parts)
    quantiles = 1 / np.interp(1 / freedom, *_inverse_quantiles(level))
    low: Draws = sum(weight * term.estimate for weight, term in terms) - quantiles * variance**0.5
    return low


@cache
def _inverse_quantiles(level: float) -> tuple[np.ndarray, np.ndarray]:
    """A table of Student's t, since the exact function is slow on thousands of values."""
    grid = np.linspace(1e-6, 1, 200)
    return grid, 1 / stdtrit(1 / grid, (1 + level) / 2)


@lru_cache(maxsize=512)
def _comparisons(outcome: _Outcome, seeds: int, weights: tuple[float, float]) -> list[_Comparison]:
    """Main against nothing and against each placebo, on the first ``seeds`` seeds."""
    (_, common, own), n = _moments_of(outcome), outcome.suite.units
    runs, arms = _runs(outcome)[:seeds] @ weights, 1 + outcome.placebos
    estimates, spreads = runs.mean(axis=0), runs.var(axis=0, ddof=1)
    between, within = np.einsum("m,ambn,n", weights, common, weights), own @ weights @ weights
    excess = np.maximum(spreads - within / n, 0)

    def each() -> Iterator[_Comparison]:
        for against in range(arms):
            signs = np.eye(arms)[0] - np.eye(arms)[against] * (against > 0)
            floor = 2 / n**2 / (outcome.suite.samples or 1)
            items = max(signs @ between @ signs + signs**2 @ within / seeds, 0) / n + floor
            parts = [
                (excess[:, arm] / seeds, spreads[:, arm] / seeds, float(seeds))
                for arm in np.flatnonzero(signs)
            ]
            yield _Comparison(estimates @ signs, [(items, items, n), *parts])

    return [*each()]


@lru_cache(maxsize=64)
def _runs(outcome: _Outcome) -> Float[np.ndarray, "seeds experiments arms 2"]:
    """Each run's mean change, at the last checkpoint and over the late ones."""
    (means, common, own), suite, arms = _moments_of(outcome), outcome.suite, 1 + outcome.placebos
    rng = np.random.default_rng([*outcome.name.encode()])

    def normal(covariance: np.ndarray, *shape: int) -> np.ndarray:
        zeros = np.zeros(len(covariance))
        return rng.multivariate_normal(
            zeros, covariance / suite.units, shape, check_valid="ignore", method="eigh"
        )

    shared = means + normal(common.reshape(2 * arms, -1), _EXPERIMENTS).reshape(-1, arms, 2)
    runs = shared + np.stack([normal(each, outcome.seeds, _EXPERIMENTS) for each in own], axis=2)
    sds = [[suite.seed_sd_of(arm == 0)] for arm in range(arms)]
    found: np.ndarray = runs + rng.normal(0, sds, (outcome.seeds, _EXPERIMENTS, arms, 1))
    return found


def _moments_of(outcome: _Outcome) -> _Moments:
    of_any_size = replace(outcome.suite, items=0, seed_sd=0, placebo_seed_sd=None)
    return _moments(of_any_size, outcome.steps, outcome.placebos, outcome.gain)


@lru_cache(maxsize=256)
def _moments(suite: Suite, steps: tuple[int, ...], placebos: int, gain: float) -> _Moments:
    late = np.array(steps)[late_checkpoints(steps)]
    thinned = late[np.linspace(0, len(late) - 1, min(len(late), _MOST_LATE)).round().astype(int)].tolist()
    size = min(round(suite.cluster_size), _LARGEST_CLUSTER)
    large = replace(suite, items=max(_ITEMS, _FEWEST_UNITS * size), cluster_size=size)
    world = PlannedDesign(2, steps, placebos, {TARGET: large}, 0).world(gain)
    found = simulate_outcome(world, TARGET, (0, *thinned, steps[-1]), np.random.default_rng(0))
    scores = found.units.sums(np.array([*found.arms.values()])) / size
    changes = np.stack([scores[:, :, -1], scores[:, :, 1:-1].mean(axis=2)], axis=2) - scores[:, :, :1]
    first, second = (changes - changes.mean(axis=-1, keepdims=True)).swapaxes(0, 1)
    common = np.einsum("amu,bnu->ambn", first, second) / large.units
    means = np.zeros((1 + placebos, 2))
    means[0] = gain, gain * late.mean() / steps[-1]
    own = np.einsum("amu,anu->amn", first - second, first - second) / (2 * large.units)
    return _Moments(means, (common + common.transpose(2, 3, 0, 1)) / 2, own)
