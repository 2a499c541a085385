"""Fits an outcome's noise to a pilot's scores, one setting of the simulator at a time."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from shamrun.engine.core import MAIN, TARGET
from shamrun.engine.power.assumptions import MOST_FLIPS
from shamrun.engine.power.simulation import Linear, SimulatedArm, Suite, World, simulate_outcome
from shamrun.engine.verdict import Outcome

PilotScores = Float[np.ndarray, "seeds 2 units"]
"""An arm's scores at the first checkpoint and the last."""
_UNITS, _LARGEST_CLUSTER, _HALVINGS = 3000, 10, 7


def trained_arms(pilot: Outcome) -> list[PilotScores]:
    """Those in which any item changed."""
    return [ends for ends in _unit_means(pilot).values() if _change(ends).any()]


def fitted(suite: Suite, pilot: Outcome) -> Suite:
    """The suite whose items, at the pilot's own gains, would vary as the pilot's did."""
    suite, arms = replace(suite, baseline=pilot.rate(MAIN, 0)), trained_arms(pilot)
    samples = pilot.answers_to_an_item if suite.samples or pilot.answers_to_an_item > 1 else None
    size = min(round(pilot.units.sizes.mean()), _LARGEST_CLUSTER)
    trial = replace(suite, items=_UNITS * size, cluster_size=size, seed_sd=0, samples=samples)
    if arms and size > 1:
        trial = _fit(trial, "in_common", 1.0, arms, lambda ends: ends.var(axis=-1).mean())
    if arms:
        trial = _fit(trial, "flips", MOST_FLIPS, arms, lambda ends: _change(ends).var(axis=-1).mean())
    if repeated := [ends for ends in arms if len(ends) > 1]:
        trial = _fit(trial, "shared", 1.0, repeated, lambda ends: 1 / (_unshared(ends) + 1e-4))
        sds = {
            name: _seed_sd(scores)
            for name, scores in _unit_means(pilot).items()
            if len(scores) > 1 and (scores[:, 0] != scores[:, -1]).any()
        }
        main = sds.pop(MAIN, suite.seed_sd)
        suite = replace(suite, seed_sd=main, placebo_seed_sd=max(sds.values(), default=suite.placebo_seed_sd))
    return replace(suite, in_common=trial.in_common, flips=trial.flips, shared=trial.shared)


def _fit(
    suite: Suite, setting: str, high: float, arms: list[PilotScores], rising: Callable[[PilotScores], Any]
) -> Suite:
    """Raise the setting until a figure that rises with it reaches the pilot's in every arm."""
    gains = {str(k): SimulatedArm(2, Linear(float(_change(ends).mean()))) for k, ends in enumerate(arms)}
    low, measured = 0.0, np.array([*map(rising, arms)])
    for _ in range(_HALVINGS):
        middle: Any = (low + high) / 2
        suite = replace(suite, **{setting: middle})
        found = simulate_outcome(
            World((0, 1), gains, {TARGET: suite}), TARGET, (0, 1), np.random.default_rng(0)
        )
        is_short = (np.array([*map(rising, _unit_means(found).values())]) < measured).any()
        low, high = (middle, high) if is_short else (low, middle)
    return suite


def _unit_means(outcome: Outcome) -> dict[str, PilotScores]:
    return {
        arm: outcome.units.sums(scores[:, [0, -1]]) / outcome.units.sizes
        for arm, scores in outcome.arms.items()
    }


def _change(ends: PilotScores) -> Float[np.ndarray, "seeds units"]:
    change: np.ndarray = ends[:, 1] - ends[:, 0]
    return change


def _seed_sd(ends: PilotScores) -> float:
    """The spread of the runs, less what their items explain."""
    return float(max(_change(ends).mean(axis=1).var(ddof=1) - _unshared(ends) / ends.shape[2], 0) ** 0.5)


def _unshared(ends: PilotScores) -> float:
    """The variance of a unit's change that one seed does not share with the others."""
    change = _change(ends)
    return float((change - change.mean(axis=1, keepdims=True)).var(axis=0, ddof=1).mean())
