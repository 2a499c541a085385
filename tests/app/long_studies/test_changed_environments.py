"""A change of code or library redoes nothing if it has no effect, and otherwise only the unfinished seed."""

import json
import shutil
import tarfile
from pathlib import Path

from safetensors.torch import load_file, save

from shamrun.engine.study.folder import Study
from support import custom_studies, studies
from support.commands import shamrun
from support.mishaps import (
    ARMS,
    SHORT_STUDY,
    announce_upgrade,
    attempt_counts,
    blocker_kinds,
    command_output,
    edited_shamrun,
    run_jobs,
    run_to_verdict,
    stored_results,
    with_environment,
)
from support.queues import until

TWO_SEEDS = SHORT_STUDY | {"seeds": [0, 1]}
WAITS_AT_STEP_2 = """
import pathlib, time

def reward(completions, trainer_state, **_):
    while trainer_state.global_step == 1 and not pathlib.Path("go").exists():
        pathlib.Path("waiting").touch()
        time.sleep(0.02)
    return [k % 3 for k in range(len(completions))]
"""


def test_an_edit_to_the_tokenising_is_named_and_reverting_it_restores_the_results(
    tiny_model, tmp_path, queue
):
    study = custom_studies.create(tmp_path / "study", tiny_model, edits=TWO_SEEDS)
    run_jobs(queue, study, 7)  # seed 0, and main/1
    before = stored_results(study)
    edit = "engine/model/tokenization.py", "completion[:-1] if has_stopped else completion", "completion[:-1]"
    with with_environment(PYTHONPATH=edited_shamrun(tmp_path / "edited", *edit)):
        verdict = run_to_verdict(study)
        scores = studies.scores(Study.open(study.path))
        assert not scores.query("arm == 'coin' and seed == 1 and step == 3").score.any()
        assert verdict["invariants"] == "differ" and "invariant" in blocker_kinds(verdict)
        mismatch = verdict["study"]["mismatches"][0]
        assert mismatch["invariant"] == "the text that fixed tokens are read as"
        assert mismatch["among"] == "the arms of seed 1" and mismatch["invariant"] in verdict["reason"]

        queue.set_mode("paused")
        shamrun("run", study.path, "--redo-stale", "--detach")
        assert all(job.endswith("/1") for job in studies.to_do(Study.open(study.path)))
    shamrun("queue", "cancel", "--study", study.path)
    queue.set_mode("open")

    verdict = run_to_verdict(study)
    assert (verdict["invariants"], verdict["pre_registered"]) == ("agree", True)
    assert attempt_counts(study) == {"main/0": 1, "coin/0": 1, "main/1": 1, "coin/1": 2}
    counted = {result.path for result in studies.inventory(Study.open(study.path)).results.values()}
    assert {path.parent for path in before if path.name == "eval.json"} <= counted


def test_a_new_version_and_a_comment_in_the_graders_cost_nothing(tiny_model, tmp_path, queue):
    study = custom_studies.create(tmp_path / "study", tiny_model, edits=SHORT_STUDY)
    run_jobs(queue, study, 3)
    before = stored_results(study)
    edit = "engine/tasks/graders/__init__.py", "\nGradeStatus = ", "\n# A comment.\nGradeStatus = "
    folder = edited_shamrun(tmp_path / "newer", *edit)
    newer = announce_upgrade(folder, "accelerate")
    with with_environment(PYTHONPATH=folder):
        done = shamrun("run", study.path, "--json")
    verdict = json.loads(done.stdout)
    assert "stale" not in done.stderr and "regrade" not in done.stderr
    assert (verdict["invariants"], verdict["pre_registered"]) == ("agree", True)
    assert newer in verdict["study"]["environments"][0]
    assert (
        before.items() <= stored_results(study).items()
        and len([*study.path.glob("evals/*/*-base/[0-9]")]) == 2
    )


def test_a_model_that_is_overwritten_during_a_job_leaves_no_result(tiny_model, tmp_path, queue):
    edits = SHORT_STUDY | {"runs": ARMS[:1], "training.rewards": ["rewards.py:reward"]}
    weights = shutil.copytree(tiny_model, tmp_path / "model") / "model.safetensors"
    study = custom_studies.create(tmp_path / "study", weights.parent, WAITS_AT_STEP_2, edits=edits)
    shamrun("run", study.path, "--detach")
    until((study.path / "waiting").exists)
    original = weights.read_bytes()
    halved = {name: value / 2 for name, value in load_file(weights).items()}
    with weights.open("r+b") as file:
        file.write(save(halved, {"format": "pt"}))
    (study.path / "go").touch()
    assert "has changed since the freeze" in command_output("queue", "wait", fails=True)
    study = Study.open(study.path)
    assert [*studies.weights(study)["main/0"]] == [0, 1]

    weights.write_bytes(original)
    undisturbed = custom_studies.frozen(tmp_path / "undisturbed", tiny_model, WAITS_AT_STEP_2, edits=edits)
    (undisturbed.path / "go").touch()
    assert studies.weights(studies.finish(study)) == studies.weights(studies.finish(undisturbed))


def test_a_study_that_the_first_release_left_unfinished_can_be_continued(tmp_path):
    """It has finished seed 0 and main/1, and shuffled/1 stopped at step 6."""
    with tarfile.open(Path(__file__).parents[2] / "formats/1-unfinished.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    study = Study.open(tmp_path / "study")
    finished = [attempt.path for run, attempt in studies.inventory(study).attempts.items() if run.seed == 0]
    scores = studies.scores(study).query("seed == 0")
    verdict = run_to_verdict(
        study, "--redo-stale"
    )  # under another torch or processor, seed 1 has to be trained again
    assert (verdict["headline"], verdict["invariants"]) == ("promoted", "agree")
    assert verdict["study"]["amendments"] == []
    assert set(finished) <= {attempt.path for attempt in studies.inventory(study).attempts.values()}
    assert studies.scores(study).query("seed == 0").equals(scores)
    assert not [*study.path.glob("frozen/code/**/*.py")]
