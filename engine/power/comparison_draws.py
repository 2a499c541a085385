"""Draws the estimates and variances that the gates read, for thousands of experiments at once.

One large simulation of items gives the covariances of a unit's changes, where a unit is a cluster or a single
item. Each run's mean change is then drawn from a normal distribution, with no further simulation of items.

Every change is a pair, and an axis of length 2 holds it: the change from step 0 to the last checkpoint, and
the mean change from step 0 to the late checkpoints. On an axis of arms, main is first.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from shamrun.engine.core import MAIN, TARGET
from shamrun.engine.power.simulation import (
    LinearGain,
    OutcomeSpec,
    SimulatedArm,
    SimulatedWorld,
    simulate_outcome,
)
from shamrun.engine.verdict import MIN_LATE_LEAD_SHARE, late_checkpoints

EXPERIMENTS = 3000
FINAL_WEIGHTS = (1.0, 0.0)
"""The weights on a pair of changes that give g, the change at the last checkpoint."""
LASTING_WEIGHTS = (-MIN_LATE_LEAD_SHARE, 1.0)
"""The weights that give late - g/10, which gate (c) reads."""

# The size of the simulation that measures the covariances.
_MIN_ITEMS = 12_000
_MIN_UNITS = 1500
_MAX_CLUSTER_SIZE = 30
_MAX_LATE_CHECKPOINTS = 3


class OutcomeDesign(NamedTuple):
    """Everything that determines the draws for one outcome. It is the key under which they are cached."""

    spec: OutcomeSpec
    name: str
    gain: float
    """Main's true gain on this outcome."""
    seeds: int
    steps: tuple[int, ...]
    placebos: int


class DrawnComparison(NamedTuple):
    """Main against nothing or against one placebo, in every experiment."""

    estimate: Float[np.ndarray, " experiments"]
    parts: list[tuple[Any, Any, float]]
    """The sources of its variance, in the form that ``variance_and_df`` takes."""


class _Moments(NamedTuple):
    """The means and covariances of one unit's changes."""

    means: Float[np.ndarray, "arms 2"]
    shared_covariance: Float[np.ndarray, "arms 2 arms 2"]
    """The covariance between two different runs."""
    run_covariance: Float[np.ndarray, "arms 2 2"]
    """The further covariance within one run."""


def linear_gain_world(
    specs: Mapping[str, OutcomeSpec], steps: tuple[int, ...], seeds: int, placebos: int, gain: float
) -> SimulatedWorld:
    """A world where main gains evenly on the target over training, and nothing else changes."""
    arms = {MAIN: SimulatedArm(seeds, target=LinearGain(gain))}
    for number in range(placebos):
        arms[f"placebo {number}"] = SimulatedArm(seeds)
    return SimulatedWorld(steps, arms, specs)


@lru_cache(maxsize=512)
def draw_comparisons(
    outcome: OutcomeDesign, seeds: int, weights: tuple[float, float]
) -> list[DrawnComparison]:
    """Main against nothing and then against each placebo, using the first ``seeds`` seeds.

    The variances are those of section 3 in docs/decision-rule.md, and the comments give its symbols.
    """
    moments = _moments_of(outcome)
    n = outcome.spec.units
    arms = 1 + outcome.placebos
    run_changes = _draw_run_changes(outcome)[:seeds] @ weights
    arm_means = run_changes.mean(axis=0)
    between_runs = run_changes.var(axis=0, ddof=1)  # s²
    shared_covariance = np.einsum("m,ambn,n", weights, moments.shared_covariance, weights)
    run_variance = moments.run_covariance @ weights @ weights
    seed_variance = np.maximum(between_runs - run_variance / n, 0)  # max(s² - e, 0)
    floor = 2 / n**2 / (outcome.spec.samples or 1)

    comparisons = []
    for other_arm in range(arms):
        signs = np.zeros(arms)
        signs[0] = 1
        if other_arm > 0:
            signs[other_arm] = -1
        unit_variance = signs @ shared_covariance @ signs + signs**2 @ run_variance / seeds
        item_variance = max(unit_variance, 0) / n + floor  # I
        seed_parts = [
            (seed_variance[:, arm] / seeds, between_runs[:, arm] / seeds, float(seeds))
            for arm in np.flatnonzero(signs)
        ]
        comparisons.append(
            DrawnComparison(arm_means @ signs, [(item_variance, item_variance, n), *seed_parts])
        )
    return comparisons


