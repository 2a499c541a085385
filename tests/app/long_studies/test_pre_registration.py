"""Pre-registration depends on which results existed at each freeze. Deletions and clocks do not change it."""

import shutil
from datetime import timedelta

import pandas as pd
import pytest

from shamrun.engine import judge
from shamrun.engine.core import files
from shamrun.engine.study import folder
from shamrun.engine.study.folder import Study
from shamrun.engine.study.judgement import Judgement
from support import custom_studies, studies
from support.commands import shamrun
from support.mishaps import ARMS, SHORT_STUDY, command_output
from support.queues import until

WAITS_AT_THE_LAST_STEP = """
import pathlib, time

def reward(completions, trainer_state, **_):
    if trainer_state.global_step == trainer_state.max_steps - 1:
        pathlib.Path("waiting").touch()
        time.sleep(600)
    return [k % 3 for k in range(len(completions))]
"""


def test_an_amendment_is_late_even_if_the_training_logs_were_deleted(tiny_model, tmp_path, queue):
    edits = SHORT_STUDY | {"runs": ARMS[:1], "training.rewards": ["rewards.py:reward"]}
    study = custom_studies.create(tmp_path, tiny_model, WAITS_AT_THE_LAST_STEP, edits=edits)
    shamrun("run", study.path, "--detach")
    until((study.path / "waiting").exists)
    shamrun("queue", "cancel", "--study", study.path)
    for name in ("runs", "evals"):
        shutil.rmtree(study.path / name)
    queue.set_mode("paused")
    studies.edit(study, {"training.learning_rate": 0.01})
    shamrun("run", study.path, "--detach", "--amend", "it looked slow")
    assert "(not pre-registered)" in command_output("verdict", study.path)


def test_an_amendment_is_late_even_if_the_baseline_was_deleted(study):
    for name in ("runs", "evals"):
        shutil.rmtree(study.path / name)
    (study.path / "frozen/first-result.txt").unlink()
    assert not studies.amend(study, {"training.learning_rate": 0.01}).versions[-1].after_results
    amended = studies.amend(Study.open(study.path), {"decision.e_value_threshold": 1.01})
    assert amended.versions[-1].after_results


@pytest.mark.parametrize("copied", [["evals"], ["evals", "runs"]])
def test_results_that_are_copied_into_a_later_freeze_end_its_pre_registration(
    finished, tiny_model, tmp_path, monkeypatch, copied
):
    monkeypatch.setattr(folder, "utc_now", lambda: files.utc_now() - timedelta(days=9))
    later = studies.frozen(tmp_path, tiny_model, {"decision.e_value_threshold": 1.01})
    assert Judgement.of(later.path).pre_registered
    for name in copied:
        shutil.copytree(finished.path / name, later.path / name)
    assert "(not pre-registered)" in command_output("verdict", later.path)


def test_a_clock_that_ran_fast_at_the_freeze_does_not_end_pre_registration(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "utc_now", lambda: files.utc_now() + timedelta(days=9))
    study = studies.amend(custom_studies.frozen(tmp_path, tiny_model, edits=SHORT_STUDY), {"runs": ARMS[:1]})
    assert Judgement.of(studies.finish(study).path).pre_registered is True


def delete_a_seed(study):
    for runs in [*study.path.glob("runs/*/2")]:
        shutil.rmtree(runs)


def change_an_invariant(study):
    record = next(study.path.glob("evals/target/*-main-1-1/1/eval.json"))
    record.write_text(record.read_text().replace('"float32"', '"bfloat16"'))


@pytest.mark.parametrize(
    ("change", "headline"),
    [
        (delete_a_seed, "inconclusive"),
        (change_an_invariant, "inconclusive"),
        (
            lambda study: studies.amend(study, {"decision.e_value_threshold": 500}),
            "inconclusive (not pre-registered)",
        ),
    ],
)
def test_an_export_gets_the_verdict_of_its_study(study, tmp_path, change, headline):
    change(study)
    file = tmp_path / "scores.csv"
    shamrun("export", study.path, "-o", file)
    on_study = Judgement.of(study.path)
    on_export = Judgement.of(file)
    assert (on_export.headline, on_export.verdict.reason) == (headline, on_study.verdict.reason)
    assert judge(pd.read_csv(file).sample(frac=1, random_state=0)).verdict == on_study.verdict.verdict
