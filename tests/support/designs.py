"""Planned designs whose predicted power is checked against the rule, each with a true gain."""

from shamrun.engine.power.calibration import fixed_verdict, sequential_verdict
from shamrun.engine.power.prediction import PlannedDesign
from shamrun.engine.power.simulation import OutcomeSpec, simulate_study


def planned_design(
    seeds=3, placebos=1, steps=9, threshold=1.25, target=None, controls=({},), stop_early=False, **both
):
    """A design with this many checkpoints (``steps``). ``both`` has fields for all outcomes."""
    outcome_specs = {"target": OutcomeSpec(**{"items": 500} | both | (target or {}))}
    for number, control in enumerate(controls):
        outcome_specs[f"control{number}"] = OutcomeSpec(**{"items": 1000, "seed_sd": 0.0075} | both | control)
    return PlannedDesign(
        seeds=seeds,
        steps=tuple(range(steps)),
        placebos=placebos,
        outcome_specs=outcome_specs,
        threshold=threshold,
        stop_early=stop_early,
    )


def simulated_power(plan, gain, experiments, rng):
    """The share of simulated studies that the rule itself promotes."""
    studies = (simulate_study(plan.world(gain), rng) for _ in range(experiments))
    if plan.stop_early:
        verdicts = [sequential_verdict(scores, plan.threshold)[0] for scores in studies]
    else:
        verdicts = [fixed_verdict(scores, plan.threshold) for scores in studies]
    return verdicts.count("promoted") / experiments


DESIGNS = {
    "3 seeds, 500 and 1,000 items": (planned_design(), 0.1),
    "up to 6 seeds, 7 points": (planned_design(6, stop_early=True), 0.07),
    "up to 10 seeds, placebo SD 3.5": (
        planned_design(10, stop_early=True, target={"placebo_seed_sd": 0.035}),
        0.07,
    ),
    "6 seeds, 7 points": (planned_design(6), 0.07),
    "seed SD 4, 20 points": (planned_design(seed_sd=0.04), 0.2),
    "three placebos, two controls": (planned_design(placebos=3, controls=({}, {"baseline": 0.7})), 0.1),
    "4 checkpoints": (planned_design(steps=4), 0.1),
    "30 checkpoints": (planned_design(steps=30), 0.1),
    "100 and 50 items, 30 points": (planned_design(target={"items": 100}, controls=({"items": 50},)), 0.3),
    "clusters of 3, 15 points": (planned_design(cluster_size=3), 0.15),
    "clusters of 25, 30 points": (planned_design(cluster_size=25), 0.3),
    "8 samples, 8 points": (planned_design(samples=8), 0.08),
    "seeds share their flips": (planned_design(seed_correlation=0.8, flip_rate=0.3), 0.15),
    "only main's seeds spread": (
        planned_design(placebos=2, target={"seed_sd": 0.04, "placebo_seed_sd": 0.004}),
        0.12,
    ),
    "a zero baseline": (planned_design(target={"baseline": 0.0}), 0.1),
    "8 points from 90%": (planned_design(target={"baseline": 0.9}), 0.08),
    "a control at 84%": (planned_design(controls=({"baseline": 0.84},)), 0.12),
    "a threshold of 1.75": (planned_design(threshold=1.75), 0.14),
}
