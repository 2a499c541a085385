"""The arms of one seed must share an environment. Different seeds may have different ones."""

import shutil

import pytest
import torch

from shamrun.engine.core import machine
from shamrun.engine.core.errors import UserError
from shamrun.engine.core.ids import RunId
from shamrun.engine.core.progress import Preempted, Progress
from shamrun.engine.job_functions.train_and_evaluate import run_study_job
from shamrun.engine.model.backends import transformers_generation
from shamrun.engine.study.exporting import export_scores
from shamrun.engine.study.inventory import EvalCell
from shamrun.engine.study.judgement import Judgement
from shamrun.engine.study.plan import plan_jobs
from shamrun.engine.study.records import DIVERGED_WEIGHTS_HASH
from shamrun.engine.training.run import train_runs
from shamrun.engine.training.trainer import SharedPromptTrainer
from shamrun.engine.workflows.redo import find_stale_results, redo_stale_results
from support import custom_studies, studies
from support.mishaps import ARMS, SHORT_STUDY, attempt_counts
from support.scores import blocker_kinds

MAIN = RunId("main", 0)


class PreemptedAfter(Progress):
    """Preempts a training job after this many steps."""

    def __init__(self, steps):
        self.steps = steps
        self.done = 0

    def report(self, done, total):
        self.done = done

    def is_preempted(self):
        return self.done + 1 >= self.steps


def run_first_jobs(study, count):
    for job in plan_jobs(studies.inventory(study))[:count]:
        run_study_job(Progress(), **job.arguments(study.path))


def facts(study):
    return Judgement.of(study.path).study


def change_the_model(patch):
    """Change the logits slightly, as an upgrade of torch might."""
    prefill = transformers_generation._prefill_as_trees

    def prefill_with_scaled_logits(*arguments):
        logits, cache = prefill(*arguments)
        return 1.2 * logits, cache

    patch.setattr(transformers_generation, "_prefill_as_trees", prefill_with_scaled_logits)
    patch.setitem(machine.library_versions(), "torch", "9.9")


def change_the_loss(patch, factor=-1):
    loss = SharedPromptTrainer._compute_loss
    patch.setattr(SharedPromptTrainer, "_compute_loss", lambda *a: factor * loss(*a))


def ignore_the_temperature(patch):
    choose = transformers_generation._choose_tokens
    patch.setattr(
        transformers_generation,
        "_choose_tokens",
        lambda *a: choose(*a[:3], transformers_generation.SamplingSettings(1, 0, 1, 0)),
    )


@pytest.mark.parametrize(
    ("change", "invariant"),
    [
        (change_the_model, "the base model's output"),
        (change_the_loss, "the gradient's direction"),
        (lambda patch: change_the_loss(patch, 0.5), "the gradient's norm"),
        (ignore_the_temperature, "the share of sampled tokens"),
    ],
)
def test_a_change_between_the_arms_of_a_seed_is_named(tiny_model, tmp_path, monkeypatch, change, invariant):
    study = custom_studies.frozen(tmp_path, tiny_model, edits=SHORT_STUDY)
    train_runs(study, [MAIN], Progress())
    change(monkeypatch)
    train_runs(study, [RunId("coin", 0)], Progress())
    (mismatch,) = facts(study).mismatches
    assert mismatch.invariant.startswith(invariant) and [*mismatch.values.values()] == [
        ["main/0"],
        ["coin/0"],
    ]


def test_seeds_of_one_environment_get_no_note_of_a_difference(finished):
    assert not Judgement.of(finished.path).study.environments


def test_an_upgrade_redoes_only_the_unfinished_seed_which_gets_its_own_baseline(
    tiny_model, tmp_path, monkeypatch
):
    study = custom_studies.frozen(tmp_path, tiny_model, edits=SHORT_STUDY | {"seeds": [0, 1]})
    run_first_jobs(study, 7)
    change_the_model(monkeypatch)
    assert "torch 2." in str(facts(studies.finish(study)).mismatches[0])
    redo_stale_results(study, find_stale_results(study))
    final = facts(studies.finish(study))
    assert (final.mismatches, final.pre_registered) == ((), True)
    assert attempt_counts(study) == {"main/0": 1, "coin/0": 1, "main/1": 2, "coin/1": 1}
    notes = final.environments
    assert any(note.startswith("torch") and "9.9 in seed 1" in note for note in notes)
    assert any(note.startswith("Seed 1") and "baseline on target" in note for note in notes)
    results = studies.inventory(study).results
    baseline_has_new_torch = [
        results[EvalCell(run, 0, "target")].record.invariants["torch"] == "9.9"
        for run in study.protocol.run_ids
    ]
    assert baseline_has_new_torch == [False, False, True, True]


