"""Simulates the score of every item in a study, in a world where the truth is known.

An item is answered correctly when its hidden hardness is below a cutoff, which is chosen to give the true
accuracy. Hardness is a standard normal with two parts: the item's lasting difficulty, and a drift that each
checkpoint partly inherits from the one before.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri, owens_t

from shamrun.engine.core import MAIN, TARGET, RunId
from shamrun.engine.power.assumptions import DEFAULT_BASELINE, DEFAULT_FLIP_RATE, DEFAULT_SEED_SD
from shamrun.engine.verdict import Outcome, Scores, Units

_DRIFT_DECAY = 3.0
"""The drift at two steps has the correlation exp(-3t), where t is the share of training between them."""

LearningCurve = Callable[[Float[np.ndarray, " steps"]], Float[np.ndarray, " steps"]]
"""A function from the share of training that is done, from 0 to 1, to the change in the true accuracy."""


@dataclass(frozen=True)
class LinearGain:
    """A learning curve that rises evenly, to ``gain`` at the end of training."""

    gain: float = 0.0

    def __call__(self, progress: Float[np.ndarray, " steps"]) -> Float[np.ndarray, " steps"]:
        """The change in accuracy at these shares of training."""
        return np.asarray(self.gain * progress)


@dataclass(frozen=True)
class OutcomeSpec:
    """The size, baseline and noise of one simulated outcome: the target, or a control."""

    items: int
    baseline: float = DEFAULT_BASELINE
    flip_rate: float = DEFAULT_FLIP_RATE
    """The share of items that a run with no gain changes, at a 40% baseline. Near 0 or 100%, fewer change."""
    seed_sd: float = DEFAULT_SEED_SD
    """The standard deviation of the true accuracy between seeds."""
    seed_correlation: float = 0.0
    """The share of the drift that all seeds of an arm have in common."""
    cluster_size: float = 1
    """The mean number of items per cluster. The simulation rounds it to an integer."""
    cluster_correlation: float = 0.5
    """The share of difficulty and drift that a cluster's items have in common."""
    samples: int | None = None
    """The number of sampled answers per item. ``None`` means greedy decoding."""
    placebo_seed_sd: float | None = None
    """The placebos' seed SD, if it differs from main's."""
    large_clusters: tuple[int, int, float] | None = None
    """Clusters among otherwise single items: their number, their size, and a factor on the gain in them."""
    cut_off: float = 0.0
    """The share of answers that reach the token limit, and so score 0."""

    def seed_sd_of(self, is_main: bool) -> float:
        """The seed SD of main, or of a placebo."""
        return self.seed_sd if is_main or self.placebo_seed_sd is None else self.placebo_seed_sd

    @property
    def units(self) -> int:
        """The number of clusters, or of items if there are no clusters. It is at least 2."""
        return max(2, round(self.items / self.cluster_size))

    def unit_sizes_and_factors(self) -> tuple[Int[np.ndarray, " units"], Float[np.ndarray, " units"]]:
        """Each unit's number of items, and the factor by which an arm's change is multiplied in it."""
        if self.large_clusters is None:
            return np.full(self.units, round(self.cluster_size)), np.ones(self.units)
        count, size, factor = self.large_clusters
        repeats = [count, self.items - count * size]
        return np.repeat([size, 1], repeats), np.repeat([factor, 1.0], repeats)


@dataclass(frozen=True)
class SimulatedArm:
    """What training truly does in one arm of a simulated study."""

    seeds: int
    target: LearningCurve = field(default_factory=LinearGain)
    control: LearningCurve = field(default_factory=LinearGain)
    seed_sd_factor: float = 1.0
    """The arm's seed SD, as a multiple of the outcome's."""
    collapsed_seeds: int = 0
    """How many of its seeds score 0 from the middle of training on."""
    chance_of_learning: float = 1.0
    """The chance that a run follows the learning curve. The other runs stay flat."""
    learns_brevity: bool = False
    """Whether it learns to end every answer within the token limit."""
    sharpening: float = 1.0
    """The factor by which its samples on the target become more certain, as with a lower temperature."""


@dataclass(frozen=True)
class SimulatedWorld:
    """The design of a simulated study, and the truth about its arms."""

    steps: tuple[int, ...]
    arms: Mapping[str, SimulatedArm]
    outcome_specs: Mapping[str, OutcomeSpec]
    fresh_baselines: bool = False
    """Whether each run evaluates step 0 separately, with its own noise."""

    def with_seeds(self, seeds: int) -> "SimulatedWorld":
        """The same world, with this many seeds in every arm."""
        return replace(self, arms={name: replace(arm, seeds=seeds) for name, arm in self.arms.items()})


def simulate_study(world: SimulatedWorld, rng: np.random.Generator) -> Scores:
    """Simulate the scores of one study. The controls are evaluated only at the first and the last step."""
    outcomes = {}
    for name in world.outcome_specs:
        steps = world.steps if name == TARGET else (0, world.steps[-1])
        outcomes[name] = simulate_outcome(world, name, steps, rng)
    seeds = {arm: tuple(range(world.arms[arm].seeds)) for arm in dict.fromkeys([MAIN, *world.arms])}
    runs = tuple(RunId(arm, seed) for arm in seeds for seed in seeds[arm])
    return Scores(steps=world.steps, runs=runs, seeds=seeds, outcomes=outcomes, gaps=())


