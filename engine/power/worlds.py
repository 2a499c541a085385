"""The simulated worlds in which the rule is calibrated."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from shamrun.engine.core import MAIN, TARGET
from shamrun.engine.power.assumptions import BASELINE, CONTROL_SHARE, PLACEBO_SEED_SD, SEED_SD
from shamrun.engine.power.simulation import Course, Linear, SimulatedArm, Suite, World

_PLACEBO, _CONTROL = "shuffled", "control"
_EVEN = tuple(range(0, 81, 10))
_UNEVEN = (0, 1, 2, 5, 10, 20, 40, 75, 80)


def _step(gain: float) -> Course:
    return lambda progress: gain * (progress >= 0.5)


def _saturating(gain: float) -> Course:
    return lambda progress: gain * np.expm1(-4 * progress) / np.expm1(-4)


def _with_glitch(gain: float, glitch: float) -> Course:
    return lambda progress: _step(gain)(progress) + glitch * (progress == 1)


def _same_odds(gain: float, control: float) -> Course:
    """What the target's rise in odds does to a control with this baseline."""
    return _step(float(expit(logit(control) + logit(BASELINE + gain) - logit(BASELINE))) - control)


def _world(
    main: Course | float = 0.0,
    placebo: Course | float = 0.0,
    shift: Course | float = 0.0,
    *,
    steps: tuple[int, ...] = _EVEN,
    fresh: bool = False,
    changes: dict[str, dict[str, Any]] | None = None,
    seed_sd: float = SEED_SD,
    **both: Any,
) -> World:
    """A number is a step at the middle. ``shift`` is main's change on the control.

    ``changes`` has settings for single arms and suites, and ``both`` for the target and the control.
    """
    main, placebo, shift = (each if callable(each) else _step(each) for each in (main, placebo, shift))
    arms = {MAIN: SimulatedArm(3, main, shift), _PLACEBO: SimulatedArm(3, placebo)}
    suites = {
        TARGET: Suite(500, seed_sd=seed_sd, **both),
        _CONTROL: Suite(1000, seed_sd=CONTROL_SHARE * seed_sd, **both),
    }
    changes = changes or {}
    return World(
        steps,
        {name: replace(arm, **changes.get(name, {})) for name, arm in arms.items()},
        {name: replace(suite, **changes.get(name, {})) for name, suite in suites.items()},
        fresh,
    )


def _spurious(**options: Any) -> World:
    return _world(0.2, 0.2, seed_sd=0.05, **options)


_HIGH = {TARGET: {"baseline": 0.9}}
_NEAR_TOP = {_CONTROL: {"baseline": 0.8}}
_BY_CHANCE = {"takes_off": 0.5}

FALSE_WORLDS = {
    "no effect": _world(),
    "no effect, seed SD 5": _world(seed_sd=0.05),
    "no effect, the placebo's seed SD is 12": _world(changes={_PLACEBO: {"spread": 0.12 / SEED_SD}}),
    "no effect, main's last eval 15 too high": _world(_with_glitch(0, 0.15)),
    "runs of both arms take off by chance": _world(
        0.3, 0.3, changes={MAIN: _BY_CHANCE, _PLACEBO: _BY_CHANCE}
    ),
    "placebos get worse, main flat": _world(placebo=-0.1),
    "main gains 20, and every placebo run collapses by 25": _world(0.2, -0.25),
    "small clusters gain 20, large ones lose 8": _world(
        0.2, changes={TARGET: {"items": 1000, "large_clusters": (20, 40, -0.4)}}
    ),
    "main only learns to be brief": _world(
        changes={TARGET: {"baseline": 0.6, "cut_off": 0.4}, MAIN: {"finishes": True}}
    ),
    "global shift in main, 30-item control": _world(0.1, shift=0.1, changes={_CONTROL: {"items": 30}}),
    "global shift in main, control always 0": _world(
        0.1, changes={_CONTROL: {"baseline": 0.0, "seed_sd": 0.0}}
    ),
    "global shift in odds, 30 points, control at 80%": _world(
        0.3, shift=_same_odds(0.3, 0.8), changes=_NEAR_TOP
    ),
    "placebo gains 21 too, plus a global shift in main": _world(0.31, 0.21, 0.1),
    "placebo gains 20 too, seed SD 5": _spurious(),
    "placebo gains too, clusters of 10": _spurious(cluster_size=10),
    "placebo gains too, 8 samples": _spurious(samples=8),
    "placebo gains too, on other items than main": _spurious(shared=0.9),
    "placebo gains too, main has 6 seeds": _spurious(changes={MAIN: {"seeds": 6}}),
    "placebo gains too, and has 6 seeds": _spurious(changes={_PLACEBO: {"seeds": 6}}),
    "placebo gains too, with seed SD 10 to main's 1.5": _world(
        0.3, 0.3, changes={_PLACEBO: {"spread": 0.1 / SEED_SD}}
    ),
    "placebo gains too, uneven checkpoints": _spurious(steps=_UNEVEN),
    "placebo gains too, baseline scored afresh": _spurious(fresh=True),
    "placebo gains too, one seed of it collapses": _spurious(changes={_PLACEBO: {"collapsed": 1}}),
    "placebo gains 8 too, 90% baseline": _world(0.08, 0.08, changes=_HIGH),
    "placebo gains too, its last eval 20 too low": _world(0.2, _with_glitch(0.2, -0.2), seed_sd=0.05),
}
REAL_WORLDS = {
    "5 points": _world(0.05),
    "7 points": _world(0.07),
    "10 points": _world(0.1),
    "20 points": _world(0.2),
    "10 points, linear": _world(Linear(0.1)),
    "10 points, saturating, uneven checkpoints": _world(_saturating(0.1), steps=_UNEVEN),
    "10 points, seed SDs of real runs": _world(
        0.1, seed_sd=0.01, changes={_PLACEBO: {"spread": PLACEBO_SEED_SD / 0.01}}
    ),
    "10 points from a zero baseline": _world(0.1, changes={TARGET: {"baseline": 0.0}}),
    "10 points, clusters of 10": _world(0.1, cluster_size=10),
    "10 points, 8 samples": _world(0.1, samples=8),
    "10 points, baseline scored afresh": _world(0.1, fresh=True),
    "10 points, one placebo run collapses": _world(0.1, changes={_PLACEBO: {"collapsed": 1}}),
    "10 points, and 5 forgotten on the control": _world(0.1, shift=-0.05),
    "8 points from a 90% baseline": _world(0.08, changes=_HIGH),
    "30 points, control at 80%": _world(0.3, changes=_NEAR_TOP),
    "29 points, and the placebo gains 21": _world(0.29, 0.21),
    "20 points, and the control gains 15 by transfer": _world(0.2, shift=0.15),
    "main is slow: 29 points against 14, checkpoints 0, 4, 8, 16 and on": _world(
        lambda progress: 0.29 * progress**2, _saturating(0.14), steps=(0, 4, 8, 16, 32, 64, 100, 128)
    ),
    "with 8 samples, only the temperature sharpens": _world(
        samples=8, changes={TARGET: {"baseline": 0.7}, MAIN: {"sharpens": 4.0}}
    ),
}
