"""Auditing checkpoints that were trained elsewhere, and getting weights and answers out of a study."""

import json
import shutil

import pytest
import torch
from peft import AutoPeftModelForCausalLM, LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from shamrun.engine import load
from shamrun.engine.checkpoints.patterns import find_runs
from shamrun.engine.circuits.models import Checkpoint
from shamrun.engine.core.errors import UserError
from shamrun.engine.core.ids import RunId
from shamrun.engine.core.progress import Progress
from shamrun.engine.job_functions.ask import answer_prompt
from shamrun.engine.study.folder import Study
from shamrun.engine.study.judgement import Judgement
from shamrun.engine.workflows.create import create_study
from shamrun.engine.workflows.export import export_checkpoint
from support import studies

TOKENS = torch.tensor([[1, 2, 3, 4]])
LORA = {"rank": 4, "alpha": 16, "modules": ["q_proj", "v_proj"]}


@torch.no_grad()
def save_runs(folder, base, whole=False):
    """Save two runs as PEFT or transformers does. Return the logits of the last checkpoint."""
    for seed in (0, 1):
        torch.manual_seed(seed)
        model = AutoModelForCausalLM.from_pretrained(base)
        if not whole:
            config = LoraConfig(r=4, lora_alpha=8, use_rslora=True, target_modules=LORA["modules"])
            model = get_peft_model(model, config)
        for step in (1, 2):
            for name, weight in model.named_parameters():
                if whole or "lora_B" in name:
                    weight += 0.002 * torch.randn_like(weight) * (1 if whole else 20)
            model.save_pretrained(folder / f"seed{seed}" / f"checkpoint-{step}")
    return model(TOKENS).logits


def audit(path, model, whole=False, edits=None):
    training = {"task": {"builtin": "binding", "items": 30}, "steps": 2, "learning_rate": 0.01}
    settings = {
        "seeds": [0, 1],
        "training": training | ({"weights": "full"} if whole else {"lora": dict(LORA)}),
        "runs": [
            {"id": "main", "checkpoints": "../old/seed{seed}/checkpoint-{step}"},
            {"id": "random", "reward": "random"},
        ],
        "design.checkpoints": [0, 1, 2],
    }
    return studies.create(path / "audit", model, settings | (edits or {}))


@pytest.mark.parametrize("whole", [False, True])
def test_imported_weights_are_judged_and_exported_exactly(tmp_path, tiny_model, whole):
    logits = save_runs(tmp_path / "old", tiny_model, whole)
    study = audit(tmp_path, tiny_model, whole)
    study = study.freeze(study.propose())
    assert "import main/0" in studies.to_do(study) and "train random/0" in studies.to_do(study)
    judgement = Judgement.of(studies.finish(study).path)
    assert judgement.headline.endswith("(training unverified)") and judgement.pre_registered is None
    assert judgement.verdict.final and not judgement.study.mismatches

    checkpoint = Checkpoint(study=study.path, run=RunId("main", 1), step=2)
    for merge in (False, True):
        folder = tmp_path / f"out-{merge}"
        export_checkpoint(checkpoint, folder, merge)
        loader = AutoModelForCausalLM if whole or merge else AutoPeftModelForCausalLM
        torch.testing.assert_close(
            loader.from_pretrained(folder)(TOKENS).logits, logits, atol=1e-4, rtol=1e-4
        )
    with pytest.raises(UserError, match="left alone"):
        export_checkpoint(checkpoint, folder, merge=True)

    tables = load(study.path)
    rows = tables.samples.merge(tables.items).query("arm == 'main' and seed == 1 and outcome == 'target'")
    answers = rows[rows["item"] == rows["item"].iloc[0]].set_index("step")
    answer_prompt(Progress(), checkpoint.model_dump_json(), answers.prompt[0], 1, str(tmp_path / "reply"))
    reply = json.loads((tmp_path / "reply").read_text())
    assert [reply[name]["completion"] for name in ("base", "checkpoint")] == list(answers.completion[[0, 2]])


