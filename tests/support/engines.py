"""Scenarios that use the real vLLM engine: python -m support.engines SCENARIO FOLDER

A process can hold only one engine, so each scenario runs in its own. It writes what it observed to
FOLDER/results.json, and tests/engine/model/test_vllm_engine.py makes the assertions.
"""

import json
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import psutil
import torch
from transformers import TrainerCallback

from shamrun.engine.core.errors import UserError
from shamrun.engine.core.ids import RunId
from shamrun.engine.core.progress import Progress
from shamrun.engine.job_functions.train_and_evaluate import run_study_job
from shamrun.engine.model import adapters
from shamrun.engine.model.backends import samplers
from shamrun.engine.model.backends.transformers_generation import SamplingSettings
from shamrun.engine.model.backends.vllm_engine import VllmEngine
from shamrun.engine.model.loading import load_language_model, read_pretrained_info
from shamrun.engine.training import setup as setup_module
from shamrun.engine.training.loop import train_together
from shamrun.engine.training.run import train_runs
from shamrun.engine.training.setup import TrainingSetup
from support import custom_studies, studies
from support.devices import PARITY_REWARD
from support.shapes import save_model

TWO_ARMS = [{"id": "main", "reward": "verifiable"}, {"id": "shuffled", "reward": "shuffled"}]
MAIN = RunId("main", 0)
FEW_ITEMS = custom_studies.TASK | {"cluster": None, "chat": False, "items": 3}
"""Each job probes its items, which is slow where Triton is interpreted."""


class NotesNewProcess(Progress):
    """Records whether the job asked not to share its process with a later job."""

    needs_new_process = False

    def require_new_process(self):
        self.needs_new_process = True


def make_study(folder, **edits):
    generation = {"repetition_penalty": 5.0, "eos_token_id": [*range(2, 120)]}
    model = save_model("tiny", folder / "model", generation=generation, initializer_range=0.2)
    settings = {
        "model.backend": "vllm",
        "decoding": {"max_tokens": 6, "batch_size": 8},
        "training.rewards": "rewards.py:parity",
        "training.task": FEW_ITEMS,
    }
    return custom_studies.frozen(
        folder / "study",
        model,
        PARITY_REWARD,
        {"cluster": None, "chat": False},
        custom_studies.SMALL | studies.ONE_RUN | settings | edits,
        rows=24,
    )


def error_of(function):
    """The type and the message of the ``UserError`` that the function raises, or ``None``."""
    try:
        function()
    except UserError as error:
        return {"type": type(error).__name__, "message": str(error)}
    return None


def reuse_one_engine():
    """Give every job the same engine. The list that is returned gets it once for each request."""
    requested = []

    def first_engine(*arguments):
        requested.append(requested[0] if requested else VllmEngine(*arguments))
        return requested[0]

    VllmEngine.__exit__ = lambda *_: None
    setup_module.VllmEngine = samplers.VllmEngine = first_engine
    return requested


def transformers_sampler(study):
    pretrained = read_pretrained_info(study)
    return samplers.TransformersSampler(study, pretrained, load_language_model(study, pretrained))


def greedy_completions(study, sampler, max_tokens):
    """For each checkpoint in use, its completions of the target's prompts."""
    prompts, _ = sampler.encoder.encode_items(study.items(study.pinned.outcome_items["target"]), max_tokens)
    greedy = SamplingSettings(max_tokens, temperature=0, top_p=1, top_k=0)
    return sampler.generate(prompts, greedy, [[0]] * len(prompts))


def train_without_engine(study, run):
    """Train with transformers, which leaves the process's one engine for the evals."""
    with patch.object(TrainingSetup, "_start_engine", return_value=None):
        train_runs(study, [run], Progress())


def evals_scenario(folder):
    """Evaluate two arms, compare vLLM with transformers, and give vLLM some faulty adapters."""
    study = make_study(folder, runs=TWO_ARMS)
    for run in study.protocol.run_ids:
        train_without_engine(study, run)
    engines = reuse_one_engine()
    progress = NotesNewProcess()
    run_study_job(progress, str(study.path), "eval", *MAIN)
    results = {
        "engines": len(engines),
        "to do": studies.to_do(study),
        "needs new process": progress.needs_new_process,
    }

    engine = engines[0]
    attempts = studies.inventory(study).attempts.values()
    first, second = (
        adapters.read_checkpoint(attempt.checkpoint_path(3), attempt.record.weights[3])
        for attempt in attempts
    )

    def answers_together(sampler, *checkpoints):
        sampler.use_checkpoints(*checkpoints)
        return greedy_completions(study, sampler, 6)

    def answers(sampler, weights):
        return answers_together(sampler, weights)[0]

    for name, sampler in (("vllm", engine), ("transformers", transformers_sampler(study))):
        results[name] = [answers(sampler, weights) for weights in (None, first, second, None)]
    results["answers changed"] = answers(engine, first) != results["vllm"][1]
    results["together"] = answers_together(engine, None, first, second)

    unknown_layer = {name.replace("v_proj", "other_proj"): tensor for name, tensor in first.items()}
    results["unknown layer"] = error_of(lambda: engine.use_checkpoints(unknown_layer))
    tiny_adapter = {name: tensor * (1e-20 if "lora_B" in name else 1) for name, tensor in first.items()}
    results["tiny adapter"] = error_of(lambda: engine.use_checkpoints(tiny_adapter))

    generate = engine._llm.generate

    def generate_without_adapter(*arguments, **options):
        return generate(*arguments, **options | {"lora_request": None})

    engine._llm.generate = generate_without_adapter
    results["ignored adapter"] = error_of(lambda: engine.use_checkpoints(first))
    engine._llm.generate = generate
    nan_adapter = {name: tensor * torch.nan for name, tensor in first.items()}
    results["NaN adapter"] = error_of(lambda: answers(engine, nan_adapter))
    results["addresses"] = [connection.laddr.ip for connection in psutil.Process().net_connections()]
    results["child processes"] = len(psutil.Process().children())
    return results


