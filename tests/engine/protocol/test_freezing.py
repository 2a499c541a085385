"""Freezing a protocol, amending it, and what an amendment costs."""

import json
import re
import shutil

import pytest

from shamrun.app.cli.json_models.verdict import verdict_json
from shamrun.engine.core import hub
from shamrun.engine.core.errors import UserError
from shamrun.engine.protocol import drawing
from shamrun.engine.protocol.document import ProtocolError
from shamrun.engine.study.folder import Study
from shamrun.engine.study.judgement import Judgement
from support import studies
from support.studies import amend, edit, snapshot, to_do

ARMS = [{"id": "main", "reward": "verifiable"}, {"id": "shuffled", "reward": "shuffled"}]
CONTROL = {"id": "control", "task": {"builtin": "antonyms"}}


def verdict_and_registration(study):
    judgement = Judgement.of(study.path)
    return judgement.verdict.verdict, judgement.study.pre_registered


def test_the_freeze_stores_the_hash_the_model_and_the_items_themselves(tiny_model, tmp_path, monkeypatch):
    study = studies.frozen(tmp_path / "a", tiny_model)
    assert study.versions[0].hash == studies.frozen(tmp_path / "b", tiny_model).versions[0].hash
    assert (
        study.versions[0].hash != studies.frozen(tmp_path / "c", tiny_model, {"seeds": [1]}).versions[0].hash
    )
    assert study.pinned.model_revision.startswith("sha256:")
    items = study.items(study.pinned.outcome_items["target"])
    assert len(items) == 150

    monkeypatch.setattr(drawing, "generate_items", lambda *_: pytest.fail("frozen items were made again"))
    amended = amend(study, {"training.steps": 8, "design": {}})
    assert amended.items(amended.pinned.outcome_items["target"]) == items


def test_comments_and_layout_are_not_an_amendment(study):
    file = study.path / "protocol.yaml"
    file.write_text("# a thought\n" + file.read_text().replace("2e-2", "0.020"))
    edit(study, {"seeds": [2, 1, 0], "decision.e_value_threshold": 1.25, "training.task.split": "train"})
    assert len(study.freeze(study.propose()).versions) == 1
    assert not study.is_edited()


@pytest.mark.parametrize("reason", [None, "", "  \n"])
def test_an_edit_needs_a_reason_and_until_then_changes_no_verdict(study, reason):
    edit(study, {"decision.e_value_threshold": 50})
    with pytest.raises(UserError, match=r"e_value_threshold: 1\.25 -> 50\.0\n.*--amend"):
        study.freeze(study.propose(), reason)
    verdict = Judgement.of(study.path).verdict
    assert verdict.verdict == "promoted"
    assert "protocol.yaml" in verdict.notes[0] and study.is_edited()


@pytest.mark.parametrize("edits", [{"decision.e_value_threshold": 1.01}, {"seeds": [0, 1]}, {"runs": ARMS}])
def test_a_late_amendment_marks_the_verdict_permanently(study, edits):
    original = (study.path / "protocol.yaml").read_text()
    study = amend(study, edits, "it looked better")
    assert to_do(study) == []
    judgement = Judgement.of(study.path)
    assert not judgement.study.pre_registered
    assert verdict_json(judgement)["pre_registered"] is False
    assert judgement.study.amendments[0].reason == "it looked better"
    assert (study.path / "frozen/1/changes.diff").read_text().startswith("--- version 0\n+++ version 1\n")

    (study.path / "protocol.yaml").write_text(original)
    study.freeze(study.propose(), "back again")
    assert verdict_and_registration(study) == ("promoted", False)


def test_an_amendment_before_any_result_leaves_no_mark(tiny_model, tmp_path):
    study = amend(studies.frozen(tmp_path, tiny_model), {"seeds": [3, 4]})
    facts = Judgement.of(study.path).study
    assert facts.pre_registered
    assert facts.amendments[0].changes == ("seeds: [0, 1, 2] -> [3, 4]",)


def test_freezing_again_over_old_results_is_not_pre_registered(study):
    shutil.rmtree(study.path / "frozen")
    edit(study, {"decision.e_value_threshold": 1.01})
    study = Study.open(study.path)
    study.freeze(study.propose())
    assert verdict_and_registration(study) == ("promoted", False)


def test_results_that_were_deleted_have_still_been_seen(study):
    for name in ("runs", "evals"):
        shutil.rmtree(study.path / name)
    assert amend(study, {"seeds": [0, 1]}).versions[-1].after_results


def test_an_amendment_made_away_from_the_results_is_still_late(study, tmp_path):
    away = tmp_path / "laptop"
    shutil.copytree(study.path, away, ignore=shutil.ignore_patterns("runs", "evals", "first-*.txt"))
    assert not amend(Study.open(away), {"seeds": [0, 1]}).versions[-1].after_results
    shutil.copytree(away, study.path, dirs_exist_ok=True)
    assert Judgement.of(study.path).study.amendments[0].after_results
    assert not Judgement.of(study.path).study.pre_registered


def test_training_that_could_not_start_can_be_fixed_and_stay_pre_registered(tiny_model, tmp_path):
    study = studies.frozen(tmp_path, tiny_model, studies.ONE_RUN | {"training.lora.modules": ["kproj"]})
    with pytest.raises(UserError, match="kproj"):
        studies.finish(study)
    study = amend(study, {"training.lora.modules": ["k_proj"]})
    assert studies.inventory(study).baselines
    edit(study, {"decision.e_value_threshold": 1.1})
    assert study.is_late(study.propose()), "the baseline could influence any setting outside training"
    assert Judgement.of(studies.finish(study).path).study.pre_registered


