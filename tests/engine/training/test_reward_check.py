"""A reward that cannot tell right from wrong stops a real run, and no other does."""

import pytest

from shamrun.engine.core.errors import UserError
from shamrun.engine.core.ids import RunId
from shamrun.engine.core.progress import Progress
from shamrun.engine.job_functions.train_and_evaluate import run_study_job
from shamrun.engine.views.snapshot import read_study_results
from support import own, studies
from support.commands import shamrun

CODE = """
def expects_text(completions, name, **_):
    return [float(c == n) for c, n in zip(completions, name)]

def through_kwargs(completions, **kwargs):
    return [float(c == n) for c, n in zip(completions, kwargs["name"])]

def compute_score(solution_str, ground_truth):
    return float(solution_str == [ground_truth])

def signed(completions, name, **_):
    return [1 if c[0]["content"].strip() == n else -1 for c, n in zip(completions, name)]

def in_tags(completions, name, **_):
    return [float(f"<answer>{n}</answer>" in c[0]["content"]) for c, n in zip(completions, name)]

def has_tags(completions, **_):
    return [float("<answer>" in c[0]["content"]) for c in completions]
"""


def train(path, model, rewards, task=None):
    edits = own.SMALL | studies.ONE_RUN | {"training.rewards": rewards, "training.prompts_per_step": 6}
    study = own.frozen(path, model, CODE, task, edits)
    run_study_job(Progress(), path=str(study.path), kind="train", arm="main", seed=0)
    return study


@pytest.mark.parametrize("function", ["expects_text", "through_kwargs", "compute_score"])
def test_a_function_that_ignores_the_answer_stops_the_run_and_shows_why(tiny_model, tmp_path, function):
    with pytest.raises(UserError) as raised:
        train(tmp_path, tiny_model, ["grader", f"rewards.py:{function}"])
    said = str(raised.value)
    assert (
        f"rewards.py:{function} gave 0 to all" in said
        and "right ones, so it" in said
        and "This completion is right" in said
    )
    is_verls = function == "compute_score"
    assert ("ground_truth = '" if is_verls else "name = '") in said.replace("['", "'")
    assert ("chat: false" in said) != is_verls


def test_the_placebos_are_not_trained_until_the_user_decides(tiny_model, tmp_path):
    edits = own.SMALL | {"training.rewards": "rewards.py:expects_text", "training.prompts_per_step": 6}
    study = own.frozen(tmp_path, tiny_model, CODE, edits=edits)
    said = " ".join(shamrun("run", tmp_path, fails=True).stderr.split())
    assert "teaches nothing about being right" in said
    assert [*studies.inventory(study).attempts] == [RunId("main", 0)]

    studies.edit(
        study, {"training.rewards": [{"function": "rewards.py:expects_text", "may_be_constant": True}]}
    )
    assert "Verdict" in shamrun("run", tmp_path, "--amend", "it is meant").stdout


def test_with_no_right_rollout_written_answers_decide(tiny_model, tmp_path):
    never_right = {"pattern": "<answer>(.*)</answer>"}
    with pytest.raises(UserError, match="right answers that were written to test it"):
        train(tmp_path / "broken", tiny_model, ["rewards.py:expects_text"], never_right)
    study = train(tmp_path / "sound", tiny_model, ["rewards.py:in_tags"], never_right)
    assert [step.true_reward for step in studies.inventory(study).attempts[RunId("main", 0)].log()] == [0] * 3


def test_other_functions_go_on_and_their_means_are_charted_by_grade(tiny_model, tmp_path):
    allowed = {"function": "rewards.py:expects_text", "may_be_constant": True}
    study = train(tmp_path, tiny_model, ["rewards.py:signed", "rewards.py:has_tags", allowed])
    log = studies.inventory(study).attempts[RunId("main", 0)].log()
    assert len(log) == 3
    assert {step.rewards_if_right["rewards.py:signed"] for step in log} == {1}
    assert {step.rewards_if_wrong["rewards.py:signed"] for step in log} == {-1}
    titles = " ".join(plot.title for plot in read_study_results(study.path).plots)
    assert "rewards.py:signed on right" in titles and "rewards.py:signed on wrong" in titles
