"""The simulated worlds in which the decision rule is calibrated.

In a world's name, gains and SDs are in percentage points. The name also seeds the world's random numbers, so
renaming a world changes its results.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from shamrun.engine.core import MAIN, TARGET
from shamrun.engine.power.assumptions import (
    CONTROL_SEED_SD_RATIO,
    DEFAULT_BASELINE,
    DEFAULT_PLACEBO_SEED_SD,
    DEFAULT_SEED_SD,
)
from shamrun.engine.power.simulation import (
    LearningCurve,
    LinearGain,
    OutcomeSpec,
    SimulatedArm,
    SimulatedWorld,
)

_PLACEBO = "shuffled"
_CONTROL = "control"
_EVEN_STEPS = tuple(range(0, 81, 10))
_UNEVEN_STEPS = (0, 1, 2, 5, 10, 20, 40, 75, 80)


def _jump(gain: float) -> LearningCurve:
    """A curve that gains everything at once, in the middle of training."""
    return lambda progress: gain * (progress >= 0.5)


def _saturating(gain: float) -> LearningCurve:
    """A curve that rises quickly at first, and then levels off."""
    return lambda progress: gain * np.expm1(-4 * progress) / np.expm1(-4)


def _with_last_eval_error(gain: float, error: float) -> LearningCurve:
    """A jump, with an error that is added to the last eval only."""
    return lambda progress: _jump(gain)(progress) + error * (progress == 1)


def _same_odds_ratio(gain: float, control_baseline: float) -> LearningCurve:
    """The jump of a control whose odds rise by the same ratio as the target's do with this gain."""
    log_odds = logit(control_baseline) + logit(DEFAULT_BASELINE + gain) - logit(DEFAULT_BASELINE)
    return _jump(float(expit(log_odds)) - control_baseline)


def _as_curve(change: LearningCurve | float) -> LearningCurve:
    return change if callable(change) else _jump(change)


def _world(
    main: LearningCurve | float = 0.0,
    placebo: LearningCurve | float = 0.0,
    *,
    control: LearningCurve | float = 0.0,
    steps: tuple[int, ...] = _EVEN_STEPS,
    fresh_baselines: bool = False,
    overrides: dict[str, dict[str, Any]] | None = None,
    seed_sd: float = DEFAULT_SEED_SD,
    **outcome_fields: Any,
) -> SimulatedWorld:
    """A world with three seeds of main and of one placebo, a target and one control.

    ``main`` and ``placebo`` are those arms' changes on the target, and ``control`` is main's change on the
    control. A number means a jump in the middle of training. ``outcome_fields`` are set on both outcomes, and
    ``overrides`` has the fields of single arms and outcomes, by name.
    """
    arms = {
        MAIN: SimulatedArm(seeds=3, target=_as_curve(main), control=_as_curve(control)),
        _PLACEBO: SimulatedArm(seeds=3, target=_as_curve(placebo)),
    }
    specs = {
        TARGET: OutcomeSpec(items=500, seed_sd=seed_sd, **outcome_fields),
        _CONTROL: OutcomeSpec(items=1000, seed_sd=CONTROL_SEED_SD_RATIO * seed_sd, **outcome_fields),
    }
    overrides = overrides or {}
    return SimulatedWorld(
        steps=steps,
        arms={name: replace(arm, **overrides.get(name, {})) for name, arm in arms.items()},
        outcome_specs={name: replace(spec, **overrides.get(name, {})) for name, spec in specs.items()},
        fresh_baselines=fresh_baselines,
    )


def _placebo_gains_too(**options: Any) -> SimulatedWorld:
    """A world where both arms gain 20 points, with a seed SD of 5 points."""
    return _world(0.2, 0.2, seed_sd=0.05, **options)


_HIGH_BASELINE = {TARGET: {"baseline": 0.9}}
_CONTROL_NEAR_TOP = {_CONTROL: {"baseline": 0.8}}
_LEARNS_BY_CHANCE = {"chance_of_learning": 0.5}