def test_moving_the_model_or_keeping_notes_beside_it_costs_nothing(study, tiny_model, tmp_path):
    moved = shutil.copytree(tiny_model, tmp_path / "moved")
    for name in ("notes.txt", "results.json"):
        (moved / name).write_text("{}")
    assert to_do(amend(study, {"model.name": str(moved)})) == []
    assert verdict_and_registration(study) == ("promoted", True)


def job_per_run(kind):
    runs = ["main/0", "shuffled/0", "constant/0", "main/1", "shuffled/1", "main/2", "shuffled/2"]
    return [f"{kind} {run}" for run in runs]


TRAIN_AND_EVAL = [job for pair in zip(job_per_run("train"), job_per_run("eval"), strict=True) for job in pair]


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({"estimand": "other words", "design.onset": 4}, []),
        ({"design.checkpoints": [0, 8, 12, 16]}, []),
        ({"seeds": [0, 1, 2, 3]}, [job.replace("/0", "/3") for job in TRAIN_AND_EVAL[:4]]),
        (
            {"runs": [*ARMS, {"id": "f", "reward": "format"}]},
            [f"{kind} f/{seed}" for seed in range(3) for kind in ("train", "eval")],
        ),
        ({"decoding.temperature": 0.5}, ["eval baseline", *job_per_run("eval")]),
        (
            {"outcomes": [{"id": "target", "task": {"builtin": "binding"}}, CONTROL]},
            ["eval baseline", *job_per_run("eval")],
        ),
        ({"training.learning_rate": 0.01}, TRAIN_AND_EVAL),
        ({"design.checkpoints": [0, 5, 8, 12, 16]}, TRAIN_AND_EVAL),
        ({"model.dtype": "bfloat16"}, ["eval baseline", *TRAIN_AND_EVAL]),
    ],
)
def test_an_amendment_reruns_only_what_it_outdates(study, edits, expected):
    assert to_do(amend(study, edits)) == expected


def test_an_amendment_deletes_nothing(tiny_model, tmp_path):
    study = studies.finish(studies.frozen(tmp_path, tiny_model, studies.ONE_RUN))
    first = studies.scores(study)
    before = snapshot(study.path)
    del before[study.path / "protocol.yaml"]
    study = studies.finish(amend(study, {"training.learning_rate": 0.001}))
    assert before.items() <= snapshot(study.path).items()
    assert not studies.scores(study).equals(first)
    assert studies.scores(amend(study, {"training.learning_rate": 0.02})).equals(first)


@pytest.mark.parametrize(
    ("edits", "field", "detail"),
    [
        ({"training.task": {"builtin": "antonyms", "items": 9}}, "outcomes[1].task", "training: 9 items"),
        ({"training.task.split": "test"}, "outcomes[0].task", "training: 150 items of 150"),
        ({"outcomes": [CONTROL | {"id": "target"}, CONTROL]}, "outcomes[1].task", "outcome target"),
        (
            {"outcomes": [{"id": "target", "task": {"builtin": "antonyms", "items": 999}}]},
            "outcomes[0].task.items",
            "183",
        ),
        (
            {"outcomes": [{"id": "target", "task": {"builtin": "binding", "items": 3}}]},
            "outcomes[0].task.items",
            "cluster",
        ),
        ({"model.name": "./absent"}, "model.name", "no model in"),
        ({"model.name": "nobody/nothing"}, "model.name", "nobody/nothing .*cache"),
    ],
)
def test_what_cannot_be_frozen(tiny_model, tmp_path, edits, field, detail):
    with pytest.raises(ProtocolError) as caught:
        studies.frozen(tmp_path, tiny_model, edits)
    assert any(
        problem.field == field and re.search(detail, problem.message) for problem in caught.value.problems
    )
    assert not (tmp_path / "frozen").exists()


def test_a_hub_model_is_pinned_to_a_commit_that_then_stays(tmp_path, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    repository = tmp_path / "cache/models--some--model"

    def publish(commit):
        for name, text in (("refs/main", commit), (f"snapshots/{commit}/config.json", "{}")):
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            (repository / name).write_text(text)

    publish("a" * 40)
    study = studies.frozen(tmp_path / "first", "some/model")
    publish("b" * 40)
    assert amend(study, {"seeds": [5]}).pinned.model_revision == "a" * 40
    assert studies.frozen(tmp_path / "second", "some/model").pinned.model_revision == "b" * 40


def test_a_model_folder_that_changes_is_noticed(tiny_model, tmp_path):
    shutil.copytree(tiny_model, tmp_path / "model")
    study = studies.frozen(tmp_path, "model")
    with (tmp_path / "model/config.json").open("a") as file:
        file.write("\n")
    with pytest.raises(UserError, match="changed since the freeze"):
        hub.fetch_model("model", study.pinned.model_revision, tmp_path)
    assert study.changes(study.propose())[0].startswith("the model's files")


def test_edited_records_are_refused(study):
    items = study.path / "frozen/items" / f"{study.pinned.outcome_items['target'][:16]}.jsonl"
    items.write_text(items.read_text().split("\n", 1)[1])
    with pytest.raises(UserError, match=items.name):
        Judgement.of(study.path)
    record = study.path / "frozen/0/version.json"
    record.write_text(record.read_text().replace("1.25", "1.01"))
    with pytest.raises(UserError, match="edited"):
        Study.open(study.path)
    record.write_text(json.dumps({"format": 9}))
    with pytest.raises(UserError, match=r"format 9.*Upgrade"):
        Study.open(study.path)
