"""Simulates per-item scores in a world whose truth is known.

An item is right when its hidden hardness is below a cut, which is set to give the world's rate. Hardness
is the item's lasting difficulty plus a drift that each checkpoint partly inherits from the one before.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri, owens_t

from shamrun.engine.core import MAIN, TARGET, RunId
from shamrun.engine.power.assumptions import BASELINE, FLIP_RATE, SEED_SD
from shamrun.engine.verdict import Outcome, Scores, Units

_FORGETTING = 3.0
"""Drift at two moments has the correlation exp(-3t), with t the share of training between them."""

TrainingShare = Float[np.ndarray, " steps"]
Course = Callable[[TrainingShare], TrainingShare]
"""From the share of training that is done to the change in the true rate."""


@dataclass(frozen=True)
class Linear:
    gain: float = 0.0

    def __call__(self, progress: TrainingShare) -> TrainingShare:
        return np.asarray(self.gain * progress)


@dataclass(frozen=True)
class Suite:
    """An outcome's items."""

    items: int
    baseline: float = BASELINE
    flips: float = FLIP_RATE
    """The share of items that a run changes with no gain, at a 40% baseline. Nearer an edge, fewer do."""
    seed_sd: float = SEED_SD
    shared: float = 0.0
    """The share of drift that all seeds of an arm have in common."""
    cluster_size: float = 1
    """The mean. It is simulated as the nearest whole number."""
    in_common: float = 0.5
    """The share of difficulty and drift that a cluster's items have in common."""
    samples: int | None = None
    """Answers for each item; ``None`` is greedy."""
    placebo_seed_sd: float | None = None
    """Where it differs from main's."""
    large_clusters: tuple[int, int, float] | None = None
    """Their number, their size, and their multiple of an arm's change. Other items stand alone."""
    cut_off: float = 0.0
    """The share of answers that reach the token limit, and so score 0."""

    def seed_sd_of(self, is_main: bool) -> float:
        return self.seed_sd if is_main or self.placebo_seed_sd is None else self.placebo_seed_sd

    @property
    def units(self) -> int:
        return max(2, round(self.items / self.cluster_size))

    def sizes_and_multiples(self) -> tuple[Int[np.ndarray, " units"], Float[np.ndarray, " units"]]:
        if self.large_clusters is None:
            return np.full(self.units, round(self.cluster_size)), np.ones(self.units)
        count, size, multiple = self.large_clusters
        counts = [count, self.items - count * size]
        return np.repeat([size, 1], counts), np.repeat([multiple, 1.0], counts)


@dataclass(frozen=True)
class SimulatedArm:
    seeds: int
    target: Course = field(default_factory=Linear)
    control: Course = field(default_factory=Linear)
    spread: float = 1.0
    """Its seed SD, as a multiple of the suite's."""
    collapsed: int = 0
    """How many of its seeds score 0 from the middle of training on."""
    takes_off: float = 1.0
    """The chance that a run follows its course. The others stay flat."""
    finishes: bool = False
    """Whether it learns to end every answer within the token limit."""
    sharpens: float = 1.0
    """The factor by which it makes sampled answers more sure, as a lower temperature would."""


@dataclass(frozen=True)
class World:
    steps: tuple[int, ...]
    arms: Mapping[str, SimulatedArm]
    suites: Mapping[str, Suite]
    fresh_baselines: bool = False
    """Whether each run scores step 0 for itself, with its own noise."""

    def with_seeds(self, seeds: int) -> "World":
        return replace(self, arms={name: replace(arm, seeds=seeds) for name, arm in self.arms.items()})


def simulate(world: World, rng: np.random.Generator) -> Scores:
    outcomes = {}
    for name in world.suites:
        steps = world.steps if name == TARGET else (0, world.steps[-1])
        outcomes[name] = simulate_outcome(world, name, steps, rng)
    seeds = {name: tuple(range(world.arms[name].seeds)) for name in dict.fromkeys([MAIN, *world.arms])}
    runs = tuple(RunId(arm, seed) for arm in seeds for seed in seeds[arm])
    return Scores(world.steps, runs, seeds, outcomes, ())


