"""Evaluating checkpoints, and what happens to evals that are shared, damaged or interrupted."""

import re

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from shamrun.engine.core.errors import UserError
from shamrun.engine.core.ids import RunId
from shamrun.engine.core.progress import Progress
from shamrun.engine.job_functions.train_and_evaluate import run_study_job
from shamrun.engine.study.evals import eval_slot
from shamrun.engine.study.inventory import EvalCell
from shamrun.engine.study.judgement import Judgement
from shamrun.engine.study.records import set_aside
from support import studies

MAIN = RunId("main", 1)
CONSTANT = RunId("constant", 0)


@pytest.mark.parametrize("step", [0, 4, 16])
def test_a_stored_eval_is_what_plain_transformers_and_peft_answer(finished, tiny_model, step):
    inventory = studies.inventory(finished)
    network = AutoModelForCausalLM.from_pretrained(tiny_model)
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    if step:
        network = PeftModel.from_pretrained(network, inventory.attempts[MAIN].checkpoint_path(step))
    items = finished.items(finished.pinned.outcome_items["target"])
    logits = network(**tokenizer([item.prompt for item in items], return_tensors="pt")).logits[:, -1]
    words = tokenizer.convert_ids_to_tokens(torch.argmax(logits, dim=1))
    stored = inventory.results[EvalCell(MAIN, step, "target")].samples()
    assert stored["item"].tolist() == [item.id for item in items]
    assert stored.completion.tolist() == words
    assert stored.score.tolist() == [
        float(word in item.answers) for word, item in zip(words, items, strict=True)
    ]
    assert (stored.status == "right").equals(stored.score == 1)


def test_identical_weights_share_a_result_but_never_the_last(finished):
    inventory = studies.inventory(finished)
    assert len(inventory.results) == 7 * (5 + 2) + 3, (
        "the control is evaluated at the ends, and constant runs once"
    )
    shared = [
        inventory.results[EvalCell(CONSTANT, step, "target")] == inventory.baselines["target"]
        for step in (0, 4, 12, 16)
    ]
    assert shared == [True, True, True, False]
    assert inventory.results[EvalCell(CONSTANT, 16, "target")].record.checkpoint == "constant/0 step 16"


def test_a_difference_between_identical_weights_is_reported_as_noise(study):
    def noise():
        return Judgement.of(study.path).study.eval_noise[0]

    assert (noise().repeats, noise().answers_changed) == (1, 0)
    slot = eval_slot(study.path, study.pinned, "target", studies.inventory(study).attempts[CONSTANT], 16)
    samples = slot.result().samples()
    samples.loc[samples.index[samples.score == 1][:3], ["completion", "score", "status"]] = [
        "x",
        0,
        "unparsed",
    ]
    studies.replace_eval(slot, samples)
    assert (noise().answers_changed, noise().score_changed) == pytest.approx((0.02, 0.02))


def test_k_samples_are_stored_and_then_averaged(tiny_model, tmp_path):
    edits = studies.ONE_RUN | {"decoding": {"max_tokens": 1, "temperature": 1, "samples": 4}}
    study = studies.finish(studies.frozen(tmp_path, tiny_model, edits))
    samples = studies.inventory(study).baselines["target"].samples()
    assert samples["sample"].tolist() == [0, 1, 2, 3] * 150
    baseline = studies.scores(study).query("step == 0 and outcome == 'target'")
    assert baseline.score.tolist() == samples.score.to_numpy().reshape(150, 4).mean(axis=1).tolist()
    assert {0.25, 0.5} <= set(baseline.score)

    assert studies.evaluate_base_model(study, {"batch_size": 7})[0].equals(samples)
    assert not studies.evaluate_base_model(study, {"seed": 1})[0].equals(samples)


def test_a_truncated_eval_counts_as_missing_and_is_redone(study):
    before = studies.scores(study)
    inventory = studies.inventory(study)
    for step, name in ((4, "samples.parquet"), (8, "eval.json")):
        path = inventory.results[EvalCell(MAIN, step, "target")].path / name
        path.write_bytes(path.read_bytes()[:100])
    assert re.search("main/1 .*2 evals", Judgement.of(study.path).verdict.reason)
    assert studies.to_do(study) == ["eval main/1"]
    assert studies.scores(studies.finish(study)).equals(before)


def test_a_damaged_checkpoint_is_never_evaluated(study):
    before = studies.scores(study)
    inventory = studies.inventory(study)
    set_aside(inventory.results[EvalCell(MAIN, 8, "target")].path, "to be redone")
    file = inventory.attempts[MAIN].checkpoint_path(8) / "adapter_model.safetensors"
    file.write_bytes(file.read_bytes()[:-8] + bytes(8))
    assert studies.scores(studies.finish(study)).equals(before)
    assert "step 8 was lost or damaged" in (inventory.attempts[MAIN].path / "set-aside.txt").read_text()
    assert studies.inventory(study).attempts[MAIN].path.name == "2"


def test_a_study_that_is_moved_midway_is_not_created_again(tiny_model, tmp_path):
    class Move(Progress):
        def report(self, done, total):
            (tmp_path / "old").rename(tmp_path / "new")

    study = studies.frozen(tmp_path / "old", tiny_model)
    with pytest.raises(UserError, match=re.escape(str(study.path)) + ".* moved"):
        run_study_job(Move(), str(study.path), "eval", None, 0)
    assert not study.path.exists()
