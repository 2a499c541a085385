"""Comparator arms: their settings, their comparison with main, and that they leave the verdict alone."""

from dataclasses import replace

import numpy as np
import pytest

from shamrun.engine import load
from shamrun.engine.core.ids import RunId
from shamrun.engine.power.comparison_draws import linear_gain_world
from shamrun.engine.power.contrast_power import predict_contrast
from shamrun.engine.power.prediction import PlannedDesign
from shamrun.engine.power.simulation import OutcomeSpec, simulate_outcome
from shamrun.engine.protocol.comparators import describe_differences
from shamrun.engine.protocol.document import ProtocolError
from shamrun.engine.protocol.reading import parse_protocol
from shamrun.engine.report.content import compose_report
from shamrun.engine.study.exporting import export_scores
from shamrun.engine.study.judgement import Judgement
from shamrun.engine.verdict.contrasts import compare_methods, contrast_level
from support import studies

MAIN = {"id": "main", "reward": "verifiable"}
SHUFFLED = {"id": "shuffled", "reward": "shuffled"}
SMALL = {"training.steps": 6, "training.prompts_per_step": 6, "training.micro_batch": None}
SMALL |= {"design.checkpoints": [0, 2, 4, 6]}


def comparator(name="other", **training):
    return {"id": name, "role": "comparator", "training": training}


def parsed(*arms):
    return parse_protocol(
        studies.edited(studies.PROTOCOL.format(model="m"), {"runs": [MAIN, *arms]})
    ).protocol


def test_a_comparator_has_mains_settings_with_its_own_differences():
    protocol = parsed(comparator(lora={"rank": 16}, steps=16, trl={"scale_rewards": "none"}))
    assert describe_differences(protocol, "other") == [
        "lora.rank: 16 (main: 4)",
        "lora.alpha: 32 (main: 8)",
        "trl.scale_rewards: none (main: group)",
    ]
    assert protocol.training_of("other").lora.modules == protocol.training.lora.modules
    stored = type(protocol).model_validate_json(protocol.model_dump_json())
    assert stored.training_of("other").model_dump() == protocol.training_of("other").model_dump()


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        (comparator(learning_rat=1), r"runs\[1\].training.learning_rat: .*Did you mean learning_rate"),
        (comparator(steps=16), "the same as another arm"),
        (comparator(steps=2), "fall on one step"),
        (comparator(group_size=5), r"runs\[1\].training.micro_batch"),
        (comparator(steps=9) | {"reward": "random"}, "real method"),
        (SHUFFLED | {"training": {"steps": 9}}, "differ only in their reward"),
        ({"id": "other", "reward": "verifiable"}, "role: comparator"),
    ],
)
def test_a_wrong_arm_is_refused_at_its_own_line(arm, message):
    with pytest.raises(ProtocolError, match=message):
        parsed(arm)


@pytest.mark.parametrize(("lead", "margin"), [(0.0, 0.05), (0.06, 0.02)])
def test_the_predicted_results_are_those_of_the_rule(lead, margin):
    spec, steps = OutcomeSpec(500, 0.4, 0.1, 0.015), (0, 1, 2, 3)
    world = linear_gain_world({"target": spec}, steps, seeds=4, placebos=1, gain=lead)
    rng = np.random.default_rng(0)
    results = [
        compare_methods(
            simulate_outcome(world, "target", steps, rng), "placebo 0", contrast_level(2, None), margin
        )[0]
        for _ in range(400)
    ]
    predicted = predict_contrast(PlannedDesign(4, steps, 0, {"target": spec}, 1.25), 2, lead, margin)
    for result, chance in predicted.items():
        assert results.count(result) / 400 == pytest.approx(chance, abs=0.08)
    assert results.count("worse") / 400 <= 0.025


def test_a_comparator_is_trained_apart_and_never_changes_the_verdict(tmp_path, tiny_model):
    study = studies.finish(studies.frozen(tmp_path, tiny_model, SMALL | {"runs": [MAIN, SHUFFLED]}))
    before = Judgement.of(study.path)
    (tmp_path / "own.py").write_text(
        "def wrong(completions, answer, **_):\n"
        "    return [c.strip() != a for c, a in zip(completions, answer)]\n"
    )
    other = comparator(steps=9, rewards=["own.py:wrong"], lora={"rank": 2})
    study = studies.amend(study, {"runs": [MAIN, SHUFFLED, other]})
    assert studies.to_do(study) == [f"{kind} other/{seed}" for seed in range(3) for kind in ("train", "eval")]
    waiting = Judgement.of(study.path)
    assert not waiting.verdict.contrasts[0].final

    after = Judgement.of(studies.finish(study).path)
    for judgement in (waiting, after):
        assert replace(judgement.verdict, contrasts=()) == before.verdict
        assert judgement.pre_registered
    (contrast,) = after.verdict.contrasts
    assert contrast.final and not contrast.pre_registered and "comparable" not in contrast.finding
    tables = load(tmp_path)
    last = tables.scores.query("step == 6 and outcome == 'target'").groupby("arm").score.mean()
    assert contrast.interval.estimate == pytest.approx(last["main"] - last["other"])
    assert tables.training.groupby("arm").step.max().to_dict() == {"main": 6, "other": 9, "shuffled": 6}
    assert "Main against other methods" in compose_report(study).sections

    export_scores(study, tmp_path / "scores.csv")
    assert Judgement.of(tmp_path / "scores.csv").verdict.gates == before.verdict.gates


def test_without_a_placebo_each_comparison_stops_when_it_is_settled(tmp_path, tiny_model):
    arms = [MAIN, comparator("alike", trl={"epsilon": 0.3}), comparator("slow", learning_rate=1e-3)]
    edits = SMALL | {"runs": arms, "seeds": [0, 1, 2, 3], "design.stop_early": True, "decision.margin": 0.5}
    study = studies.finish(studies.frozen(tmp_path, tiny_model, edits))
    verdict = Judgement.of(study.path).verdict
    assert verdict.verdict != "promoted" and any(
        "how main compares" in each.reason for each in verdict.blockers
    )
    assert [(each.final, each.seeds) for each in verdict.contrasts] == [(True, 3), (True, 3)]
    assert verdict.contrasts[0].result == "equivalent"
    assert studies.to_do(study) == [] and RunId("alike", 3) not in studies.inventory(study).attempts
