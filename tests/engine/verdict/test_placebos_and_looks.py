"""Placebos that broke, the sequential design, clusters of unequal size, and the reward's share."""

import sys

import numpy as np
import pandas as pd
import pytest

from shamrun.engine import judge
from shamrun.engine.core.ids import RunId
from shamrun.engine.power.simulation import simulate
from shamrun.engine.power.worlds import FALSE_WORLDS, REAL_WORLDS
from shamrun.engine.verdict.evidence import late_checkpoints
from shamrun.engine.verdict.levels import level_for
from shamrun.engine.verdict.placebos import screen
from shamrun.engine.verdict.rule import RuleSettings, decide, take_look
from shamrun.engine.verdict.share import reward_share
from support.scores import STEPS, blockers, table


def collapsed(scores, seed):
    fell = (scores.arm == "sham") & (scores.seed == seed) & (scores.step > 0) & (scores.outcome == "target")
    return scores.assign(score=scores.score.mask(fell, 0))


def test_placebos_that_all_collapsed_are_no_placebo():
    verdict = judge(table(0.2, placebo=-0.25))
    assert (verdict.verdict, blockers(verdict)) == ("inconclusive", ["no_placebo"])
    assert verdict.reason.startswith("There is no working placebo") and len(verdict.left_out) == 3


def test_one_collapsed_run_is_left_out_and_made_up_for_by_another_seed():
    scores = collapsed(table(seeds=4), 1)
    assert not judge(scores[scores.seed < 3], max_seeds=6).final
    assert judge(scores[scores.seed < 3]).verdict == "inconclusive"
    verdict = judge(scores, max_seeds=6)
    assert (verdict.verdict, verdict.final, [*verdict.left_out]) == ("promoted", True, ["sham/1"])
    without_it = judge(scores.query("not (arm == 'sham' and seed == 1)"))
    assert verdict.comparisons["sham"].estimate == pytest.approx(without_it.comparisons["sham"].estimate)


def test_a_collapsed_run_of_main_always_counts():
    scores = table(seeds=6)
    fell = (scores.arm == "main") & (scores.seed == 0) & (scores.step > 0)
    assert judge(scores.assign(score=scores.score.mask(fell, 0))).gain.estimate < 0.17


def test_a_placebo_that_changed_a_handful_of_answers_is_no_placebo():
    scores = table()
    start = scores[scores.step == 0].drop_duplicates(["outcome", "item"]).set_index(["outcome", "item"]).score
    still = start[[*zip(scores.outcome, scores["item"], strict=True)]].to_numpy()
    verdict = judge(
        scores.assign(score=scores.score.where((scores.arm == "main") | (scores["item"] < 2), still))
    )
    assert blockers(verdict) == ["no_placebo"] and "more than 5 answers" in verdict.reason


def test_two_seeds_never_promote_and_may_reject():
    assert not judge(table(0.4, seeds=2), max_seeds=6).final
    verdict = judge(table(0.0, seeds=2, items=4000, sd=0.0), max_seeds=6)
    assert (verdict.verdict, verdict.final) == (
        "rejected",
        True,
    ) and "adds less than 2 points" in verdict.reason


def test_more_looks_take_wider_intervals_and_too_many_seeds_are_refused():
    assert [judge(table(), max_seeds=most).level for most in (None, 6, 12)] == pytest.approx(
        [0.95, 0.985, 0.993]
    )
    for most, message in ((2, "from 3 to 20"), (21, "from 3 to 20"), (3, "more than the design's 3")):
        with pytest.raises(ValueError, match=message):
            judge(table(seeds=2 if most == 2 else 4), max_seeds=most)


@pytest.mark.parametrize("most", [3, 4, 6, 10, 20])
def test_repeated_t_tests_at_each_level_err_two_percent_of_the_time(most):
    from scipy.stats import ttest_1samp

    runs = np.random.default_rng(0).standard_normal((100_000, most))
    looks = [ttest_1samp(runs[:, :k], 0, axis=1, alternative="greater").pvalue for k in range(3, most + 1)]
    assert 0.017 < (np.min(looks, axis=0) < (1 - level_for(most)) / 2).mean() < 0.022