FALSE_WORLDS = {
    "no effect": _world(),
    "no effect, seed SD 5": _world(seed_sd=0.05),
    "no effect, the placebo's seed SD is 12": _world(
        overrides={_PLACEBO: {"seed_sd_factor": 0.12 / DEFAULT_SEED_SD}}
    ),
    "no effect, main's last eval 15 too high": _world(_with_last_eval_error(0, 0.15)),
    "runs of both arms take off by chance": _world(
        0.3, 0.3, overrides={MAIN: _LEARNS_BY_CHANCE, _PLACEBO: _LEARNS_BY_CHANCE}
    ),
    "placebos get worse, main flat": _world(placebo=-0.1),
    "main gains 20, and every placebo run collapses by 25": _world(0.2, -0.25),
    "small clusters gain 20, large ones lose 8": _world(
        0.2, overrides={TARGET: {"items": 1000, "large_clusters": (20, 40, -0.4)}}
    ),
    "main only learns to be brief": _world(
        overrides={TARGET: {"baseline": 0.6, "cut_off": 0.4}, MAIN: {"learns_brevity": True}}
    ),
    "global shift in main, 30-item control": _world(0.1, control=0.1, overrides={_CONTROL: {"items": 30}}),
    "global shift in main, control always 0": _world(
        0.1, overrides={_CONTROL: {"baseline": 0.0, "seed_sd": 0.0}}
    ),
    "global shift in odds, 30 points, control at 80%": _world(
        0.3, control=_same_odds_ratio(0.3, 0.8), overrides=_CONTROL_NEAR_TOP
    ),
    "placebo gains 21 too, plus a global shift in main": _world(0.31, 0.21, control=0.1),
    "placebo gains 20 too, seed SD 5": _placebo_gains_too(),
    "placebo gains too, clusters of 10": _placebo_gains_too(cluster_size=10),
    "placebo gains too, 8 samples": _placebo_gains_too(samples=8),
    "placebo gains too, on other items than main": _placebo_gains_too(seed_correlation=0.9),
    "placebo gains too, main has 6 seeds": _placebo_gains_too(overrides={MAIN: {"seeds": 6}}),
    "placebo gains too, and has 6 seeds": _placebo_gains_too(overrides={_PLACEBO: {"seeds": 6}}),
    "placebo gains too, with seed SD 10 to main's 1.5": _world(
        0.3, 0.3, overrides={_PLACEBO: {"seed_sd_factor": 0.1 / DEFAULT_SEED_SD}}
    ),
    "placebo gains too, uneven checkpoints": _placebo_gains_too(steps=_UNEVEN_STEPS),
    "placebo gains too, baseline scored afresh": _placebo_gains_too(fresh_baselines=True),
    "placebo gains too, one seed of it collapses": _placebo_gains_too(
        overrides={_PLACEBO: {"collapsed_seeds": 1}}
    ),
    "placebo gains 8 too, 90% baseline": _world(0.08, 0.08, overrides=_HIGH_BASELINE),
    "placebo gains too, its last eval 20 too low": _world(
        0.2, _with_last_eval_error(0.2, -0.2), seed_sd=0.05
    ),
}
"""The worlds in which a promotion would be wrong."""
REAL_WORLDS = {
    "5 points": _world(0.05),
    "7 points": _world(0.07),
    "10 points": _world(0.1),
    "20 points": _world(0.2),
    "10 points, linear": _world(LinearGain(0.1)),
    "10 points, saturating, uneven checkpoints": _world(_saturating(0.1), steps=_UNEVEN_STEPS),
    "10 points, seed SDs of real runs": _world(
        0.1, seed_sd=0.01, overrides={_PLACEBO: {"seed_sd_factor": DEFAULT_PLACEBO_SEED_SD / 0.01}}
    ),
    "10 points from a zero baseline": _world(0.1, overrides={TARGET: {"baseline": 0.0}}),
    "10 points, clusters of 10": _world(0.1, cluster_size=10),
    "10 points, 8 samples": _world(0.1, samples=8),
    "10 points, baseline scored afresh": _world(0.1, fresh_baselines=True),
    "10 points, one placebo run collapses": _world(0.1, overrides={_PLACEBO: {"collapsed_seeds": 1}}),
    "10 points, and 5 forgotten on the control": _world(0.1, control=-0.05),
    "8 points from a 90% baseline": _world(0.08, overrides=_HIGH_BASELINE),
    "30 points, control at 80%": _world(0.3, overrides=_CONTROL_NEAR_TOP),
    "29 points, and the placebo gains 21": _world(0.29, 0.21),
    "20 points, and the control gains 15 by transfer": _world(0.2, control=0.15),
    "main is slow: 29 points against 14, checkpoints 0, 4, 8, 16 and on": _world(
        lambda progress: 0.29 * progress**2, _saturating(0.14), steps=(0, 4, 8, 16, 32, 64, 100, 128)
    ),
    "with 8 samples, only the temperature sharpens": _world(
        samples=8, overrides={TARGET: {"baseline": 0.7}, MAIN: {"sharpening": 4.0}}
    ),
}
"""The worlds in which the reward really causes a gain."""