def simulate_outcome(world: World, name: str, steps: tuple[int, ...], rng: np.random.Generator) -> Outcome:
    suite, progress = world.suites[name], np.array(steps) / world.steps[-1]
    (sizes, multiples), lasting = suite.sizes_and_multiples(), _lasting_share(suite.flips)
    inheritance = np.linalg.cholesky(np.exp(-_FORGETTING * abs(progress[:, None] - progress)))
    items, multiple = sizes.sum(), multiples.repeat(sizes) if suite.large_clusters else np.ones(1)

    def noise(*shape: int) -> np.ndarray:
        own = rng.standard_normal((*shape, items))
        if len(sizes) == items:
            return own
        return _mixed(rng.standard_normal((*shape, len(sizes))).repeat(sizes, axis=-1), own, suite.in_common)

    def scored(drift: np.ndarray, rates: np.ndarray, sharpens: float = 1.0) -> np.ndarray:
        hardness, cut = _mixed(difficulty, drift, lasting), ndtri(rates.clip(0, 1))
        if suite.samples:
            chance = ndtr(sharpens * (2**0.5 * cut - hardness))
            return np.asarray(rng.binomial(suite.samples, chance) / suite.samples)
        return np.asarray(hardness < cut, dtype=float)

    difficulty, start, base_rate = noise(), noise(1, 1), np.array(suite.baseline)
    baseline, arms, parsed = scored(start, base_rate), {}, {}
    is_short = rng.random(items) >= suite.cut_off
    for arm_name, arm in world.arms.items():
        if world.fresh_baselines:
            baseline = scored(start := noise(arm.seeds, 1), base_rate)
        arms[arm_name] = scores = np.empty((arm.seeds, len(steps), items))
        news = noise(arm.seeds, len(steps) - 1)
        news = _mixed(noise(len(steps) - 1), news, suite.shared) if suite.shared else news
        luck = rng.normal(0, suite.seed_sd_of(arm_name == MAIN) * arm.spread, (arm.seeds, 1, 1))
        course = (arm.target if name == TARGET else arm.control)(progress)[:, None] * multiple
        rates = suite.baseline + luck + course * (rng.random((arm.seeds, 1, 1)) < arm.takes_off)
        rates[: arm.collapsed, progress >= 0.5] = 0
        drift = inheritance[1:, :1] * start + inheritance[1:, 1:] @ news
        scores[:, :1], scores[:, 1:] = (
            baseline,
            scored(drift, rates[:, 1:], arm.sharpens if name == TARGET else 1),
        )
        if suite.cut_off:
            ends_in_time = is_short | (arm.finishes & (progress >= 0.5))[:, None]
            scores *= ends_in_time
            parsed[arm_name] = np.tile(ends_in_time[[0, -1]].astype(float), (arm.seeds, 1, 1))
    return Outcome(name, steps, arms, Units(sizes), suite.samples or 1, parsed)


def _mixed(first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    """A standard normal that has this share of its variance from the first."""
    mixture: np.ndarray = share**0.5 * first + (1 - share) ** 0.5 * second
    return mixture


@cache
def _lasting_share(flips: float) -> float:
    """Two normals of correlation r fall on either side of a cut h with the chance 4T(h, √((1-r)/(1+r)))."""
    remembered = float(np.exp(-_FORGETTING))

    def excess(lasting: float) -> float:
        r = min(lasting + (1 - lasting) * remembered, 1.0)
        return float(4 * owens_t(ndtri(BASELINE), ((1 - r) / (1 + r)) ** 0.5)) - flips

    return float(brentq(excess, 0, 1)) if excess(1) < 0 else 1.0
