"""Designs to predict the power of, each with the gain that is hoped for."""

from shamrun.engine.power.calibration import fixed_verdict, sequential_verdict
from shamrun.engine.power.prediction import PlannedDesign
from shamrun.engine.power.simulation import Suite, simulate


def design(
    seeds=3, placebos=1, steps=9, threshold=1.25, target=None, controls=({},), stop_early=False, **both
):
    suites = {"target": Suite(**{"items": 500} | both | (target or {}))}
    for number, control in enumerate(controls):
        suites[f"control{number}"] = Suite(**{"items": 1000, "seed_sd": 0.0075} | both | control)
    return PlannedDesign(seeds, tuple(range(steps)), placebos, suites, threshold, stop_early)


def simulated_power(plan, gain, experiments, rng):
    """The share of simulated studies that the rule itself promotes."""
    studies = (simulate(plan.world(gain), rng) for _ in range(experiments))
    if plan.stop_early:
        return (
            sum(sequential_verdict(each, plan.threshold)[0] == "promoted" for each in studies) / experiments
        )
    return sum(fixed_verdict(each, plan.threshold) == "promoted" for each in studies) / experiments


DESIGNS = {
    "3 seeds, 500 and 1,000 items": (design(), 0.1),
    "up to 6 seeds, 7 points": (design(6, stop_early=True), 0.07),
    "up to 10 seeds, placebo SD 3.5": (design(10, stop_early=True, target={"placebo_seed_sd": 0.035}), 0.07),
    "6 seeds, 7 points": (design(6), 0.07),
    "seed SD 4, 20 points": (design(seed_sd=0.04), 0.2),
    "three placebos, two controls": (design(placebos=3, controls=({}, {"baseline": 0.7})), 0.1),
    "4 checkpoints": (design(steps=4), 0.1),
    "30 checkpoints": (design(steps=30), 0.1),
    "100 and 50 items, 30 points": (design(target={"items": 100}, controls=({"items": 50},)), 0.3),
    "clusters of 3, 15 points": (design(cluster_size=3), 0.15),
    "clusters of 25, 30 points": (design(cluster_size=25), 0.3),
    "8 samples, 8 points": (design(samples=8), 0.08),
    "seeds share their flips": (design(shared=0.8, flips=0.3), 0.15),
    "only main's seeds spread": (
        design(placebos=2, target={"seed_sd": 0.04, "placebo_seed_sd": 0.004}),
        0.12,
    ),
    "a zero baseline": (design(target={"baseline": 0.0}), 0.1),
    "8 points from 90%": (design(target={"baseline": 0.9}), 0.08),
    "a control at 84%": (design(controls=({"baseline": 0.84},)), 0.12),
    "a threshold of 1.75": (design(threshold=1.75), 0.14),
}
