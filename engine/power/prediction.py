"""Predicts a design's chance of promotion, quickly enough to search over many designs.

The decision rule reads only means and variances. ``comparison_draws.py`` draws those for thousands of
experiments at once, and this module applies the gates to them. A test checks the prediction against the rule
itself, on simulated items.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import stdtrit

from shamrun.engine.core import TARGET
from shamrun.engine.power.comparison_draws import (
    EXPERIMENTS,
    FINAL_WEIGHTS,
    LASTING_WEIGHTS,
    DrawnComparison,
    OutcomeDesign,
    draw_comparisons,
    linear_gain_world,
)
from shamrun.engine.power.simulation import OutcomeSpec, SimulatedWorld
from shamrun.engine.verdict import (
    DESCRIPTIVE_LEVEL,
    MIN_SEEDS,
    GateName,
    RatioScale,
    cap_control_share,
    confidence_level,
    control_can_move,
    control_share_of_gain,
    is_flat,
    is_rejection_out_of_reach,
    rejection_bound,
    variance_and_df,
)

_Draws = Float[np.ndarray, " experiments"]
_Flags = Bool[np.ndarray, " experiments"]


@dataclass(frozen=True)
class PlannedDesign:
    """The design of a study whose power is to be predicted."""

    seeds: int
    steps: tuple[int, ...]
    """The steps of the checkpoints."""
    placebos: int
    """The number of placebos that train. One that does not train only repeats the baseline."""
    outcome_specs: Mapping[str, OutcomeSpec]
    threshold: float
    """The E-value that gate (d) must exceed."""
    stop_early: bool = False
    """Whether the design is sequential, with a look (interim analysis) after each seed."""
    baseline_answers: Mapping[str, int] = field(default_factory=dict)
    """For each outcome whose baseline has been measured, the number of items that it was measured on."""

    def world(self, gain: float) -> SimulatedWorld:
        """This design in a world where main gains evenly over training, and nothing else changes."""
        return linear_gain_world(self.outcome_specs, self.steps, self.seeds, self.placebos, gain)


class PredictedChances(NamedTuple):
    """A design's predicted chances."""

    promotion: float
    gates: dict[GateName, float]
    """The chance that each gate passes, once all seeds have run."""
    controls: dict[str, float]
    """The chance that each control passes, once all seeds have run."""
    seeds_used: float
    """The mean number of seeds that run."""


class _DrawnLook(NamedTuple):
    """The result of one look in each experiment."""

    gates: dict[GateName, _Flags]
    """Whether each gate passes."""
    controls: dict[str, _Flags]
    """Whether each control passes."""
    gives_up: _Flags
    """Whether the study stops without a promotion."""


def predict_chances(design: PlannedDesign, gain: float) -> PredictedChances:
    """Predict the chances of a design with at least three seeds, if main's true gain is ``gain``."""
    level = confidence_level(design.seeds if design.stop_early else None)
    is_running = np.ones(EXPERIMENTS, dtype=bool)
    is_promoted = np.zeros(EXPERIMENTS, dtype=bool)
    seeds_used = 0.0
    seeds_at_looks = range(2, design.seeds + 1) if design.stop_early else [design.seeds]
    for seeds in seeds_at_looks:
        look = _draw_look(design, gain, seeds, level)
        passes = np.all(list(look.gates.values()), axis=0) & (seeds >= MIN_SEEDS)
        stops = is_running & (passes | look.gives_up | (seeds == design.seeds))
        is_promoted |= is_running & passes
        is_running = is_running & ~stops
        seeds_used += seeds * stops.mean()
    return PredictedChances(
        promotion=float(is_promoted.mean()),
        gates={name: float(passed.mean()) for name, passed in look.gates.items()},
        controls={name: float(passed.mean()) for name, passed in look.controls.items()},
        seeds_used=float(seeds_used),
    )


