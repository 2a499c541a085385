"""Harmless events discard no work, and no secret leaks."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

from shamrun.app.cli.json_models.verdict import verdict_json
from shamrun.engine.study.folder import Study
from shamrun.engine.study.judgement import Judgement
from shamrun.engine.workflows.redo import find_stale_results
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
    stored_results,
    with_environment,
)
from support.queues import power_off

UNFORMATTED_GRADER = """
import config
def grade(completions,name,**_):
    '''  Right if it is the name.   '''
    return [ c[0][u'content'].strip()==n for c,n in zip(completions,name) ]
"""
RECORDS_ITS_API_KEY = """
import hashlib, os

def grade(completions, **_):
    print("calling with", key := os.environ["JUDGE_API_KEY"])
    open(f"key-{hashlib.md5(key.encode()).hexdigest()}", "w").close()
    return [1.0] * len(completions)
"""


def test_memory_settings_and_a_formatter_change_nothing_and_private_files_stay_private(
    tiny_model, tmp_path, queue
):
    study = custom_studies.create(tmp_path / "study", tiny_model, UNFORMATTED_GRADER, OWN_GRADER, SHORT_STUDY)
    (study.path / "config.py").write_text("PASSWORD = 'open sesame'\n")
    for name in ("config.py", "stories.jsonl"):
        (study.path / name).chmod(0o600)
    run_jobs(queue, study, 3)
    before = stored_results(study)

    studies.edit(
        study,
        {"training.micro_batch": 2, "decoding.batch_size": 7, "training.activation_checkpointing": True},
    )
    ruff = Path(sys.executable).with_name("ruff")
    subprocess.run([ruff, "format", "--no-cache", "."], cwd=study.path, check=True, capture_output=True)
    assert "for c, n in zip" in (study.path / "rewards.py").read_text()
    verdict = run_to_verdict(study)
    assert (verdict["invariants"], verdict["pre_registered"], verdict["notes"]) == ("agree", True, [])
    assert before.items() <= stored_results(study).items() and set(attempt_counts(study).values()) == {1}
    assert Study.open(study.path).protocol.training.micro_batch == 2

    report = tmp_path / "report.md"
    shamrun("report", study.path, "-o", report)
    assert "def grade" in report.read_text() and "config.py" in report.read_text()
    assert "sesame" not in report.read_text()
    shamrun("init", tmp_path / "copy", "--from", study.path)
    files = (path for path in tmp_path.rglob("*") if path.is_file() and path != report)
    private = [path for path in files if b"sesame" in path.read_bytes() or b"belongs to" in path.read_bytes()]
    assert len(private) == 7 and {stat.S_IMODE(path.stat().st_mode) for path in private} == {0o600}


def test_export_and_report_replace_only_their_own_files(finished, tmp_path):
    text = "arm,seed,step,outcome,item,score\n"
    users_file = tmp_path / "train.csv"
    users_file.write_text(text)
    assert str(users_file) in command_output("export", finished.path, "-o", users_file, fails=True)
    figure = tmp_path / "report-figures/target.svg"
    figure.parent.mkdir()
    figure.write_text(text)
    assert str(figure) in command_output("report", finished.path, "-o", tmp_path / "report.md", fails=True)
    assert users_file.read_text() == figure.read_text() == text


def test_runs_that_diverge_are_results_and_the_study_ends(tiny_model, tmp_path):
    # Weight decay of this size multiplies the weights by a huge factor at each step.
    edits = SHORT_STUDY | {
        "training.steps": 6,
        "design.checkpoints": [0, 1, 2, 6],
        "training.trl.weight_decay": 1e20,
    }
    study = custom_studies.create(tmp_path, tiny_model, edits=edits)
    verdict = run_to_verdict(study)
    assert verdict["study"]["diverged"].keys() == {"main/0", "coin/0"}
    assert verdict["verdict"] == "inconclusive" and "diverged" in blocker_kinds(verdict)
    study = Study.open(study.path)
    assert "missing" not in blocker_kinds(verdict) and studies.to_do(study) == []
    assert not studies.scores(study).query("step == 6").score.any()


def test_each_study_runs_with_its_own_api_key_and_asks_for_it_after_a_restart(tiny_model, tmp_path, queue):
    edits = SHORT_STUDY | {"runs": ARMS[:1]}
    first, second = (
        custom_studies.create(tmp_path / name, tiny_model, RECORDS_ITS_API_KEY, OWN_GRADER, edits)
        for name in "ab"
    )
    queue.set_mode("paused")
    with with_environment(JUDGE_API_KEY="first-sesame"):
        shamrun("run", first.path, "--detach")
    power_off(queue.folder)
    with with_environment(JUDGE_API_KEY="second-sesame"):
        shamrun("run", second.path, "--detach")
    queue.cancel([2])
    with with_environment(JUDGE_API_KEY="third-sesame"):
        shamrun("queue", "resume")
        assert "variables that this job was queued with are gone" in command_output(
            "queue", "wait", fails=True
        )
    assert not [*first.path.glob("key-*")] and studies.to_do(Study.open(second.path)) == []
    assert [path.name for path in second.path.glob("key-*")] == ["key-ad6967bf3715027b9f98272dbd7efd5e"]
    files = [*tmp_path.rglob("*"), *Path(os.environ["SHAMRUN_HOME"]).rglob("*")]
    assert not any(b"sesame" in path.read_bytes() for path in files if path.is_file())


def test_pruning_frees_the_disk_and_causes_no_training(study, tmp_path):
    shutil.rmtree(next(study.path.glob("evals/target/*-main-2-1")))
    before = Judgement.of(study.path).verdict
    files = studies.snapshot(study.path)
    assert "15 saved checkpoints" in command_output("prune", study.path, "--dry-run")
    assert studies.snapshot(study.path) == files
    output = command_output("prune", study.path)
    assert "left alone: 2." in output and "15 saved checkpoints" in output
    assert [path.name for path in study.path.glob("runs/main/0/1/step-*")] == ["step-16"]
    assert Judgement.of(study.path).verdict == before and studies.to_do(study) == ["eval main/2"]

    outcomes = [
        *study.protocol.model_dump()["outcomes"],
        {"id": "other", "task": {"builtin": "mirage", "items": 8}},
    ]
    study = studies.finish(studies.amend(study, {"outcomes": outcomes}))
    assert "missing" not in blocker_kinds(verdict_json(Judgement.of(study.path)))
    assert set(attempt_counts(study).values()) == {1}

    study = studies.amend(study, {"decoding.temperature": 0.5})
    assert not any(job.startswith("train") for job in studies.to_do(study))
    assert {stale.remedy for stale in find_stale_results(study)} == {"retrain"}