def simulate_outcome(
    world: SimulatedWorld, name: str, steps: tuple[int, ...], rng: np.random.Generator
) -> Outcome:
    """Simulate every arm's scores on one outcome, at these steps."""
    spec = world.outcome_specs[name]
    progress = np.array(steps) / world.steps[-1]
    simulator = _ItemSimulator(spec, progress, rng)
    baseline = simulator.draw_baseline(runs=1)
    is_answer_short = rng.random(simulator.items) >= spec.cut_off
    arms, parsed = {}, {}
    for arm_name, arm in world.arms.items():
        if world.fresh_baselines:
            baseline = simulator.draw_baseline(runs=arm.seeds)
        scores = simulator.draw_runs(arm, baseline, is_main=arm_name == MAIN, is_target=name == TARGET)
        if spec.cut_off:
            has_learned_brevity = arm.learns_brevity & (progress >= 0.5)
            ends_in_time = is_answer_short | has_learned_brevity[:, None]
            scores *= ends_in_time
            parsed[arm_name] = np.tile(ends_in_time[[0, -1]].astype(float), (arm.seeds, 1, 1))
        arms[arm_name] = scores
    return Outcome(
        name=name,
        steps=steps,
        arms=arms,
        units=Units(simulator.unit_sizes),
        samples_per_item=spec.samples or 1,
        parsed=parsed,
    )


class _Baseline(NamedTuple):
    """The items at step 0."""

    drift: Float[np.ndarray, "runs 1 items"]
    scores: Float[np.ndarray, "runs 1 items"]


class _ItemSimulator:
    """Draws one outcome's items, and then scores on them. ``progress`` is each step's share of training."""

    def __init__(
        self, spec: OutcomeSpec, progress: Float[np.ndarray, " steps"], rng: np.random.Generator
    ) -> None:
        self._spec = spec
        self._progress = progress
        self._rng = rng
        self.unit_sizes, unit_factors = spec.unit_sizes_and_factors()
        self.items = self.unit_sizes.sum()
        self._change_factors = unit_factors.repeat(self.unit_sizes) if spec.large_clusters else np.ones(1)
        drift_correlation = np.exp(-_DRIFT_DECAY * abs(progress[:, None] - progress))
        self._drift_cholesky = np.linalg.cholesky(drift_correlation)
        self._difficulty_share = _difficulty_share(spec.flip_rate)
        self._difficulty = self._draw_noise()

    def draw_baseline(self, runs: int) -> _Baseline:
        """Draw this many independent evals of the base model."""
        drift = self._draw_noise(runs, 1)
        return _Baseline(drift, self._draw_scores(drift, np.array(self._spec.baseline)))

    def draw_runs(
        self, arm: SimulatedArm, baseline: _Baseline, is_main: bool, is_target: bool
    ) -> Float[np.ndarray, "seeds steps items"]:
        """Draw the scores of all runs of one arm, which start from this baseline."""
        spec = self._spec
        later_steps = len(self._progress) - 1
        new_drift = self._draw_noise(arm.seeds, later_steps)
        if spec.seed_correlation:
            new_drift = _mix_normals(self._draw_noise(later_steps), new_drift, spec.seed_correlation)
        drift = self._drift_cholesky[1:, :1] * baseline.drift + self._drift_cholesky[1:, 1:] @ new_drift

        seed_effects = self._rng.normal(0, spec.seed_sd_of(is_main) * arm.seed_sd_factor, (arm.seeds, 1, 1))
        learns = self._rng.random((arm.seeds, 1, 1)) < arm.chance_of_learning
        curve = arm.target if is_target else arm.control
        change = curve(self._progress)[:, None] * self._change_factors
        rates = spec.baseline + seed_effects + change * learns
        rates[: arm.collapsed_seeds, self._progress >= 0.5] = 0

        scores = np.empty((arm.seeds, len(self._progress), self.items))
        scores[:, :1] = baseline.scores
        scores[:, 1:] = self._draw_scores(drift, rates[:, 1:], arm.sharpening if is_target else 1)
        return scores

    def _draw_noise(self, *shape: int) -> np.ndarray:
        """Standard normals of the shape ``(*shape, items)``, which are correlated within a cluster."""
        item_noise = self._rng.standard_normal((*shape, self.items))
        if len(self.unit_sizes) == self.items:
            return item_noise
        cluster_noise = self._rng.standard_normal((*shape, len(self.unit_sizes)))
        return _mix_normals(
            cluster_noise.repeat(self.unit_sizes, axis=-1), item_noise, self._spec.cluster_correlation
        )

    def _draw_scores(self, drift: np.ndarray, rates: np.ndarray, sharpening: float = 1.0) -> np.ndarray:
        """The items' scores, given their drift and the true accuracy."""
        hardness = _mix_normals(self._difficulty, drift, self._difficulty_share)
        cutoff = ndtri(rates.clip(0, 1))
        if samples := self._spec.samples:
            chance_right = ndtr(sharpening * (2**0.5 * cutoff - hardness))
            return np.asarray(self._rng.binomial(samples, chance_right) / samples)
        return np.asarray(hardness < cutoff, dtype=float)


def _mix_normals(first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    """Mix two standard normals into a third, which takes this share of its variance from the first."""
    mixture: np.ndarray = share**0.5 * first + (1 - share) ** 0.5 * second
    return mixture


@cache
def _difficulty_share(flip_rate: float) -> float:
    """The share of the variance of hardness that must be lasting difficulty, to give this flip rate.

    Two standard normals with correlation r fall on different sides of a cutoff h with the chance
    4·T(h, √((1 - r) / (1 + r))), where T is Owen's T function.
    """
    final_drift_correlation = float(np.exp(-_DRIFT_DECAY))

    def flip_rate_error(share: float) -> float:
        r = min(share + (1 - share) * final_drift_correlation, 1.0)
        return float(4 * owens_t(ndtri(DEFAULT_BASELINE), ((1 - r) / (1 + r)) ** 0.5)) - flip_rate

    return float(brentq(flip_rate_error, 0, 1)) if flip_rate_error(1) < 0 else 1.0