@lru_cache(maxsize=64)
def _draw_run_changes(outcome: OutcomeDesign) -> Float[np.ndarray, "seeds experiments arms 2"]:
    """Draw each run's mean change over the units."""
    moments = _moments_of(outcome)
    spec = outcome.spec
    arms = 1 + outcome.placebos
    rng = np.random.default_rng(list(outcome.name.encode()))

    def draw_mean_noise(covariance: np.ndarray, *shape: int) -> np.ndarray:
        """The noise in a mean over units, if one unit has this covariance."""
        zeros = np.zeros(len(covariance))
        return rng.multivariate_normal(
            zeros, covariance / spec.units, shape, check_valid="ignore", method="eigh"
        )

    shared_noise = draw_mean_noise(moments.shared_covariance.reshape(2 * arms, -1), EXPERIMENTS)
    run_noise = np.stack(
        [draw_mean_noise(covariance, outcome.seeds, EXPERIMENTS) for covariance in moments.run_covariance],
        axis=2,
    )
    seed_sds = [[spec.seed_sd_of(is_main=arm == 0)] for arm in range(arms)]
    seed_effects = rng.normal(0, seed_sds, (outcome.seeds, EXPERIMENTS, arms, 1))
    changes: np.ndarray = moments.means + shared_noise.reshape(-1, arms, 2) + run_noise + seed_effects
    return changes


def _moments_of(outcome: OutcomeDesign) -> _Moments:
    # The moments do not depend on these fields. Resetting them lets many designs share one simulation.
    spec = replace(outcome.spec, items=0, seed_sd=0, placebo_seed_sd=None)
    return _simulate_moments(spec, outcome.steps, outcome.placebos, outcome.gain)


@lru_cache(maxsize=256)
def _simulate_moments(spec: OutcomeSpec, steps: tuple[int, ...], placebos: int, gain: float) -> _Moments:
    """Measure the moments, by simulating two runs of each arm on many items."""
    late_steps = np.array(steps)[late_checkpoints(steps) or [-1]]
    evenly_spaced = np.linspace(0, len(late_steps) - 1, min(len(late_steps), _MAX_LATE_CHECKPOINTS))
    simulated_steps = (0, *late_steps[evenly_spaced.round().astype(int)].tolist(), steps[-1])
    cluster_size = min(round(spec.cluster_size), _MAX_CLUSTER_SIZE)
    large = replace(spec, items=max(_MIN_ITEMS, _MIN_UNITS * cluster_size), cluster_size=cluster_size)
    world = linear_gain_world({TARGET: large}, steps, seeds=2, placebos=placebos, gain=gain)
    simulated = simulate_outcome(world, TARGET, simulated_steps, np.random.default_rng(0))

    # The axes of the scores are arms, seeds, steps and units.
    scores = simulated.units.sums(np.array(list(simulated.arms.values()))) / cluster_size
    final_and_late = np.stack([scores[:, :, -1], scores[:, :, 1:-1].mean(axis=2)], axis=2)
    changes = final_and_late - scores[:, :, :1]
    first_run, second_run = (changes - changes.mean(axis=-1, keepdims=True)).swapaxes(0, 1)
    between_runs = np.einsum("amu,bnu->ambn", first_run, second_run) / large.units
    difference = first_run - second_run
    means = np.zeros((1 + placebos, 2))
    means[0] = gain, gain * late_steps.mean() / steps[-1]
    return _Moments(
        means=means,
        shared_covariance=(between_runs + between_runs.transpose(2, 3, 0, 1)) / 2,
        run_covariance=np.einsum("amu,anu->amn", difference, difference) / (2 * large.units),
    )
