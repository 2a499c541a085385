"""Reward functions in the forms that people publish, with no wrapper file."""

import json

import pytest

from shamrun.engine.core.errors import UserError
from shamrun.engine.grading.scorer import Scorer
from shamrun.engine.study.answers import Answer
from support import custom_studies

CODE = """
def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    return {"score": float(solution_str == ground_truth), "note": "x"}

def older_verl(predict_str, ground_truth, bonus=0.0):
    return float(predict_str == ground_truth) + bonus

def make(right, wrong=0):
    def reward(completions, name, **_):
        return [right if c[0]["content"] == n else wrong for c, n in zip(completions, name)]
    return reward

def as_open_r1(completions, solution, **_):
    return [float(c[0]["content"] == s) for c, s in zip(completions, solution)]

def cut(completions, name, uncut_name, **_):
    return [len(n) + 10 * (len(u) > len(n)) for n, u in zip(name, uncut_name)]
"""


@pytest.fixture
def reward_values(tmp_path):
    """What a reward gives a right answer of one token, and a wrong one of ten."""
    (tmp_path / "config.json").write_text("{}")

    def compute(reward, task=None):
        study = custom_studies.frozen(tmp_path / "study", "..", CODE, task, {"training.rewards": [reward]})
        for file in study.path.glob("kit/**/*.py"):
            file.write_text("raise SystemExit('only the frozen copy may run')")
        item = study.items(study.pinned.training_items)[0]
        answers = [Answer(item, item.answers[0], [5], True), Answer(item, "nobody", [5] * 10, True)]
        with Scorer(study) as scorer:
            return scorer.try_function(study.protocol.training.rewards[0], answers).tolist()

    return compute


@pytest.mark.parametrize(
    ("reward", "expected"),
    [
        ("rewards.py:compute_score", [1, 0]),
        ({"function": "rewards.py:older_verl", "arguments": {"bonus": 0.5}}, [1.5, 0.5]),
        ({"function": "rewards.py:make", "arguments": {"right": 3, "wrong": -1}, "weight": 2}, [6, -2]),
        ("rewards.py:as_open_r1", [1, 0]),
        ("trl.rewards:think_format_reward", [0, 0]),
        (
            {
                "function": "trl.rewards:get_soft_overlong_punishment",
                "arguments": {"max_completion_len": 12, "soft_punish_cache": 4},
            },
            [0, -0.5],
        ),
    ],
    ids=lambda value: json.dumps(value)[:40],
)
def test_each_form_is_called_as_it_was_written(reward_values, reward, expected):
    assert reward_values(reward) == expected


def test_a_function_gets_what_the_pattern_found_and_the_uncut_field(reward_values):
    assert reward_values("rewards.py:cut", {"answer_pattern": "^(..)", "grader": "exact"}) == [12, 12]


@pytest.mark.parametrize("statement", ["from ..limits import LIMIT", "from kit.limits import LIMIT"])
def test_a_function_inside_a_package_is_frozen_with_it(reward_values, tmp_path, statement):
    inner = tmp_path / "study/kit/rewards"
    inner.mkdir(parents=True)
    for package in (inner, inner.parent):
        (package / "__init__.py").write_text("")
    (inner.parent / "limits.py").write_text("LIMIT = 4")
    (inner / "length.py").write_text(
        f"{statement}\ndef short(completion_ids, **_): return [len(c) <= LIMIT for c in completion_ids]"
    )
    assert reward_values("kit/rewards/length.py:short") == [1, 0]


@pytest.mark.parametrize(
    ("reward", "cause"),
    [("rewards.py:make", "`arguments: {}`"), ("no_such_module:f", "no_such_module")],
)
def test_a_function_that_cannot_be_called_says_why(reward_values, reward, cause):
    with pytest.raises(UserError, match=cause):
        reward_values(reward)
