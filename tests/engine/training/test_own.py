"""The real trainer on a user's own data, rewards and settings."""

import json
import shutil

import numpy as np
import pytest
from transformers import AutoModelForCausalLM

from shamrun.engine.circuits.mediation.request import mediation_request
from shamrun.engine.circuits.runtime.analysis import run_analysis
from shamrun.engine.core.errors import UserError
from shamrun.engine.core.ids import RunId
from shamrun.engine.core.progress import Preempted, Progress
from shamrun.engine.job_functions.train_and_evaluate import run_study_job
from shamrun.engine.model.loading import read_pretrained_info
from shamrun.engine.report.writing import write_report
from shamrun.engine.study.faults import FaultCounts, fault_blockers
from shamrun.engine.study.judgement import Judgement
from shamrun.engine.tasks.items import Message
from shamrun.engine.views.snapshot import read_study_results
from shamrun.engine.views.verdict_summary import summarize_verdict
from support import custom_studies, studies

CODE = """
def right(completions, name, **_):
    return [2.0 * (c[0]["content"].strip() == n) for c, n in zip(completions, name)]

def patchy(completions, name, **_):
    return [None if n == "Tom" else score for n, score in zip(name, right(completions, name))]

def sevens(completions, **_):
    return [None if k == 0 else 7.0 for k in range(len(completions))]
"""
MAIN = RunId("main", 0)


def test_own_data_chat_and_rewards_reach_a_verdict_with_their_faults_shown(tiny_model, tmp_path):
    task = {"grader": "rewards.py:patchy", "pattern": ".+", "full_marks": 2}
    edits = {
        "training.rewards": ["rewards.py:right"],
        "grading": {"max_faults": 0.15},
        "invariants": {"judge": "v1"},
        "seeds": [0, 1],
    }
    study = custom_studies.create(
        tmp_path,
        tiny_model,
        CODE,
        task,
        edits | {"runs": studies.ONE_RUN["runs"] + [{"id": "sham", "reward": "shuffled"}]},
        rows=450,
    )
    study = studies.finish(study.freeze(study.propose()))
    judgement, inventory = Judgement.of(study), studies.inventory(study)
    assert judgement.verdict.gates["placebo"].result == "pass"
    baseline = inventory.baselines["target"]
    samples = baseline.samples()
    assert (
        baseline.record.faults == {"None": samples.score.isna().sum()} and (samples.status == "fault").any()
    )
    assert studies.scores(study).query("step == 0 and outcome == 'target'").score.mean() == pytest.approx(
        samples.score.mean()
    )
    assert "eval answers could not be graded" in " ".join(
        s.text for s in summarize_verdict(judgement).invariants
    )
    assert "Training: rollouts not graded" in [plot.title for plot in read_study_results(study.path).plots]
    for recorded in (baseline.record.invariants, inventory.attempts[MAIN].record.segments[0].invariants):
        assert (recorded["declared.judge"], recorded["source of rewards.py"]) == (
            "v1",
            study.pinned.code["rewards.py"],
        )


def test_a_verdict_that_faults_could_account_for_is_not_promoted(finished):
    gates = Judgement.of(finished).verdict.gates.values()
    assert not fault_blockers(FaultCounts({}, {"None": 1}, 0.001), gates)
    assert fault_blockers(FaultCounts({}, {"None": 40}, 0.2), gates)[0].kind == "faults"


def test_a_none_reward_is_left_out_and_not_taken_for_zero_and_placebos_replace_the_whole_reward(
    tiny_model, tmp_path
):
    runs = [{"id": "main", "reward": "verifiable"}, {"id": "coin", "reward": "random"}]
    edits = custom_studies.SMALL | {
        "runs": runs,
        "training.rewards": ["rewards.py:sevens"],
        "grading": {"max_faults": 0.1},
    }
    attempts = studies.inventory(
        studies.finish(custom_studies.frozen(tmp_path, tiny_model, CODE, None, edits))
    ).attempts
    assert set(attempts[MAIN].record.weights.values()) == {"base"}
    assert [(step.reward, step.faulty) for step in attempts[MAIN].log()] == [(7, 1)] * 3
    assert all(step.reward <= 1 and not step.faulty for step in attempts[RunId("coin", 0)].log())


