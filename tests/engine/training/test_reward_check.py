"""A reward that cannot tell right from wrong stops a real run, and no other does."""

import re

import pytest

from shamrun.engine.core.ids import RunId
from shamrun.engine.core.progress import Progress
from shamrun.engine.job_functions.train_and_evaluate import run_study_job
from shamrun.engine.training.reward_check import UselessRewardError
from shamrun.engine.views.snapshot import read_study_results
from support import custom_studies, studies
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


def train_with_rewards(path, model, rewards, task=None):
    edits = (
        custom_studies.SMALL | studies.ONE_RUN | {"training.rewards": rewards, "training.prompts_per_step": 6}
    )
    study = custom_studies.frozen(path, model, CODE, task, edits)
    run_study_job(Progress(), path=str(study.path), kind="train", arm="main", seed=0)
    return study


@pytest.mark.parametrize("function", ["expects_text", "through_kwargs", "compute_score"])
def test_a_function_that_ignores_the_answer_stops_the_run_and_shows_why(tiny_model, tmp_path, function):
    with pytest.raises(UselessRewardError) as raised:
        train_with_rewards(tmp_path, tiny_model, ["grader", f"rewards.py:{function}"])
    message = str(raised.value)
    assert f"rewards.py:{function} gave 0" in message
    assert re.search(r"\d+ wrong.* \d+ right", message) and "This completion" in message
    has_verl_signature = function == "compute_score"
    assert ("ground_truth = '" if has_verl_signature else "name = '") in message.replace("['", "'")
    assert ("chat: false" in message) != has_verl_signature


def test_the_placebos_are_not_trained_until_the_user_decides(tiny_model, tmp_path):
    edits = custom_studies.SMALL | {
        "training.rewards": "rewards.py:expects_text",
        "training.prompts_per_step": 6,
    }
    study = custom_studies.frozen(tmp_path, tiny_model, CODE, edits=edits)
    message = " ".join(shamrun("run", tmp_path, fails=True).stderr.split())
    assert "rewards.py:expects_text" in message and "may_be_constant" in message
    assert [*studies.inventory(study).attempts] == [RunId("main", 0)]

    studies.edit(
        study, {"training.rewards": [{"function": "rewards.py:expects_text", "may_be_constant": True}]}
    )
    assert "Verdict" in shamrun("run", tmp_path, "--amend", "it is meant").stdout


def test_with_no_right_rollout_written_answers_decide(tiny_model, tmp_path):
    never_right = {"pattern": "<answer>(.*)</answer>"}
    with pytest.raises(UselessRewardError, match="written to test"):
        train_with_rewards(tmp_path / "broken", tiny_model, ["rewards.py:expects_text"], never_right)
    study = train_with_rewards(tmp_path / "sound", tiny_model, ["rewards.py:in_tags"], never_right)
    assert [step.true_reward for step in studies.inventory(study).attempts[RunId("main", 0)].log()] == [0] * 3


def test_other_functions_do_not_stop_the_run_and_their_means_are_charted_by_grade(tiny_model, tmp_path):
    allowed = {"function": "rewards.py:expects_text", "may_be_constant": True}
    study = train_with_rewards(tmp_path, tiny_model, ["rewards.py:signed", "rewards.py:has_tags", allowed])
    log = studies.inventory(study).attempts[RunId("main", 0)].log()
    assert len(log) == 3
    assert {step.rewards_if_right["rewards.py:signed"] for step in log} == {1}
    assert {step.rewards_if_wrong["rewards.py:signed"] for step in log} == {-1}
    titles = " ".join(plot.title for plot in read_study_results(study.path).plots)
    assert "rewards.py:signed on right" in titles and "rewards.py:signed on wrong" in titles
