"""A change in a grader is told from its noise, and whatever code it loads is frozen."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from shamrun.engine.core.errors import UserError
from shamrun.engine.grading.evals import OutcomeGrader
from shamrun.engine.grading.failed_calls import retry_failed_call
from shamrun.engine.grading.grader_process import Fault
from shamrun.engine.grading.scorer import Scorer
from shamrun.engine.study.answers import Answer
from shamrun.engine.study.evals import eval_slot
from shamrun.engine.study.judgement import Judgement
from shamrun.engine.study.setups import JobSetup
from shamrun.engine.workflows.redo import find_stale_results, redo_stale_results
from support import custom_studies
from support.mishaps import OWN_GRADER

JUDGE = """
import json, random

def grade(completions, name, **_):
    with open("judge.json") as file:
        judge = json.load(file)
    noise = random.Random(judge["seed"])
    judge["seed"] += 1
    with open("judge.json", "w") as file:
        json.dump(judge, file)
    accepted = [c[0]["content"] in (n, *judge["also"]) for c, n in zip(completions, name)]
    return [each != (noise.random() < judge["noise"]) for each in accepted]
"""


def study_with(folder, code, **edits):
    (folder / "config.json").write_text("{}")
    return custom_studies.frozen(folder / "study", "..", code, OWN_GRADER, edits, rows=900)


def set_judge(study, noise=0.0, also=()):
    file = study.path / "judge.json"
    seed = json.loads(file.read_text())["seed"] if file.exists() else 0
    file.write_text(json.dumps({"noise": noise, "also": also, "seed": seed}))


def half_right_answers(study):
    items = study.items(study.pinned.outcome_items["target"])
    texts = (item.answers[0] if k % 2 else f"wrong{k % 10}" for k, item in enumerate(items))
    return [Answer(item, text, [5], True) for item, text in zip(items, texts, strict=True)]


def store_eval(study, grader):
    slot = eval_slot(study.path, study.pinned, "target")
    name = f"environment {len(slot.results())}"
    return grader.store(slot, half_right_answers(study), "the baseline", 1, JobSetup({}, None), name)


@pytest.mark.parametrize("noise", [0, 0.002, 0.05])
def test_noise_is_no_change_and_a_looser_grader_is_one(tmp_path, noise):
    study = study_with(tmp_path, JUDGE)
    set_judge(study, noise)
    with Scorer(study) as scorer:
        first = store_eval(study, OutcomeGrader(study, scorer, "target"))
        assert {OutcomeGrader(study, scorer, "target").grading.name for _ in range(10)} == {first.grading}
        set_judge(study, noise, ["wrong0"])
        assert OutcomeGrader(study, scorer, "target").grading.change.is_users


def test_a_file_that_changes_in_the_middle_of_a_job_is_noticed_and_restoring_it_leaves_no_mark(tmp_path):
    study = study_with(tmp_path, JUDGE)
    set_judge(study)
    with Scorer(study) as scorer:
        grader = OutcomeGrader(study, scorer, "target")
        first = store_eval(study, grader)
        set_judge(study, also=["wrong0"])
        assert store_eval(study, grader).grading != first.grading
    assert Judgement.of(study.path).study.mismatches[0].invariant == "grading"
    set_judge(study)
    redo_stale_results(study, find_stale_results(study))
    facts = Judgement.of(study.path).study
    assert (facts.mismatches, facts.pre_registered) == ((), True)


LOADERS = {
    "lazily": "sys.path.insert(0, '../lib'); import helper",
    "by name": "sys.path.append('../lib'); helper = importlib.import_module('hel' + 'per')",
    "in a namespace": "sys.path.append('..'); from lib import helper",
    "from PYTHONPATH": "import helper",
    "by path": (
        "spec = importlib.util.spec_from_file_location('any', '../lib/helper.py'); "
        "spec.loader.exec_module(helper := importlib.util.module_from_spec(spec))"
    ),
}


def first_score(study):
    with Scorer(study) as scorer:
        return scorer.grades(half_right_answers(study)[:1])[0].score


@pytest.mark.parametrize("how", LOADERS)
def test_a_module_is_frozen_however_it_is_loaded(tmp_path, monkeypatch, how):
    code = (
        f"import importlib.util, sys\ndef grade(completions, **_):\n    {LOADERS[how]}\n    "
        "return [helper.VALUE]"
    )
    helper = tmp_path / "lib/helper.py"
    helper.parent.mkdir()
    helper.write_text("VALUE = 0.25")
    if how == "from PYTHONPATH":
        monkeypatch.setenv("PYTHONPATH", str(helper.parent))
    study = study_with(tmp_path, code)
    assert first_score(study) == 0.25

    helper.write_text("VALUE = 0.25  # tidied")
    assert study.changes(study.propose()) == []
    helper.write_text("VALUE = 0.75")
    assert first_score(study) == 0.25 and study.edited_files() == ["../lib/helper.py"]
    amended = study.freeze(study.propose(), "a fix")
    assert first_score(amended) == 0.75
    assert eval_slot(study.path, amended.pinned, "target") != eval_slot(study.path, study.pinned, "target")

    helper.write_text("VALUE = 0.25")
    undone = amended.freeze(amended.propose(), "back again")
    assert eval_slot(study.path, undone.pinned, "target") == eval_slot(study.path, study.pinned, "target")
    helper.unlink()
    helper.parent.rmdir()
    assert first_score(undone) == 0.25


def test_a_program_that_the_grader_writes_and_imports_is_not_frozen(tmp_path):
    code = """
    import importlib.util
    def grade(completions, **_):
        with open("program.py", "w") as file:
            file.write(f"LENGTH = {len(completions[0][0]['content'])}")
        spec = importlib.util.spec_from_file_location("program", "program.py")
        exec(spec.loader.get_code("program"), found := {})
        return [found["LENGTH"] / 100]
    """
    study = study_with(tmp_path, code)
    with Scorer(study) as scorer:
        answers = [half_right_answers(study)[0]._replace(text="x" * length) for length in (3, 20)]
        assert [scorer.grades([answer])[0].score for answer in answers] == [0.03, 0.2]


def test_random_rewards_follow_the_seed_and_the_step_alone(tmp_path):
    code = """
    import random, numpy
    def grade(completions, **_):
        return [(random.random() + numpy.random.rand()) / 2]
    """
    study = study_with(tmp_path, code)

    def draws(seed, steps):
        with Scorer(study, seed) as scorer:
            return [scorer.grades(half_right_answers(study)[:1], step)[0].score for step in steps]

    all_steps = draws(0, [0, 1, 2])
    assert len(set(all_steps)) == 3 and draws(0, [2]) == all_steps[2:] != draws(1, [2])


def test_values_come_from_one_call_with_every_group_at_its_full_size():
    calls = []

    def share_of_the_call(numbers):
        calls.append(numbers)
        return Fault("exception", "") if {1, 8, 9, 10, 11} & {*numbers} else [1 / len(numbers)] * len(numbers)

    results = dict(retry_failed_call(share_of_the_call, 12, 4))
    assert calls[-1] == [0, 2, 2, 3, 4, 5, 6, 7]
    assert [k for k in range(12) if results[k] == 1 / 8] == [0, 2, 3, 4, 5, 6, 7]
    assert all(isinstance(results[k], Fault) for k in (1, 8, 9, 10, 11))


def test_a_batch_that_is_only_too_slow_gets_no_values_from_smaller_calls():
    results = retry_failed_call(
        lambda numbers: Fault("timeout", "") if len(numbers) > 4 else [0.0] * len(numbers), 8, 4
    )
    assert dict(results) == dict.fromkeys(range(8), Fault("timeout", ""))


def test_a_copy_of_format_1_that_a_formatter_rewrote_still_runs_and_an_edited_one_does_not(tmp_path):
    study = study_with(tmp_path, "def grade(completions,**_): return [ 0.5 ]")
    (copy,) = study.path.glob("frozen/code/*/rewards.py.txt")
    copy = copy.rename(copy.with_suffix(""))
    subprocess.run(
        [Path(sys.executable).with_name("ruff"), "format", "-qn", os.curdir], cwd=study.path, check=True
    )
    assert first_score(study) == 0.5 and study.changes(study.propose()) == []
    assert "hash" in Judgement.of(study.path).verdict.notes[0]
    copy.write_text(copy.read_text().replace("0.5", "1"))
    with pytest.raises(UserError, match="has changed"):
        study.propose()