@pytest.mark.parametrize("kl", [0, 0.04])
def test_full_weights_train_resume_exactly_and_load_in_transformers(tiny_model, tmp_path, kl):
    class AlwaysPreempted(Progress):
        def is_preempted(self):
            return True

    runs = [{"id": "main", "reward": "verifiable"}, {"id": "still", "reward": "constant"}]
    training = {
        "task": custom_studies.TASK,
        "steps": 3,
        "learning_rate": 1e-3,
        "weights": "full",
        "kl_coefficient": kl,
    }
    edits = {"training": training, "seeds": [0], "design": {}, "runs": runs}
    uninterrupted, interrupted = (
        custom_studies.frozen(tmp_path / name, tiny_model, edits=edits) for name in "ab"
    )
    with pytest.raises(Preempted):
        run_study_job(AlwaysPreempted(), str(interrupted.path), "train", "main", 0)
    assert studies.weights(studies.finish(interrupted)) == studies.weights(studies.finish(uninterrupted))
    attempt = studies.inventory(uninterrupted).attempts[MAIN]
    assert attempt.log()[-1].kl > 0 if kl else attempt.log()[-1].kl is None
    assert (
        set(studies.weights(uninterrupted)["still/0"].values()) == {"base"}
        and not attempt.resume_path.exists()
    )
    trained, base = (
        AutoModelForCausalLM.from_pretrained(path) for path in (attempt.checkpoint_path(3), tiny_model)
    )
    assert not any(
        np.array_equal(a.detach(), b.detach())
        for a, b in zip(trained.parameters(), base.parameters(), strict=True)
    )
    mediated = run_analysis(mediation_request(uninterrupted, MAIN, 3, count=48), Progress())
    write_report(uninterrupted, report := tmp_path / "report.md")
    assert "Mediation on target" in report.read_text() and "could not be read" not in report.read_text()
    assert len(mediated.units) >= 6 and len(mediated.trained) > 10
    assert (
        studies.scores(uninterrupted).query("step == 3 and arm == 'main'").score.notna().all()
        and read_study_results(uninterrupted.path).plots
    )


def test_bos_is_never_doubled_and_a_template_gets_its_options_and_a_fixed_date(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    (model / "chat_template.jinja").write_text(
        "{{ bos_token }} {{ 'Tom' if think is false }} {{ strftime_now('%Y') }}"
    )
    study = custom_studies.frozen(tmp_path / "study", model, edits={"model.chat_options": {"think": False}})
    encoder = read_pretrained_info(study).encoder
    (chat,), (plain, with_bos) = (
        encoder.encode([(Message(role="user", content=""),)]),
        encoder.encode(["Tom", "<s> Tom"]),
    )
    assert chat[:2] == plain == with_bos
    assert f"'{study.versions[0].time:%Y}'" in encoder.chat_variables["chat_template"]
    (model / "chat_template.jinja").unlink()
    with pytest.raises(UserError, match="`chat: false`"):
        studies.finish(custom_studies.frozen(tmp_path / "other", model))


def test_a_models_own_code_runs_only_when_asked_and_a_pickle_never(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    model, flag = shutil.copytree(tiny_model, tmp_path / "model"), tmp_path / "ran"
    (model / "mine.py").write_text(
        f"from transformers import LlamaConfig, LlamaForCausalLM\nopen({str(flag)!r}, 'w').close()\n"
        "class Config(LlamaConfig):\n    model_type = 'mine'\nclass Model(LlamaForCausalLM):\n    "
        "config_class = Config\n"
    )
    custom = {
        "model_type": "mine",
        "auto_map": {"AutoConfig": "mine.Config", "AutoModelForCausalLM": "mine.Model"},
    }
    (model / "config.json").write_text(json.dumps(json.loads((model / "config.json").read_text()) | custom))
    with pytest.raises(UserError, match="`remote_code: true`"):
        studies.finish(custom_studies.frozen(tmp_path / "a", model, edits=custom_studies.SMALL))
    assert not flag.exists()
    studies.finish(
        custom_studies.frozen(
            tmp_path / "b", model, edits=custom_studies.SMALL | studies.ONE_RUN | {"model.remote_code": True}
        )
    )
    assert flag.exists()
    pickled = shutil.copytree(tiny_model, tmp_path / "pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    with pytest.raises(UserError, match="safetensors"):
        studies.finish(custom_studies.frozen(tmp_path / "c", pickled))


def test_a_tracker_that_is_not_installed_is_named(tiny_model, tmp_path):
    with pytest.raises(UserError, match=r"(?i)TRL.*comet"):
        studies.finish(
            custom_studies.frozen(
                tmp_path, tiny_model, edits=custom_studies.SMALL | {"training.report_to": "comet_ml"}
            )
        )
