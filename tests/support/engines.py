"""Puts a vLLM engine through its paces, and writes what it found: python -m support.engines SCENE FOLDER"""

import json
import sys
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
from shamrun.engine.model.backends.samplers import Transformers, open_sampler
from shamrun.engine.model.backends.transformers_generation import Sampling
from shamrun.engine.model.backends.vllm_engine import VllmEngine
from shamrun.engine.model.loading import load, look_up
from shamrun.engine.training import run as training, setup
from shamrun.engine.training.loop import train_together
from support import own, studies
from support.devices import PARITY
from support.shapes import save_model

TWO_ARMS = [{"id": "main", "reward": "verifiable"}, {"id": "shuffled", "reward": "shuffled"}]
MAIN = RunId("main", 0)
FEW_ITEMS = own.TASK | {"cluster": None, "chat": False, "items": 3}
"""Each job probes its items, which takes long where Triton is interpreted."""


class Spent(Progress):
    spent = False

    def require_new_process(self):
        self.spent = True


def make_study(folder, **edits):
    generation = {"repetition_penalty": 5.0, "eos_token_id": [*range(2, 120)]}
    model = save_model("tiny", folder / "model", generation=generation, initializer_range=0.2)
    settings = {
        "model.backend": "vllm",
        "decoding": {"max_tokens": 6, "batch_size": 8},
        "training.rewards": "rewards.py:parity",
        "training.task": FEW_ITEMS,
    }
    return own.frozen(
        folder / "study",
        model,
        PARITY,
        {"cluster": None, "chat": False},
        own.SMALL | studies.ONE_RUN | settings | edits,
        rows=24,
    )


def refusal(work):
    try:
        work()
    except UserError as error:
        return str(error)
    return None


def keep_open():
    """One engine for the whole scene, which counts how many were asked for."""
    made = []

    def kept(*arguments):
        made.append(made[0] if made else VllmEngine(*arguments))
        return made[0]

    VllmEngine.__exit__ = lambda *_: None
    setup.VllmEngine = sys.modules["shamrun.engine.model.backends.samplers"].VllmEngine = kept
    return made


def evals(folder):
    study, progress = make_study(folder, runs=TWO_ARMS), Spent()
    for run in study.protocol.run_ids:
        train_without_engine(study, run)
    made = keep_open()
    run_study_job(progress, str(study.path), "eval", *MAIN)
    found = {"engines": len(made), "to do": studies.to_do(study), "spent": progress.spent}

    engine, pretrained = made[0], look_up(study)
    plain = Transformers(study, pretrained, load(study, pretrained))
    attempts = studies.inventory(study).attempts.values()
    first, second = (adapters.read_checkpoint(a.checkpoint_path(3), a.record.weights[3]) for a in attempts)
    prompts = pretrained.encoder.prepare(study.items(study.pinned.outcome_items["target"]), 6)[0]

    def each_answers(sampler, *checkpoints):
        sampler.use(*checkpoints)
        return sampler.generate(prompts, Sampling(6, 0, 1, 0), [[0]] * len(prompts))

    def answers(sampler, weights):
        return each_answers(sampler, weights)[0]

    for name, sampler in (("vllm", engine), ("transformers", plain)):
        found[name] = [answers(sampler, weights) for weights in (None, first, second, None)]
    found["answers changed"] = answers(engine, first) != found["vllm"][1]
    found["together"] = each_answers(engine, None, first, second)
    found["stranger"] = refusal(
        lambda: engine.use({n.replace("v_proj", "other_proj"): w for n, w in first.items()})
    )
    found["faint"] = refusal(
        lambda: engine.use({n: w * (1e-20 if "lora_B" in n else 1) for n, w in first.items()})
    )
    generate = engine._llm.generate
    engine._llm.generate = lambda *arguments, **options: generate(
        *arguments, **options | {"lora_request": None}
    )
    found["ignored"] = refusal(lambda: engine.use(first))
    engine._llm.generate = generate
    found["broken"] = refusal(lambda: answers(engine, {name: w * torch.nan for name, w in first.items()}))
    found["addresses"] = [connection.laddr.ip for connection in psutil.Process().net_connections()]
    return found | {"children": len(psutil.Process().children())}