def _draw_look(design: PlannedDesign, gain: float, seeds: int, level: float) -> _DrawnLook:
    """Apply the gates to the first ``seeds`` seeds of every experiment."""

    def comparisons(name: str, weights: tuple[float, float]) -> list[DrawnComparison]:
        outcome = OutcomeDesign(
            spec=design.outcome_specs[name],
            name=name,
            gain=gain if name == TARGET else 0.0,
            seeds=design.seeds,
            steps=design.steps,
            placebos=design.placebos,
        )
        return draw_comparisons(outcome, seeds, weights)

    final = comparisons(TARGET, FINAL_WEIGHTS)
    controls = {
        name: _control_passes(design, name, final, comparisons(name, FINAL_WEIGHTS), level)
        for name in design.outcome_specs
        if name != TARGET
    }
    target = design.outcome_specs[TARGET]
    lead_for_e_value = RatioScale(target.baseline, target.units).difference_for(design.threshold)
    final_lows = _lower_limits(final, level)
    gates: dict[GateName, _Flags] = {
        "placebo": final_lows.min(axis=0) > 0,
        "negative_control": np.all(list(controls.values()), axis=0),
        "trajectory": _lower_limits(comparisons(TARGET, LASTING_WEIGHTS), level).min(axis=0) > 0,
        "e_value": _lower_limits(final, DESCRIPTIVE_LEVEL).min(axis=0) > lead_for_e_value,
    }
    return _DrawnLook(gates, controls, _gives_up(final, final_lows, seeds, design.seeds - seeds))


def _control_passes(
    design: PlannedDesign,
    name: str,
    on_target: list[DrawnComparison],
    on_control: list[DrawnComparison],
    level: float,
) -> _Flags:
    """Gate (b) for one control: it can move, and s·g - c is clearly above 0 in every comparison."""
    gains = on_target[0].estimate
    target_baseline = design.outcome_specs[TARGET].baseline
    baseline = _draw_baseline(design, name)
    share = control_share_of_gain(baseline, before=target_baseline, after=target_baseline + gains)
    lows = []
    for index, (g, c) in enumerate(zip(on_target, on_control, strict=True)):
        s = cap_control_share(share, is_against_placebo=index > 0)
        lows.append(lower_limit(level, (s, g), (-1, c)))
    passes: _Flags = control_can_move(baseline, gains) & (np.min(lows, axis=0) > 0)
    return passes


def _gives_up(
    final: list[DrawnComparison],
    lows: Float[np.ndarray, "comparisons experiments"],
    seeds: int,
    seeds_left: int,
) -> _Flags:
    """Whether the reward is rejected, or further seeds are unlikely to settle the verdict."""
    estimates = np.array([comparison.estimate for comparison in final])
    errors = np.sqrt([variance_and_df(comparison.parts)[0] for comparison in final])
    highs = 2 * estimates - lows
    bound = rejection_bound(final[0].estimate)
    flat = is_flat(estimates, errors, seeds)
    is_rejected = (flat & (highs < bound)).any(axis=0)
    out_of_reach = is_rejection_out_of_reach(estimates, errors, bound, seeds, seeds_left)
    is_futile = flat.any(axis=0) & (out_of_reach | ~flat).all(axis=0)
    gives_up: _Flags = is_rejected | is_futile
    return gives_up


def _draw_baseline(design: PlannedDesign, name: str) -> _Draws:
    """Draw a control's baseline. The more of its items have been measured, the less the draws vary."""
    spec = design.outcome_specs[name]
    measured_items = design.baseline_answers.get(name)
    variance_factor = (
        1 / spec.units if measured_items is None else max(1 / measured_items - 1 / spec.items, 0)
    )
    sd = (max(spec.baseline * (1 - spec.baseline), 0.01) * variance_factor) ** 0.5
    return np.random.default_rng([*name.encode(), 1]).normal(spec.baseline, sd, EXPERIMENTS)


def _lower_limits(
    comparisons: list[DrawnComparison], level: float
) -> Float[np.ndarray, "comparisons experiments"]:
    return np.array([lower_limit(level, (1, comparison)) for comparison in comparisons])


def lower_limit(level: float, *terms: tuple[Any, DrawnComparison]) -> _Draws:
    """The lower confidence limit of a weighted sum of comparisons."""
    parts = [
        (weight**2 * added, weight**2 * measured, count)
        for weight, comparison in terms
        for added, measured, count in comparison.parts
    ]
    variance, df = variance_and_df(parts)
    inverse_dfs, inverse_quantiles = _t_quantile_table(level)
    quantiles = 1 / np.interp(1 / df, inverse_dfs, inverse_quantiles)
    estimate = sum(weight * comparison.estimate for weight, comparison in terms)
    low: _Draws = estimate - quantiles * variance**0.5
    return low


@cache
def _t_quantile_table(level: float) -> tuple[np.ndarray, np.ndarray]:
    """A table from 1 / df to 1 / (Student's t quantile). The exact function is slow on large arrays."""
    inverse_dfs = np.linspace(1e-6, 1, 200)
    return inverse_dfs, 1 / stdtrit(1 / inverse_dfs, (1 + level) / 2)