def stop_text_scenario(folder):
    """Generate greedy answers with a stop text, which is taken from the answers without one."""
    study = make_study(folder, decoding={"max_tokens": 12})
    sampler = transformers_sampler(study)
    (unstopped,) = greedy_completions(study, sampler, 12)
    stop_text = sampler.encoder.tokenizer.decode(max(unstopped, key=len)[2:4])
    study = studies.amend(study, {"decoding.stop": stop_text})
    with samplers.open_sampler(study, Progress()) as engine:
        return {
            "without stop text": unstopped,
            "vllm": greedy_completions(study, engine, 12)[0],
            "transformers": greedy_completions(study, transformers_sampler(study), 12)[0],
        }


def training_scenario(folder, weights):
    """Train with rollouts from vLLM. ``weights`` is "lora" or "full"."""
    edits = {"seeds": [0, 1]}
    if weights == "full":
        sizes = {"steps": 3, "learning_rate": 1e-3, "prompts_per_step": 3, "group_size": 4}
        edits["training"] = {"task": FEW_ITEMS, "weights": "full", "rewards": "rewards.py:parity", **sizes}
    study = make_study(folder, **edits)
    engines = reuse_one_engine()
    train_runs(study, [MAIN], Progress())
    attempt = studies.inventory(study).attempts[MAIN]
    results = {
        "gaps": [step.sampler_gap for step in attempt.log()],
        "grad_norm": attempt.log()[0].grad_norm,
        "distinct weights": len(set(attempt.record.weights.values())),
    }

    def first_rollouts(seed):
        rollouts = []

        def record_rollouts(completion_ids, **_):
            rollouts.extend(completion_ids)
            return [0.0] * len(completion_ids)

        with TrainingSetup(study, seed, 1, Progress()) as setup:
            trainer = setup.make_trainer(
                [0, 0, 0], setup.make_reward_function("main"), TrainerCallback(), folder, max_steps=1
            )
            trainer.reward_funcs[0] = record_rollouts
            train_together([trainer], setup.engine, Progress())
        return rollouts

    results["rollouts"] = [first_rollouts(seed) for seed in (0, 0, 1)]
    engines[0].sync_weights = lambda *_: None
    results["outdated weights"] = error_of(lambda: train_runs(study, [RunId("main", 1)], Progress()))
    return results


def arms_scenario(folder):
    """Train the same two arms in one batch, and then one after the other."""
    together, alone = (make_study(folder / name, runs=TWO_ARMS) for name in ("together", "alone"))
    reuse_one_engine()
    run_study_job(Progress(), str(together.path), "train", *MAIN)
    for run in alone.protocol.run_ids:
        train_runs(alone, [run], Progress())
    results, final_weights = {}, {}
    for name, study in (("together", together), ("alone", alone)):
        attempts = studies.inventory(study).attempts.values()
        results[f"rewards {name}"] = [[step.reward for step in attempt.log()] for attempt in attempts]
        final_weights[name] = torch.stack([flat_weights(attempt.checkpoint_path(3)) for attempt in attempts])
    results["between arms"] = (final_weights["alone"][0] - final_weights["alone"][1]).norm().item()
    results["together against alone"] = (final_weights["together"] - final_weights["alone"]).norm().item()
    with TrainingSetup(alone, 0, 1, Progress()) as setup:
        in_vllm = {weight.untyped_storage().data_ptr() for weight in setup.engine.model.parameters()}
        matrices = [
            weight
            for weight in setup.trainable_model.parameters()
            if weight.ndim == 2 and not weight.requires_grad
        ]
        results["matrices"] = len(matrices)
        results["shared matrices"] = sum(
            weight.untyped_storage().data_ptr() in in_vllm for weight in matrices
        )
    return results


def flat_weights(checkpoint):
    weights = adapters.read_weights(checkpoint)
    return torch.cat([weights[name].flatten() for name in sorted(weights)])


SCENARIOS = {
    "evals": evals_scenario,
    "stop text": stop_text_scenario,
    "lora": partial(training_scenario, weights="lora"),
    "full": partial(training_scenario, weights="full"),
    "arms": arms_scenario,
}

if __name__ == "__main__":
    scenario, output_folder = sys.argv[1], Path(sys.argv[2])
    torch.set_num_threads(1)
    (output_folder / "results.json").write_text(json.dumps(SCENARIOS[scenario](output_folder)))