def stops(folder):
    """Greedy answers that end at a text, which is taken from the answers without one."""
    study = make_study(folder, **{"decoding": {"max_tokens": 12}})
    items = study.items(study.pinned.outcome_items["target"])

    def answers(sampler):
        prompts = sampler.encoder.prepare(items, 12)[0]
        return sampler.generate(prompts, Sampling(12, 0, 1, 0), [[0]] * len(prompts))[0]

    def plain():
        pretrained = look_up(study)
        return Transformers(study, pretrained, load(study, pretrained))

    whole = answers(first := plain())
    study = studies.amend(study, {"decoding.stop": first.encoder.tokenizer.decode(max(whole, key=len)[2:4])})
    with open_sampler(study, Progress()) as engine:
        return {"whole": whole, "vllm": answers(engine), "transformers": answers(plain())}


def train_without_engine(study, run):
    """The evals' scene needs checkpoints, and has room for one engine only."""
    with patch.object(setup.TrainingSetup, "_start_engine", return_value=None):
        training.train(study, [run], Progress())


def steps(folder, weights):
    edits = {"seeds": [0, 1]}
    if weights == "full":
        shape = {"steps": 3, "learning_rate": 1e-3, "prompts_per_step": 3, "group_size": 4}
        edits["training"] = {"task": FEW_ITEMS, "weights": "full", "rewards": "rewards.py:parity", **shape}
    study, made = make_study(folder, **edits), keep_open()
    training.train(study, [MAIN], Progress())
    attempt = studies.inventory(study).attempts[RunId("main", 0)]
    found = {"gaps": [step.sampler_gap for step in attempt.log()], "grad_norm": attempt.log()[0].grad_norm}
    found["distinct weights"] = len(set(attempt.record.weights.values()))

    def first_rollouts(seed):
        seen = []
        with setup.TrainingSetup(study, seed, 1, Progress()) as ready:
            trainer = ready.trainer(
                [0, 0, 0], ready.reward_function("main"), TrainerCallback(), folder, max_steps=1
            )
            trainer.reward_funcs[0] = lambda completion_ids, **_: seen.extend(completion_ids) or [0.0] * 12
            train_together([trainer], ready.engine, Progress())
        return seen

    found["rollouts"] = [first_rollouts(seed) for seed in (0, 0, 1)]
    made[0].follow = lambda *_: None
    found["stale"] = refusal(lambda: training.train(study, [RunId("main", 1)], Progress()))
    return found


def arms(folder):
    """The same two arms, trained in one batch and then one after the other."""
    together, alone = (make_study(folder / name, runs=TWO_ARMS) for name in ("together", "alone"))
    keep_open()
    run_study_job(Progress(), str(together.path), "train", *MAIN)
    for run in alone.protocol.run_ids:
        training.train(alone, [run], Progress())
    found, weights = {}, {}
    for name, study in (("together", together), ("alone", alone)):
        attempts = studies.inventory(study).attempts.values()
        found[f"rewards {name}"] = [[step.reward for step in attempt.log()] for attempt in attempts]
        checkpoints = (adapters.read_weights(attempt.checkpoint_path(3)) for attempt in attempts)
        weights[name] = torch.stack([torch.cat([w[key].flatten() for key in sorted(w)]) for w in checkpoints])
    found["between arms"] = (weights["alone"][0] - weights["alone"][1]).norm().item()
    found["together against alone"] = (weights["together"] - weights["alone"]).norm().item()
    with setup.TrainingSetup(alone, 0, 1, Progress()) as ready:
        served = {weight.untyped_storage().data_ptr() for weight in ready.engine.model.parameters()}
        frozen = [w for w in ready.trained.parameters() if w.ndim == 2 and not w.requires_grad]
        found["shared matrices"] = sum(weight.untyped_storage().data_ptr() in served for weight in frozen)
    return found | {"matrices": len(frozen)}


if __name__ == "__main__":
    example, place = sys.argv[1], Path(sys.argv[2])
    torch.set_num_threads(1)
    work = {"evals": evals, "arms": arms, "stops": stops}.get(example)
    (place / "findings.json").write_text(json.dumps(work(place) if work else steps(place, example)))