def rename_base(old):
    file = old / "seed0/checkpoint-1/adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"base_model_name_or_path": "org/other"}))


def replace_with(name):
    def change(old):
        shutil.rmtree(old / "seed0/checkpoint-1")
        (old / "seed0/checkpoint-1" / name).parent.mkdir(parents=True)
        (old / "seed0/checkpoint-1" / name).write_bytes(b"never read")

    return change


@pytest.mark.parametrize(
    ("damage", "edits", "message"),
    [
        (lambda old: shutil.rmtree(old / "seed1/checkpoint-1"), {}, "Seed 1 has the steps 2"),
        (lambda old: shutil.rmtree(old / "seed1"), {}, "There are the seeds 0"),
        (rename_base, {}, "trained on org/other"),
        (replace_with("adapter_model.bin"), {}, "never loads.*save_pretrained"),
        (replace_with("actor/model_world_size_2_rank_0.pt"), {}, "verl.model_merger merge --backend fsdp"),
        (replace_with("mp_rank_00_model_states.pt"), {}, "zero_to_fp32"),
        (lambda old: shutil.copytree(old / "seed0", old / "seed1", dirs_exist_ok=True), {}, "are one run"),
        (lambda old: None, {"training.lora.rank": 8}, "Set `lora: {rank: 4, alpha: 16"),
    ],
)
def test_a_wrong_checkpoint_is_refused_before_the_freeze(tmp_path, tiny_model, damage, edits, message):
    save_runs(tmp_path / "old", tiny_model)
    damage(tmp_path / "old")
    with pytest.raises(UserError, match=message):
        audit(tmp_path, tiny_model, edits=edits).propose()


@torch.no_grad()
def test_whole_models_must_start_from_the_base_and_differ_from_it(tmp_path, tiny_model):
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    study = audit(tmp_path, tiny_model, whole=True)
    for folder in (f"old/seed{seed}/checkpoint-{step}" for seed in (0, 1) for step in (1, 2)):
        model.bfloat16().save_pretrained(tmp_path / folder)
    with pytest.raises(UserError, match="those of the base model"):
        study.propose()
    for weight in model.float().parameters():
        weight += 0.05 * torch.randn_like(weight)
    model.save_pretrained(tmp_path / "sibling")
    save_runs(tmp_path / "old", tmp_path / "sibling", whole=True)
    with pytest.raises(UserError, match="started from another model"):
        study.propose()


def test_init_drafts_the_protocol_from_the_folder(tmp_path, tiny_model):
    save_runs(tmp_path / "old", tiny_model)
    text = (create_study(tmp_path / "audit", str(tmp_path / "old")).path / "protocol.yaml").read_text()
    task = {"builtin": "binding", "items": 30}
    unknown = {"learning_rate": 0.01, "schedule": "linear", "group_size": 4, "prompts_per_step": 2}
    edits = {
        f"training.{name}": value for name, value in (unknown | {"kl_coefficient": 0, "task": task}).items()
    }
    edits |= {"outcomes": [{"id": "target", "task": task}], "decoding.max_tokens": 1}
    pinned = Study.create(tmp_path / "filled", studies.edited(text, edits)).propose().pinned
    assert {run: list(steps) for run, steps in pinned.imported.items()} == {
        "main/0": [1, 2],
        "main/1": [1, 2],
    }


@pytest.mark.parametrize(
    ("folder", "pattern"),
    [
        ("qwen1.5_seed{}_lr3/global_step_20", "qwen1.5_seed{seed}_lr3/global_step_{step}"),
        ("run-{}/ckpt/global_step20_hf", "run-{seed}/ckpt/global_step{step}_hf"),
    ],
)
def test_the_layouts_of_verl_and_openrlhf_are_recognised(tmp_path, folder, pattern):
    for seed in (1, 42):
        (tmp_path / folder.format(seed)).mkdir(parents=True)
    assert find_runs(tmp_path) == [(str(tmp_path / pattern), {1: {20}, 42: {20}})]
