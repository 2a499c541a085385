import math
import threading

import psutil
import pytest

from shamrun.engine.core.errors import UserError
from shamrun.engine.grading.scorer import Scorer
from shamrun.engine.protocol.schema import RewardSettings
from shamrun.engine.study.answers import Answer
from support import own

CODE = """
import asyncio, json, os, pathlib, subprocess, time
import numpy as np
from app import words

TABLE = json.loads(pathlib.Path(__file__).with_name("table.json").read_text())

def as_in_trl(prompts, completions, completion_ids, name, trainer_state, log_metric, **kwargs):
    log_metric("seen", 1)
    assert [m["role"] for m in prompts[0]] == ["user"] and len(kwargs["story"]) == len(prompts)
    said = [c[0]["content"] for c in completions]
    return np.array([TABLE[str(s == n)] + trainer_state.global_step + words.HALF for s, n in zip(said, name)])

async def later(completions, **_):
    await asyncio.sleep(0)
    return [True] * len(completions)

def moody(completions, **_):
    def one(text):
        if text == "hang":
            subprocess.run(["sleep", "600"])
        if text == "die":
            os._exit(1)
        if text == "leak":
            print("using", os.environ["JUDGE_API_KEY"])
            raise OSError(os.environ["JUDGE_API_KEY"])
        return json.loads(text)
    return [one(c[0]["content"]) for c in completions]

def short(completions, **_):
    return 1.0
"""


@pytest.fixture
def marking(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "study/app").mkdir(parents=True)
    (tmp_path / "study/app/words.py").write_text("HALF = 0.5")
    (tmp_path / "study/table.json").write_text('{"True": 2, "False": 0}')
    markers = []

    def begin(code=CODE, task=None, **edits):
        edits = {"training.rewards": ["rewards.py:moody"], "grading": {"max_faults": 0.5}} | edits
        study = own.frozen(tmp_path / "study", "..", code, task, edits)
        (study.path / "rewards.py").write_text("raise SystemExit('only the frozen copy may run')")
        markers.append(scorer := Scorer(study))
        scorer.allow_for(100)
        item = study.items(study.pinned.training_items)[0]
        return scorer, lambda *texts: [Answer(item, text or item.answers[0], [5], True) for text in texts]

    before = set(psutil.Process().children(recursive=True))
    yield begin
    for scorer in markers:
        scorer.__exit__()
    assert set(psutil.Process().children(recursive=True)) <= before


def test_functions_written_for_trl_run_unchanged_with_their_weights(marking):
    rewards = [{"function": "rewards.py:as_in_trl", "weight": 2}, "rewards.py:later", "grader"]
    scorer, answers = marking(**{"training.rewards": rewards})
    said = answers(None, "Nobody")
    found = scorer.rewards(said, scorer.grades(said, 10), 10)
    assert [values.tolist() for values in found.values()] == [[25, 21], [1, 1], [1, 0]]


def test_none_nan_exceptions_and_hangs_are_counted_and_spoil_no_other_answer(
    marking, monkeypatch, capfd, caplog
):
    monkeypatch.setenv("JUDGE_API_KEY", secret := "very-secret-indeed")
    scorer, answers = marking(grading={"max_faults": 0.5, "timeout": 2})
    (values,) = scorer.rewards(answers("0.25", "null", "NaN", "leak", "hang", "die", "0"), [], 0).values()
    assert [None if math.isnan(value) else value for value in values] == [0.25, *[None] * 5, 0]
    assert scorer.faults == {"None": 1, "NaN": 1, "exception": 2, "timeout": 1}
    shown = capfd.readouterr().err + caplog.text
    assert "using $JUDGE_API_KEY" in shown and secret not in shown


def test_past_the_threshold_the_job_stops_with_the_cause(marking):
    scorer, answers = marking(grading={"max_faults": 0.02})
    scorer.rewards(answers("null", "1", "null"), [], 0)
    scorer.allow_for(100, 2)
    with pytest.raises(
        UserError, match=r"short failed on item .*a number for each.*3 faulty answers.*max_faults, 2%"
    ):
        scorer._values(RewardSettings(function="rewards.py:short"), answers("1", "1"), 0)


@pytest.mark.parametrize(("others", "total"), [([], [math.nan, 3]), (["rewards.py:later"], [1, 4])])
def test_an_optional_none_adds_nothing_and_alone_is_not_taken_for_zero(marking, others, total):
    rewards = [{"function": "rewards.py:moody", "optional": True}, *others]
    scorer, answers = marking(**{"training.rewards": rewards})
    assert sum(scorer.rewards(answers("null", "3"), [], 0).values()) == pytest.approx(total, nan_ok=True)
    assert not scorer.faults


def test_a_function_as_the_grader_is_scaled_and_its_pattern_says_what_is_parsed(marking):
    scorer, answers = marking(task={"grader": "rewards.py:moody", "pattern": r"^\d$", "full_marks": 4})
    grades = scorer.grades(answers("4", "1", "0", "4.0", "null"))
    assert [grade.status for grade in grades] == ["right", "wrong", "wrong", "unparsed", "fault"]
    assert [grade.score for grade in grades[:4]] == [1, 0.25, 0, 0]
    with pytest.raises(UserError, match=r"gave 5 on item .*full_marks"):
        scorer.grades(answers("5"))


def test_a_file_that_does_not_import_says_why(marking):
    scorer, answers = marking("import no_such_package\ndef moody(): pass")
    with pytest.raises(UserError, match=r"rewards\.py does not load: ModuleNotFoundError"):
        scorer.rewards(answers("1"), [], 0)


def test_maths_that_would_hang_is_a_timeout_and_needs_no_main_thread(marking):
    scorer, answers = marking(task={"grader": "boxed"}, grading={"max_faults": 0.5, "timeout": 4})
    (answer,) = answers(r"\boxed{9^{9^{9^{9}}} + 1}")
    item, grades = answer.item.model_copy(update={"answers": ("2",)}), []
    said = [answer._replace(item=item), answer._replace(item=item, text=r"\boxed{\sqrt{4}}")]
    thread = threading.Thread(target=lambda: grades.extend(scorer.grades(said)))
    thread.start()
    thread.join()
    assert ([grade.status for grade in grades], scorer.faults) == (["fault", "right"], {"timeout": 1})


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (
            "def moody(completions, **_):\n    return [c.strip() for c in completions]",
            r"line 2, given .*'content': 'hi'",
        ),
        (
            "def moody(completions, level, **_): pass",
            "argument: 'level'.* is given name, question, story, prompts",
        ),
        ("def moody(completions): pass", r"It needs \*\*kwargs"),
    ],
)
def test_a_failure_says_where_and_on_what(marking, code, message):
    scorer, answers = marking(code, grading={"max_faults": 0})
    with pytest.raises(UserError, match=message):
        scorer.rewards(answers("hi"), [], 0)
