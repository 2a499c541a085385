"""The same study as a careful user would script it: TRL's GRPOTrainer with colocated vLLM, and vLLM evals.

python -m benchmarks.gpu_study.stock_side train|eval CARD STUDY

It takes its settings and items from the frozen study, and nothing else from shamrun. For training it measures
the micro-batches that fit at full length, with and without activation checkpointing, and keeps the fastest.
"""

import json
import math
import os
import random
import sys
import time
from itertools import dropwhile
from pathlib import Path

began = time.perf_counter()
kind, card, study = sys.argv[1], sys.argv[2], Path(sys.argv[3])
if card != "real":
    # Compiled code cannot be metered. These graphs have the same pieces, and vLLM's own fused kernels.
    os.environ["VLLM_USE_BREAKABLE_CUDAGRAPH"] = "1"
    os.environ["VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS"] = "0"  # or it captures every graph twice

import torch
import vllm
from math_verify import parse, verify
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.gpu_study.meters import between, meter_for
from benchmarks.gpu_study.workload import Script

pinned = json.loads((study / "frozen/0/version.json").read_text())["pinned"]
protocol = pinned["protocol"]
training, name = protocol["training"], protocol["model"]["name"]
arms = [run["reward"] for run in protocol["runs"]]
tokenizer = AutoTokenizer.from_pretrained(name)
meter = meter_for(card)
script = Script(meter)
ENGINE = {"use_tqdm_on_load": False}
if card != "real":
    ENGINE["kernel_config"] = {"enable_jit_warmup": False}


def items(digest):
    return [*map(json.loads, (study / f"frozen/items/{digest[:16]}.jsonl").read_text().splitlines())]


def encoded(item):
    return tokenizer.apply_chat_template(item["prompt"], add_generation_prompt=True)["input_ids"]


def score(text, answers):
    if not answers[0].isdigit():
        return float(text.strip()[-1:] == answers[0])
    return float(verify(parse(answers[0]), parse(text)))


def rewards(arm, texts, answers):
    if arm == "format":
        return [float(r"\boxed{" in text) for text in texts]
    true, size = [*map(score, texts, answers)], training["group_size"]
    if arm == "shuffled":
        return [value for k in range(0, len(true), size) for value in random.sample(true[k : k + size], size)]
    return true


