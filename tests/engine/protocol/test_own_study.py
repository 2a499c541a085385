"""Freezing a study of the user's own data and code."""

import dataclasses

import pytest

from shamrun.engine.core.errors import UserError
from shamrun.engine.protocol.trl import Trl
from shamrun.engine.study.judgement import Judgement
from shamrun.engine.workflows.create import create_study
from support import fabricated, own, studies

CODE = "import helper\n\ndef good(completions, **_):\n    return [helper.ONE] * len(completions)\n"
REWARDED = {"training.rewards": ["rewards.py:good"]}


@pytest.fixture
def create(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text("{}")

    def made(code=CODE, task=None, **edits):
        study = own.create(tmp_path / "study", "../model", code, task, REWARDED | edits)
        (study.path / "helper.py").write_text("ONE = 1.0\n")
        return study

    return made


def test_code_and_data_are_frozen_and_a_later_edit_is_an_amendment(create):
    study = create("raise SystemExit('freezing must not run this')\n" + CODE)
    study = study.freeze(study.propose())
    fabricated.add_baseline(study)
    (study.path / "rewards.py").write_text((study.path / "rewards.py").read_text(), newline="\r\n")
    assert study.changes(study.propose()) == []
    (study.path / "helper.py").write_text("ONE = 2.0\n")
    (change,) = study.changes(proposal := study.propose())
    assert change.startswith("training.rewards' source, rewards.py: ") and not study.is_late(proposal)
    assert study.sources("rewards.py")["helper.py"] == "ONE = 1.0\n"
    with pytest.raises(UserError, match="restoring those files"):
        study.freeze(proposal)
    data = study.path / "stories.jsonl"
    data.write_text(data.read_text().replace("Today", "Now"))
    assert "outcomes.target's items" in " ".join(study.changes(study.propose())) and study.is_late(
        study.propose()
    )
    for name in ("stories.jsonl", "rewards.py"):
        (study.path / name).unlink()
    assert study.changes(study.propose()) == []


def test_a_replication_takes_the_frozen_code_and_the_data_and_has_the_same_hash(create, tmp_path):
    study = create()
    study = study.freeze(study.propose())
    (study.path / "helper.py").write_text("ONE = 2.0\n")
    again = create_study(tmp_path / "again", str(study.path))
    assert again.freeze(again.propose()).versions[0].hash == study.versions[0].hash


def test_training_may_not_see_an_outcomes_questions_under_any_template(create):
    study = create(**{"training.task": own.TASK | {"holdout": None, "prompt": "Say: {question}"}})
    with pytest.raises(UserError, match=r"Also in training.*drop_overlap"):
        study.propose()
    studies.edit(study, {"training.drop_overlap": True})
    proposal = study.propose()
    assert len(proposal.items[proposal.pinned.training_items]) == 60 - proposal.sizes["target"]


@pytest.mark.parametrize(
    ("code", "task", "edits", "message"),
    [
        ("def other(): pass", None, {}, r"training.rewards\[0\]: rewards.py defines no good. It has other"),
        ("def good(:", None, {}, "rewards.py is not valid Python"),
        (CODE + f"KEY = 'sk-{'a' * 30}'", None, {}, "rewards.py, line 5 holds a key"),
        (CODE, None, {"invariants": {"judge": f"hf_{'a' * 34}"}}, "holds a key or token"),
        (CODE, None, {"training.rewards": ["good"]}, "Write it as FILE.py:NAME"),
        (CODE, None, {"training.rewards": [{"function": "grader", "wieght": 1}]}, "Did you mean weight"),
        (CODE, None, {"training.rewards": [{"weight": 1}]}, "function: Missing"),
        (CODE, {"file": "gone.csv"}, {}, "There is no file .*gone.csv. A relative path"),
        (CODE, {"grader": None}, {}, "grader: Missing. Use first_word"),
        (CODE, {"grader": "rewards.py:good"}, {}, "pattern: Missing. It says what an answer looks like"),
        (CODE, {"pattern": "("}, {}, "not a regular expression"),
        (CODE, {"split": "test"}, {}, "To split a file, use `holdout"),
        (CODE, {"builtin": "binding"}, {}, "Give one of `builtin`, `file` and `dataset`"),
        (CODE, {"prompt": {"question": None}}, {}, "put quotes around it"),
        (CODE, None, {"training.trl": {"beta": 0.1}}, "this is training.kl_coefficient"),
        (CODE, None, {"training.trl": {"num_iterations": 2}}, "a resumed run would lose"),
        (CODE, None, {"training.trl": {"loss_type": "ppo"}}, "Must be 'dapo'"),
        (CODE, None, {"training.weights": "full"}, "there is no adapter"),
        (CODE, None, {"model.chat_options": {"a": []}}, "chat_options.a: Must be text"),
    ],
)
def test_faults_are_named_with_their_line_and_mend(create, code, task, edits, message):
    with pytest.raises(UserError, match=rf"line \d+: .*{message}"):
        create(code, task, **edits).propose()


def test_every_setting_that_passes_through_is_trls_and_has_its_default():
    from trl import GRPOConfig

    theirs = {field.name: field.default for field in dataclasses.fields(GRPOConfig)}
    assert [name for name, value in Trl() if value != theirs[name]] == ["vllm_importance_sampling_mode"]


def test_the_order_of_the_options_fields_is_a_change(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    task = {"prompt": "{question} {choices}", "choices": ["name", "story"], "grader": "choice"}
    study = own.frozen(tmp_path / "study", "..", task=task)
    studies.edit(study, {"training.task": own.TASK | task | {"choices": ["story", "name"]}})
    assert study.is_edited() and study.changes(study.propose())


def test_a_comment_in_a_function_is_no_amendment_and_a_verdict_names_files_that_were_edited(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    code = "def one(completions, **_):\n    return [1] * len(completions)\n"
    study = own.frozen(tmp_path / "study", "..", code, edits={"training.rewards": "rewards.py:one"})
    assert not Judgement.of(study).verdict.notes
    (study.path / "rewards.py").write_text(f"# A note.\n\n{code}")
    assert not study.changes(study.propose())
    (study.path / "rewards.py").write_text(code.replace("[1]", "[2]"))
    (data := study.path / "stories.jsonl").write_text(data.read_text().replace("Tom", "Tim"))
    assert len(study.changes(study.propose())) == 3
    assert "frozen copy of stories.jsonl and rewards.py" in Judgement.of(study).verdict.notes[0]
