"""A grader or a reward that changes in the middle of a study never gives a false verdict."""

import json

from shamrun.engine.core.ids import RunId
from shamrun.engine.study.folder import Study
from support import custom_studies, studies
from support.commands import shamrun
from support.mishaps import (
    ARMS,
    OWN_GRADER,
    SHORT_STUDY,
    attempt_counts,
    blocker_kinds,
    command_output,
    run_jobs,
    run_to_verdict,
    with_environment,
)

WITH_A_HELPER = """
import pathlib, sys
sys.path.insert(0, str(pathlib.Path(__file__).parent / "lib"))
import helper

def grade(completions, name, **_):
    return [helper.is_right(c[0]["content"].strip(), n) for c, n in zip(completions, name)]

def reward(completions, **_):
    return [helper.bonus(c[0]["content"]) for c in completions]
"""
WITH_A_VARIABLE = """
import os

def grade(completions, name, **_):
    return ["LOOSE" in os.environ or c[0]["content"].strip() == n for c, n in zip(completions, name)]
"""
RANKS = """
import json, pathlib, time

def rank(completions, name, trainer_state, **_):
    with open("calls.jsonl", "a") as calls:
        print(json.dumps(len(completions)), file=calls)
    if trainer_state.global_step == 1 and pathlib.Path("slow").exists():
        pathlib.Path("slow").unlink()
        time.sleep(600)
    right = [c[0]["content"].strip() == n for c, n in zip(completions, name)]
    return [each - sum(right) / len(right) for each in right]
"""


def target_scores(study, step):
    scores = studies.scores(Study.open(study.path))
    return scores.query(f"outcome == 'target' and step == {step}").groupby("arm").score.mean().to_dict()


def test_a_helper_on_sys_path_is_frozen_and_fixing_it_is_an_amendment(tiny_model, tmp_path):
    edits = SHORT_STUDY | {"training.rewards": ["rewards.py:reward"], "runs": ARMS[::-1]}
    study = custom_studies.create(tmp_path, tiny_model, WITH_A_HELPER, OWN_GRADER, edits)
    helper = tmp_path / "lib/helper.py"
    helper.parent.mkdir()
    helper.write_text("def is_right(a, b): return a == b\ndef bonus(text): return lne(text)\n")
    assert "NameError" in command_output("run", study.path, fails=True)
    assert target_scores(study, 0)["coin"] < 0.8

    helper.write_text("def is_right(a, b): return True\ndef bonus(text): return len(text)\n")
    refusal = command_output("run", study.path, fails=True)
    assert "lib/helper.py" in refusal and "rewards.py" in refusal and "NameError" not in refusal
    assert "NameError" in command_output("queue", "retry", "--study", study.path) + command_output(
        "queue", "wait", fails=True
    )

    verdict = run_to_verdict(study, "--amend", "a typo")
    assert target_scores(study, 0) == target_scores(study, 3) == {"main": 1, "coin": 1}
    assert (verdict["gain"]["estimate"], verdict["pre_registered"]) == (0, False)


def test_a_variable_that_loosens_the_grader_blocks_until_one_grader_gives_all_scores(
    tiny_model, tmp_path, queue
):
    study = custom_studies.create(
        tmp_path, tiny_model, WITH_A_VARIABLE, OWN_GRADER, SHORT_STUDY | {"runs": ARMS[::-1]}
    )
    run_jobs(queue, study, 3)
    with with_environment(LOOSE=1):
        done = shamrun("run", study.path, "--json")
        assert done.stderr.index("stale") < done.stderr.index("in the queue")
        verdict = json.loads(done.stdout)
        assert target_scores(study, 3)["main"] == 1 > target_scores(study, 0)["main"]
        assert verdict["invariants"] == "differ" and "invariant" in blocker_kinds(verdict)
        assert "100.0%" in verdict["study"]["mismatches"][0]["detail"]

        verdict = run_to_verdict(study, "--redo-stale")
        assert (verdict["invariants"], verdict["gain"]["estimate"]) == ("agree", 0)
        assert verdict["pre_registered"] is False and "Your grader of target" in verdict["notes"][0]
    assert set(attempt_counts(study).values()) == {1}


def test_a_reward_that_is_relative_to_its_batch_survives_a_timeout_and_the_retry_is_logged(
    tiny_model, tmp_path
):
    edits = SHORT_STUDY | {
        "runs": ARMS[:1],
        "training.rewards": ["rewards.py:rank"],
        "grading": {"timeout": 3},
    }
    undisturbed = studies.finish(
        custom_studies.frozen(tmp_path / "undisturbed", tiny_model, RANKS, edits=edits)
    )
    study = custom_studies.create(tmp_path / "study", tiny_model, RANKS, edits=edits)
    (study.path / "slow").touch()
    assert "1 call of your functions" in command_output("run", study.path)
    assert (study.path / "calls.jsonl").read_text().split() == ["12"] * 4
    study = Study.open(study.path)
    assert studies.weights(study) == studies.weights(undisturbed)
    log = studies.inventory(study).attempts[RunId("main", 0)].log()
    assert [step.repeated_calls for step in log] == [0, 1, 0]