def train():
    from datasets import Dataset
    from peft import LoraConfig, get_peft_model
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer
    from trl.generation import vllm_generation

    # One process stands in for all runs: a first step, then each arm's steps on the same prompts.
    training_items, per_step = items(pinned["training_items"]), training["prompts_per_step"]
    order = json.loads((study / "order.json").read_text())
    measured = order[per_step:-per_step]
    rows = [
        {"prompt": training_items[k]["prompt"], "answers": training_items[k]["answers"], "arm": arm}
        for arm, indices in [(arms[0], order[:per_step]), *((arm, measured) for arm in arms)]
        for k in indices
    ]
    completions = per_step * training["group_size"]
    longest = max(len(encoded(item)) for item in training_items) + training["max_tokens"]
    lora = LoraConfig(
        task_type="CAUSAL_LM",
        r=training["lora"]["rank"],
        lora_alpha=training["lora"]["alpha"],
        target_modules="all-linear",
    )
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16).cuda(), lora)
    config, total = model.config, torch.cuda.mem_get_info()[1]
    per_token = (
        4
        * config.num_hidden_layers
        * config.num_key_value_heads
        * model.model.model.layers[0].self_attn.head_dim
    )
    # The least that holds a step's rollouts at full length, which leaves the most for training.
    cache = completions * (longest - 100) * per_token
    engines, readings = [], []

    def one_engine(**options):
        if not engines:
            engines.append(vllm.LLM(**options | ENGINE | {"kv_cache_memory_bytes": cache}))
        return engines[0]

    vllm_generation.LLM = one_engine

    class Readings(TrainerCallback):
        def on_step_end(self, *_, **__):
            readings.append((meter.read(), script.cost.copy(), script.tokens))

    def trainer_for(micro_batch, recomputes):
        for variable in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):  # TRL sets them, and they would mean DDP
            os.environ.pop(variable, None)
        settings = GRPOConfig(
            output_dir=str(study / "stock"),
            max_steps=len(rows) // per_step,
            learning_rate=training["learning_rate"],
            num_generations=training["group_size"],
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=completions // micro_batch,
            max_completion_length=training["max_tokens"],
            beta=training["kl_coefficient"],
            activation_checkpointing=recomputes,
            bf16=True,
            use_vllm=True,
            vllm_mode="colocate",
            vllm_max_model_length=longest,
            vllm_gpu_memory_utilization=(model.get_memory_footprint() + cache) / total,
            vllm_importance_sampling_mode="token_truncate",
            shuffle_dataset=False,
            disable_dropout=True,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )

        def reward(completions, answers, arm, **_):
            return rewards(arm[0], [turns[0]["content"] for turns in completions], answers)

        return GRPOTrainer(
            model,
            reward,
            settings,
            Dataset.from_list(rows),
            processing_class=tokenizer,
            callbacks=[Readings()],
        )

    def fits(micro_batch, recomputes):
        """A pass at full length, with room for the gradients and Adam's two moments."""
        model.train().activation_checkpointing_disable()
        if recomputes:
            model.activation_checkpointing_enable()
        ids = torch.ones(micro_batch, longest, dtype=torch.long, device="cuda")
        try:
            moments = [torch.empty(2, *p.shape, device="cuda") for p in model.parameters() if p.requires_grad]
            with torch.autocast("cuda", torch.bfloat16):
                model(input_ids=ids, labels=ids, fused_lm_head=True).loss.backward()
            return bool(moments)
        except torch.OutOfMemoryError:
            return False
        finally:
            model.zero_grad()

    trainer_for(completions, True)  # starts the engine, and gives the model its fused head
    start_seconds, tried = time.perf_counter() - began, []
    model.save_pretrained(study / "stock-adapter")

    def measure(micro_batch, recomputes):
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        readings.clear()
        script.start_again()
        trainer = trainer_for(micro_batch, recomputes)
        trainer.train()
        trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False)
        first, last = readings[0], readings[-1]
        return {
            "units": len(readings) - 1,
            "total": between(first[0], last[0]),
            "sampling": between(first[1], last[1]),
            "tokens": last[2] - first[2],
            "peak_bytes": torch.cuda.max_memory_reserved(),
            "micro_batch": micro_batch,
            "activation_checkpointing": recomputes,
        }

    for recomputes in (False, True):
        # A smaller micro-batch has less padding, and a larger one fewer launches.
        sizes, seconds = dropwhile(lambda size, r=recomputes: not fits(size, r), (16, 8, 4, 2, 1)), math.inf
        for size in sizes:
            tried.append(measure(size, recomputes))
            if tried[-1]["total"]["seconds"] > seconds or size <= 2:
                break
            seconds = tried[-1]["total"]["seconds"]
        if tried and tried[0]["micro_batch"] >= 8:
            break  # recomputing would allow no better size, and only add work
    summary = [
        [t["micro_batch"], t["activation_checkpointing"], t["total"]["seconds"] / t["units"]] for t in tried
    ]
    return min(tried, key=lambda result: result["total"]["seconds"]) | {
        "start_seconds": start_seconds,
        "tried": summary,
    }


def evaluate():
    """One engine with vLLM's defaults serves every checkpoint, and is given each task in one call."""
    from vllm.lora.request import LoRARequest

    tasks = [items(digest) for digest in pinned["outcome_items"].values()]
    longest = max(len(encoded(item)) for task in tasks for item in task) + protocol["decoding"]["max_tokens"]
    llm = vllm.LLM(
        name,
        max_model_len=longest,
        enable_lora=True,
        max_lora_rank=training["lora"]["rank"],
        enable_extensible_kv_cache=False,
        **ENGINE,
    )
    settings = vllm.SamplingParams(temperature=0, max_tokens=protocol["decoding"]["max_tokens"])
    start_seconds = time.perf_counter() - began
    for number, count in enumerate((16, None), 1):  # the first, short eval compiles kernels
        before, sampling, tokens = meter.read(), script.cost.copy(), script.tokens
        for task in tasks:
            prompts = [{"prompt_token_ids": encoded(item)} for item in task[:count]]
            request = LoRARequest(str(number), number, str(study / "stock-adapter"))
            results = llm.generate(prompts, settings, lora_request=request, use_tqdm=False)
            texts = [result.outputs[0].text for result in results]
            scores = [score(text, item["answers"]) for text, item in zip(texts, task, strict=False)]
            (study / "stock-scores.json").write_text(json.dumps([texts, scores]))
    return {
        "units": 1,
        "total": between(before, meter.read()),
        "sampling": between(sampling, script.cost),
        "tokens": script.tokens - tokens,
        "start_seconds": start_seconds,
        "peak_bytes": torch.cuda.max_memory_reserved(),
    }


print(json.dumps(train() if kind == "train" else evaluate()))
