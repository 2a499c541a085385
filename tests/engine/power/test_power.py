from dataclasses import replace

import numpy as np
import pytest

from shamrun.engine.core.errors import UserError
from shamrun.engine.power.advice import power_of, sentences
from shamrun.engine.power.pilot import fitted
from shamrun.engine.power.prediction import chances
from shamrun.engine.power.simulation import Suite, simulate
from shamrun.engine.protocol.reading import parse
from shamrun.engine.study.judgement import Judgement
from shamrun.engine.study.preflight_scores import PreflightScore, keep_score
from shamrun.engine.views.verdict_summary import summarize_verdict
from shamrun.engine.workflows.power_analysis import forecast
from support import fabricated, studies
from support.designs import DESIGNS, design, simulated_power
from support.scores import table


def by_items(plan):
    return plan.seeds * sum(suite.items for suite in plan.suites.values())


@pytest.mark.parametrize(
    "name",
    [
        "up to 6 seeds, 7 points",
        "three placebos, two controls",
        "100 and 50 items, 30 points",
        "8 points from 90%",
        "a control at 84%",
    ],
)
def test_the_prediction_is_within_five_points_of_the_rule_on_simulated_items(name):
    (plan, gain), rng = DESIGNS[name], np.random.default_rng(0)
    assert chances(plan, gain).promotion == pytest.approx(simulated_power(plan, gain, 600, rng), abs=0.05)


def test_the_smallest_gain_is_where_the_chance_reaches_four_in_five():
    smallest = power_of(design(), 0.3, by_items).smallest_gain
    assert chances(design(), smallest - 0.005).promotion < 0.8 <= chances(design(), smallest).promotion


def test_the_limiting_gate_and_the_cheapest_mend_follow_the_weak_part():
    small_control = power_of(design(5, controls=({"items": 200},), target={"items": 2000}), 0.1, by_items)
    assert small_control.limiting_gate == "negative_control"
    assert (small_control.fixes[0].seeds, small_control.fixes[0].target_items) == (None, None)
    assert small_control.fixes[0].promotion >= 0.8 > small_control.promotion
    assert small_control.fixes[0].work == min(fix.work for fix in small_control.fixes)
    spread = power_of(
        design(3, target={"seed_sd": 0.04, "items": 3000}, controls=({"items": 3000},)), 0.12, by_items
    )
    assert all(fix.seeds for fix in spread.fixes) and spread.fixes
    assert power_of(design(threshold=2), 0.12, by_items).limiting_gate == "e_value"


def test_what_can_never_pass_is_said():
    assert "too small" in power_of(design(controls=({"items": 30},)), 0.1, by_items).warnings[0]
    for baseline in (0.05, 0.95):
        edge = power_of(design(controls=({"baseline": baseline},)), 0.1, by_items)
        assert "too near the edge" in edge.warnings[0]
        assert (edge.promotion, edge.smallest_gain, edge.fixes) == (0, None, [])
        assert "would not bring it" in [*sentences(edge)][-1]
    assert not power_of(design(), 0.1, by_items).warnings


def test_one_seed_has_no_chance_and_is_mended_with_seeds():
    power = power_of(design(1), 0.3, by_items)
    assert (power.promotion, power.fixes[0].seeds) == (0, 3)


@pytest.mark.parametrize(
    "truth",
    [Suite(6000, 0.3, 0.08, 0.04), Suite(9000, 0.6, 0.3, 0.02, shared=0.6, cluster_size=3, in_common=0.2)],
)
def test_a_pilot_gives_back_the_noise_that_made_it(truth):
    world = replace(design(30), suites={"target": truth}).world(0.1)
    pilot = simulate(world, np.random.default_rng(1)).target
    found = fitted(Suite(100), pilot)
    assert (found.baseline, found.flips) == pytest.approx((truth.baseline, truth.flips), abs=0.03)
    assert found.seed_sd == pytest.approx(truth.seed_sd, rel=0.25)
    assert found.shared == pytest.approx(truth.shared, abs=0.15)