def test_late_is_by_step():
    assert late_checkpoints((0, 4, 8, 16, 32, 64, 100, 128)) == [6]
    assert late_checkpoints((0, 1, 2, 90)) == [2] and late_checkpoints((0, 90)) == []


def test_rates_are_the_benchmarks_accuracy_whatever_the_sizes_of_its_clusters():
    gains, loses = table(0.25, items=200), table(-0.1, items=800, world=1).query("outcome == 'target'")
    loses = loses.assign(item=loses["item"] + 1000, cluster=loses["item"] // 40)
    scores = pd.concat([gains, loses])
    means = scores.query("arm == 'main' and outcome == 'target'").groupby("step").score.mean()
    verdict = judge(scores)
    assert (
        verdict.gain.estimate == pytest.approx(means[STEPS[-1]] - means[0]) and verdict.verdict != "promoted"
    )


def test_answers_that_only_became_brief_are_blocked_where_the_file_has_statuses():
    scores = table(0.0, base=0.6)
    is_cut = (
        (scores.outcome == "target")
        & (scores["item"] % 2 == 0)
        & ((scores.arm != "main") | (scores.step == 0))
    )
    scores = scores.assign(score=scores.score.mask(is_cut, 0), status=np.where(is_cut, "Cut off", "done"))
    assert judge(scores.drop(columns="status")).verdict == "promoted"
    assert blockers(judge(scores)) == ["format"]


def test_the_share_is_in_the_reason_and_its_interval_covers():
    verdict = judge(table(0.29, 0.21, items=3000, control={"items": 5000}, sd=0.0))
    assert (
        verdict.verdict == "promoted" and f"{verdict.reward_share} of it needs the reward" in verdict.reason
    )
    assert judge(table(0.0)).reward_share is None
    rng, world = np.random.default_rng(0), REAL_WORLDS["29 points, and the placebo gains 21"]
    shares = [reward_share(screen(simulate(world, rng), {})) for _ in range(200)]
    assert 0.86 <= np.mean([each.low < 8 / 29 < each.high for each in shares]) <= 0.97


def test_sharpening_is_said_plainly_and_a_real_gain_is_not_called_that():
    def verdict(name):
        scores = simulate(REAL_WORLDS[name], np.random.default_rng(0))
        return decide(scores, RuleSettings(), [], lambda _: [])

    assert verdict("with 8 samples, only the temperature sharpens").sharpening.k == 8
    assert verdict("10 points, 8 samples").sharpening is None


def test_item_names_that_suggest_templates_get_a_word():
    scores = table()
    for names, is_said in (("t{}-{}", True), ("gsm{}_variant_{}", True), ("row-{}{:02}", False)):
        named = scores.assign(item=[names.format(*divmod(item, 25)) for item in scores["item"]])
        assert any("suggest 20 groups" in note for note in judge(named).notes) == is_said


def test_every_look_agrees_with_the_reference_implementation(reference, monkeypatch):
    monkeypatch.syspath_prepend(reference / "verdict")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    import sequential_rule

    words = ["another seed", "promoted", "rejected", "not specific", "unsettled"]
    for world in (FALSE_WORLDS | REAL_WORLDS).values():
        scores = simulate(world.with_seeds(6), np.random.default_rng(0))
        if (
            len(scores.target.units.sizes) == scores.target.units.items
            and scores.target.answers_to_an_item == 1
        ):
            arrays = [np.array([*outcome.arms.values()]) for outcome in scores.outcomes.values()]
            for k in range(2, 7):
                theirs = sequential_rule.look(
                    *(each[:, :k] for each in arrays), late_checkpoints(scores.steps)
                )
                so_far = scores.without({RunId(arm, seed) for arm in scores.seeds for seed in range(k, 6)})
                assert take_look(so_far, RuleSettings(max_seeds=6)).decision == words[theirs]
