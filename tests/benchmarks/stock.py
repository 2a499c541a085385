"""A controlled study as a careful user would script it, with stock TRL, PEFT and transformers.

It takes its settings and items from a frozen study. It also gets shamrun's choice of library for matrix
products, which matters on AMD's processors alone, so that the comparison does not depend on the processor.

python tests/benchmarks/stock.py train|eval STUDY ARM FOLDER
"""

import json
import os
import random
import re
import sys
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from shamrun.engine.model.speedups import onednn_matmul

onednn_matmul.enable_if_faster()
sys.modules["vllm"] = None  # a user with no GPU would not have it, and TRL is slow to import it
action, study, arm, folder = sys.argv[1], Path(sys.argv[2]), sys.argv[3], Path(sys.argv[4])
pinned = json.loads((study / "frozen/0/version.json").read_text())["pinned"]
protocol = pinned["protocol"]
training, checkpoints = protocol["training"], protocol["design"]["checkpoints"][1:]
name, revision = protocol["model"]["name"], pinned["model_revision"]
tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, padding_side="left")
model = AutoModelForCausalLM.from_pretrained(name, revision=revision, dtype=torch.float32)


def items(digest):
    return [*map(json.loads, (study / f"frozen/items/{digest[:16]}.jsonl").read_text().splitlines())]


def score(text, answers):
    candidates = re.findall(r"\d+", text)[-1:] if answers[0].isdigit() else re.findall(r"\w+", text)[:1]
    return float(any(candidate.lower() == answer.lower() for candidate in candidates for answer in answers))


def reward(completions, answers, **_):
    texts = [c if isinstance(c, str) else c[0]["content"] for c in completions]
    true, size = [*map(score, texts, answers)], training["group_size"]
    kind = next(run["reward"] for run in protocol["runs"] if run["id"] == arm)
    if kind == "shuffled":
        return [value for k in range(0, len(true), size) for value in random.sample(true[k : k + size], size)]
    return {"verifiable": true, "constant": [1.0] * len(true)}[kind]


def train():
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    class Save(TrainerCallback):
        def on_step_end(self, args, state, control, model, **_):
            if state.global_step in checkpoints:
                model.save_pretrained(folder / arm / str(state.global_step), save_embedding_layers=False)

    lora, completions = training["lora"], training["prompts_per_step"] * training["group_size"]
    micro_batch = training["micro_batch"] or training["group_size"]
    layers = {"layers_to_transform": [*range(lora["from_layer"], model.config.num_hidden_layers)]}
    adapter = LoraConfig(
        task_type="CAUSAL_LM",
        r=lora["rank"],
        lora_alpha=lora["alpha"],
        target_modules=lora["modules"] or "all-linear",
        **layers if lora["from_layer"] else {},
    )
    settings = GRPOConfig(
        output_dir=str(folder / arm),
        max_steps=training["steps"],
        learning_rate=training["learning_rate"],
        num_generations=training["group_size"],
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=completions // micro_batch,
        max_completion_length=training["max_tokens"],
        beta=training["kl_coefficient"],
        activation_checkpointing=training["activation_checkpointing"],
        shuffle_dataset=False,
        disable_dropout=True,
        use_cpu=True,
        bf16=False,
        save_strategy="no",
        report_to="none",
    )
    rows = [{key: item[key] for key in ("prompt", "answers")} for item in items(pinned["training_items"])]
    GRPOTrainer(
        model,
        reward,
        settings,
        Dataset.from_list(rows),
        processing_class=tokenizer,
        peft_config=adapter,
        callbacks=[Save()],
    ).train()


@torch.inference_mode()
def evaluate(network, step):
    for outcome, digest in pinned["outcome_items"].items():
        rows = [(encoded(item["prompt"]), item["answers"]) for item in items(digest)]
        rows.sort(key=lambda row: len(row[0]))
        scores, size, longest = [], protocol["decoding"]["batch_size"], protocol["decoding"]["max_tokens"]
        for start in range(0, len(rows), size):
            prompts, answers = zip(*rows[start : start + size], strict=True)
            batch = tokenizer.pad({"input_ids": list(prompts)}, return_tensors="pt")
            output = network.generate(**batch, max_new_tokens=longest, do_sample=False)
            texts = tokenizer.batch_decode(output[:, batch["input_ids"].shape[1] :], skip_special_tokens=True)
            scores += zip(texts, map(score, texts, answers), strict=True)
        (folder / f"{arm}-{step}-{outcome}.json").write_text(json.dumps(scores))


def encoded(prompt):
    if isinstance(prompt, str):
        return tokenizer(prompt)["input_ids"]
    return tokenizer.apply_chat_template(prompt, add_generation_prompt=True)["input_ids"]


def evaluate_run():
    """The base model is evaluated once, with main's run."""
    from peft import PeftModel

    if arm == "main":
        evaluate(model, 0)
    adapted = PeftModel.from_pretrained(model, folder / arm / str(checkpoints[0]))
    for step in checkpoints:
        adapted.load_adapter(folder / arm / str(step), "default")
        evaluate(adapted.eval(), step)


if action == "train":
    train()
else:
    evaluate_run()