def amended(study, edits):
    return parse(studies.edited(study.draft().text, edits)).protocol


def test_a_studys_own_results_replace_the_assumptions_as_they_land(tmp_path):
    study = fabricated.frozen(tmp_path, {"seeds": [0]})

    def said(protocol=study.protocol):
        return forecast(study.path, protocol).assumptions[1]

    assert "from" not in said()
    fabricated.add_baseline(study)
    assert "% from this study's results; a flip rate of 18% and a seed SD of 1.5 points (3.5 in" in said()
    for run in study.protocol.run_ids:
        fabricated.add_run(study, run)
    assert "results; a seed SD of 1.5 points (3.5 in a placebo) assumed" in said()
    assert "control has only 183 items" in forecast(study.path, study.protocol).findings[-2]
    assert "not pre-registered" in forecast(study.path, study.protocol, 0.4).findings[-1]
    assert "from" not in said(amended(study, {"model.name": "another/model"}))


def test_a_scores_file_serves_as_a_pilot_and_noise_costs_power(tmp_path):
    study, found = fabricated.frozen(tmp_path), []
    for sd in (0.0, 0.12):
        table(sd=sd, seeds=6, flips=0.05).to_csv(file := tmp_path / f"{sd}.csv")
        found.append(forecast(study.path, study.protocol, 0.3, file))
    assert "from the pilot 0.0.csv" in found[0].assumptions[1]
    assert found[0].power.promotion > found[1].power.promotion + 0.3
    with pytest.raises(UserError, match=r"Write 10 points as 0.1"):
        forecast(study.path, study.protocol, 10)
    assert forecast(study.path, amended(study, {"design.checkpoints": [0, 16]})) is None


def test_seeds_added_after_a_verdict_are_shown_as_a_late_amendment_and_a_new_hope_is_not(tmp_path):
    study = fabricated.finished(tmp_path, {"seeds": [0, 1]})
    study = studies.amend(study, {"power": {"gain": 0.2}})
    assert Judgement.of(study).study.pre_registered
    study = studies.amend(study, {"seeds": [0, 1, 2]})
    for run in study.protocol.run_ids[-3:]:
        fabricated.add_run(study, run)
    verdict_summary = summarize_verdict(Judgement.of(study))
    assert verdict_summary.headline == "promoted (not pre-registered)"
    assert verdict_summary.protocol[-1].text.strip() == "seeds: [0, 1] -> [0, 1, 2]"


def test_a_pilot_keeps_mains_spread_apart_from_the_placebos_and_is_fitted_with_its_own_samples():
    truth = Suite(4000, seed_sd=0.04, placebo_seed_sd=0.005, samples=8)
    world = replace(design(40, placebos=3), suites={"target": truth}).world(0.1)
    found = fitted(
        Suite(500), replace(simulate(world, np.random.default_rng(0)).target, answers_to_an_item=8)
    )
    assert (found.seed_sd, found.placebo_seed_sd) == pytest.approx((0.04, 0.005), abs=0.008)
    assert (found.flips, found.samples) == (pytest.approx(0.18, abs=0.03), None)


def test_power_uses_the_preflights_baselines_and_promises_nothing_beside_a_control_at_the_edge(tmp_path):
    study = fabricated.frozen(tmp_path)
    assumed = forecast(study.path, study.protocol, 0.4)
    assert assumed.power.promotion > 0.9 and "its baseline has not been measured" in assumed.findings[0]
    keep_score(study.path, study.protocol, "control", PreflightScore(score=1 / 32, items=32))
    measured = forecast(study.path, study.protocol, 0.4)
    assert measured.power.promotion < 0.05 and "too near the edge" in measured.warnings[0]
    assert "a baseline of 3% from the preflight's 32 items" in measured.assumptions[-1]
    assert "preflight" not in forecast(study.path, amended(study, {"decoding.max_tokens": 9})).assumptions[-1]