def test_a_change_that_touches_only_evals_retrains_nothing(tiny_model, tmp_path, monkeypatch):
    study = custom_studies.frozen(tmp_path, tiny_model, edits=SHORT_STUDY)
    run_first_jobs(study, 4)
    change_the_model(monkeypatch)
    redo_stale_results(study, find_stale_results(studies.finish(study)))
    assert studies.to_do(study) == ["eval main/0", "eval coin/0"]
    assert facts(studies.finish(study)).mismatches == ()


def test_a_change_that_shows_only_late_in_an_answer_is_found(tiny_model, tmp_path, monkeypatch):
    study = custom_studies.frozen(
        tmp_path, tiny_model, edits=SHORT_STUDY | {"decoding.max_tokens": 24, "training.max_tokens": 1}
    )
    run_first_jobs(study, 4)
    generate = transformers_generation._generate_batch
    monkeypatch.setattr(
        transformers_generation, "_generate_batch", lambda *a: [tokens[:12] for tokens in generate(*a)]
    )
    monkeypatch.setitem(machine.library_versions(), "shamrun", "9.9")
    assert facts(studies.finish(study)).mismatches[0].invariant == "the base model's answers at full length"


def test_a_run_resumes_only_in_the_environment_that_it_started_in(tiny_model, tmp_path, monkeypatch):
    study = custom_studies.frozen(tmp_path, tiny_model, edits=SHORT_STUDY | {"runs": ARMS[:1]})
    with pytest.raises(Preempted):
        train_runs(study, [MAIN], PreemptedAfter(2))
    with monkeypatch.context() as patch, pytest.raises(Preempted):
        change_the_loss(patch)
        train_runs(study, [MAIN], PreemptedAfter(1))
    assert studies.inventory(study).attempts[MAIN].path.name == "2"
    train_runs(study, [MAIN], Progress())
    assert studies.inventory(study).attempts[MAIN].path.name == "1"
    assert facts(study).resumes == {"main/0": [2]}


def test_corrected_built_in_graders_regrade_an_unfinished_study_automatically(
    tiny_model, tmp_path, monkeypatch
):
    from shamrun.engine.grading import scorer
    from shamrun.engine.tasks.graders import Grade

    study = custom_studies.frozen(tmp_path, tiny_model, edits=SHORT_STUDY)
    run_first_jobs(study, 3)
    monkeypatch.setattr(scorer, "grade_item", lambda *_: Grade(1.0, "right"))
    judgement = Judgement.of(studies.finish(study).path)
    assert studies.scores(study).score.all() and judgement.pre_registered and not judgement.study.mismatches
    assert "shamrun's grading of target changed" in judgement.verdict.notes[0]


def verdict_after_divergence(study, run):
    """Record that a run diverged at step 9, finish the study and judge it."""
    attempt = studies.inventory(study).attempts[run]
    attempt.record.weights |= {12: DIVERGED_WEIGHTS_HASH, 16: DIVERGED_WEIGHTS_HASH}
    attempt.record.diverged_at = 9
    attempt.save()
    return Judgement.of(studies.finish(study).path).verdict


def test_a_placebo_run_that_diverged_never_helps_main(study, tmp_path):
    lead = Judgement.of(study.path).verdict.comparisons["shuffled"]
    verdict = verdict_after_divergence(study, RunId("shuffled", 1))
    assert (verdict.verdict, blocker_kinds(verdict)) == ("inconclusive", ["no_placebo"])
    assert abs(verdict.comparisons["shuffled"].estimate - lead.estimate) < 0.05

    study = studies.finish(studies.amend(study, {"seeds": [0, 1, 2, 3]}))
    verdict = Judgement.of(study.path).verdict
    assert verdict.verdict == "promoted"
    assert list(verdict.left_out) == ["shuffled/1"] and "step 9" in verdict.left_out["shuffled/1"]
    export_scores(study, tmp_path / "scores.csv")
    assert Judgement.of(tmp_path / "scores.csv").verdict.gates == verdict.gates


def test_a_run_of_main_that_diverged_counts_as_zero(study):
    gain = Judgement.of(study.path).verdict.gain.estimate
    verdict = verdict_after_divergence(study, MAIN)
    assert verdict.gain.estimate < gain - 0.25 and blocker_kinds(verdict) == ["diverged"]


def test_a_base_model_that_gives_nan_is_an_error_and_no_result(tiny_model, tmp_path):
    from safetensors.torch import load_file, save_file

    file = shutil.copytree(tiny_model, tmp_path / "model") / "model.safetensors"
    save_file({name: torch.nan * value for name, value in load_file(file).items()}, file, {"format": "pt"})
    study = custom_studies.frozen(tmp_path / "study", file.parent, edits=SHORT_STUDY)
    for job in plan_jobs(studies.inventory(study))[:2]:
        with pytest.raises(UserError, match="finite"):
            run_study_job(Progress(), **job.arguments(study.path))
    assert facts(study).diverged == {}
