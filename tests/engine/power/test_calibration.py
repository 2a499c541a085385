"""The simulator, and the error rates of the rule in the simulated worlds."""

import numpy as np
import pandas as pd
import pytest

from shamrun.engine import judge
from shamrun.engine.power.calibration import calibrate_world, fixed_verdict, sequential_verdict
from shamrun.engine.power.simulation import (
    LinearGain,
    OutcomeSpec,
    SimulatedArm,
    SimulatedWorld,
    simulate_study,
)
from shamrun.engine.power.worlds import FALSE_WORLDS, REAL_WORLDS


@pytest.mark.parametrize("name", FALSE_WORLDS)
def test_a_false_world_is_seldom_promoted(name):
    rates = calibrate_world(name, 60)
    assert max(rates.fixed.promoted, rates.sequential.promoted) <= 4 / 60


def test_real_gains_are_found_in_few_seeds_and_hardly_ever_rejected():
    ten, seven = calibrate_world("10 points", 150), calibrate_world("7 points", 150)
    assert ten.sequential.promoted >= 0.95 and ten.sequential.seeds < 4.5
    assert seven.sequential.promoted >= 0.65 > seven.fixed.promoted and seven.sequential.rejected <= 0.01


def test_the_simpler_rules_are_fooled_where_this_one_is_not():
    rates = calibrate_world("global shift in main, 30-item control", 25)
    assert rates.before_and_after > 0.9 and rates.literal_rule > 0.3 and rates.fixed.promoted == 0


def test_the_simulator_has_the_rates_flips_persistence_and_spread_that_it_is_given():
    def run(spec, arm):
        world = SimulatedWorld((0, 5, 9, 10), {"main": arm}, {"target": spec})
        return simulate_study(world, np.random.default_rng(0)).target.arms["main"]

    start, middle, late, end = run(OutcomeSpec(50_000, seed_sd=0), SimulatedArm(1))[0]
    assert (start != end).mean() == pytest.approx(0.18, abs=0.01)
    assert (late != end).mean() < 0.7 * (middle != end).mean()
    for spec in (OutcomeSpec(60_000, seed_sd=0, cluster_size=3), OutcomeSpec(20_000, seed_sd=0, samples=4)):
        rates = run(spec, SimulatedArm(1, LinearGain(0.2)))[0].mean(axis=1)
        assert rates == pytest.approx([0.4, 0.5, 0.58, 0.6], abs=0.012)
    assert run(OutcomeSpec(3000, seed_sd=0.05), SimulatedArm(200))[:, -1].mean(axis=1).std() == pytest.approx(
        0.05, abs=0.007
    )


def test_calibration_gives_the_same_verdicts_as_judge():
    rng, words = np.random.default_rng(0), set()
    for name in ["7 points", "no effect", "10 points, one placebo run collapses"] * 3:
        scores = simulate_study((REAL_WORLDS | FALSE_WORLDS)[name].with_seeds(6), rng)
        table = pd.concat(
            pd.DataFrame({"score": values}).assign(
                arm=arm, seed=seed, step=step, outcome=name, item=range(len(values))
            )
            for name, outcome in scores.outcomes.items()
            for arm, runs in outcome.arms.items()
            for seed, run in enumerate(runs)
            for step, values in zip(outcome.steps, run, strict=True)
        )
        assert judge(table).verdict == fixed_verdict(scores)
        looks = ((judge(table[table.seed < seeds], max_seeds=6), seeds) for seeds in range(1, 7))
        word, seeds = next((verdict.verdict, seeds) for verdict, seeds in looks if verdict.final)
        assert (word, seeds) == sequential_verdict(scores)
        words.add(word)
    assert {"promoted", "rejected"} <= words
