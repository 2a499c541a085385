"""Fits the simulator's noise for one outcome to the scores of a pilot study, one parameter at a time.

A unit is a cluster of items, or an item that is in none.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from shamrun.engine.core import MAIN, TARGET
from shamrun.engine.power.assumptions import MAX_FLIP_RATE
from shamrun.engine.power.simulation import (
    LinearGain,
    OutcomeSpec,
    SimulatedArm,
    SimulatedWorld,
    simulate_outcome,
)
from shamrun.engine.verdict import Outcome

PilotScores = Float[np.ndarray, "seeds 2 units"]
"""One arm's mean score on each unit, at the first checkpoint and at the last."""
_SIMULATED_UNITS = 3000
_MAX_CLUSTER_SIZE = 10
_BISECTION_STEPS = 7


def changed_pilot_arms(pilot: Outcome) -> list[PilotScores]:
    """The scores of the pilot's arms in which any score changed. Only those show the noise of training."""
    return [scores for scores in _unit_means(pilot).values() if _change(scores).any()]


def fit_to_pilot(spec: OutcomeSpec, pilot: Outcome) -> OutcomeSpec:
    """The spec with the pilot's baseline and noise, as far as the pilot can show them.

    At the pilot's own gains, items that are simulated from the result vary as much as the pilot's items did.
    """
    spec = replace(spec, baseline=pilot.rate(MAIN, 0))
    arms = changed_pilot_arms(pilot)
    arms_with_several_seeds = [scores for scores in arms if len(scores) > 1]
    is_sampled = spec.samples or pilot.samples_per_item > 1
    cluster_size = min(round(pilot.units.sizes.mean()), _MAX_CLUSTER_SIZE)
    trial = replace(
        spec,
        items=_SIMULATED_UNITS * cluster_size,
        cluster_size=cluster_size,
        seed_sd=0,
        placebo_seed_sd=None,
        samples=pilot.samples_per_item if is_sampled else None,
    )
    if arms and cluster_size > 1:
        trial = _fit_parameter(trial, "cluster_correlation", 1.0, arms, _score_variance)
    if arms:
        trial = _fit_parameter(trial, "flip_rate", MAX_FLIP_RATE, arms, _change_variance)
    if arms_with_several_seeds:
        trial = _fit_parameter(trial, "seed_correlation", 1.0, arms_with_several_seeds, _seed_agreement)
        spec = _with_pilot_seed_sds(spec, pilot)
    return replace(
        spec,
        cluster_correlation=trial.cluster_correlation,
        flip_rate=trial.flip_rate,
        seed_correlation=trial.seed_correlation,
    )


def _with_pilot_seed_sds(spec: OutcomeSpec, pilot: Outcome) -> OutcomeSpec:
    """The spec with main's seed SD in the pilot, and the largest of its placebos', where they are known."""
    seed_sds = {
        arm: _seed_sd(scores)
        for arm, scores in _unit_means(pilot).items()
        if len(scores) > 1 and (scores[:, 0] != scores[:, -1]).any()
    }
    main_sd = seed_sds.pop(MAIN, spec.seed_sd)
    placebo_sd = max(seed_sds.values(), default=spec.placebo_seed_sd)
    return replace(spec, seed_sd=main_sd, placebo_seed_sd=placebo_sd)


def _fit_parameter(
    spec: OutcomeSpec,
    parameter: str,
    maximum: float,
    arms: list[PilotScores],
    statistic: Callable[[PilotScores], float],
) -> OutcomeSpec:
    """Bisect for the value of a parameter at which the simulated statistic reaches the pilot's in every arm.

    The statistic must increase with the parameter.
    """
    simulated_arms = {
        str(index): SimulatedArm(seeds=2, target=LinearGain(float(_change(scores).mean())))
        for index, scores in enumerate(arms)
    }
    measured = np.array([statistic(scores) for scores in arms])
    steps = (0, 1)
    low, high = 0.0, maximum
    for _ in range(_BISECTION_STEPS):
        middle: Any = (low + high) / 2
        spec = replace(spec, **{parameter: middle})
        world = SimulatedWorld(steps, simulated_arms, {TARGET: spec})
        outcome = simulate_outcome(world, TARGET, steps, np.random.default_rng(0))
        simulated = np.array([statistic(scores) for scores in _unit_means(outcome).values()])
        if (simulated < measured).any():
            low = middle
        else:
            high = middle
    return spec


def _unit_means(outcome: Outcome) -> dict[str, PilotScores]:
    return {
        arm: outcome.units.sums(scores[:, [0, -1]]) / outcome.units.sizes
        for arm, scores in outcome.arms.items()
    }


def _change(scores: PilotScores) -> Float[np.ndarray, "seeds units"]:
    change: np.ndarray = scores[:, 1] - scores[:, 0]
    return change


def _score_variance(scores: PilotScores) -> float:
    return float(scores.var(axis=-1).mean())


def _change_variance(scores: PilotScores) -> float:
    return float(_change(scores).var(axis=-1).mean())


def _seed_agreement(scores: PilotScores) -> float:
    """A number that grows as the seeds agree more on which units change."""
    return 1 / (_unit_by_seed_variance(scores) + 1e-4)


def _unit_by_seed_variance(scores: PilotScores) -> float:
    """The variance of a unit's change between seeds, after each run's mean change is removed."""
    change = _change(scores)
    return float((change - change.mean(axis=1, keepdims=True)).var(axis=0, ddof=1).mean())


def _seed_sd(scores: PilotScores) -> float:
    """The SD of the runs' mean changes, without the part that the noise of their units explains."""
    between_runs = _change(scores).mean(axis=1).var(ddof=1)
    from_units = _unit_by_seed_variance(scores) / scores.shape[2]
    return float(max(between_runs - from_units, 0) ** 0.5)
