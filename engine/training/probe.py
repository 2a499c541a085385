"""The probe of a training job: what the base model answers, and its gradient in one fixed step."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import TrainerCallback

from shamrun.engine.model import Transformers, adapters, take_probe
from shamrun.engine.study import Probe, Study
from shamrun.engine.training.setup import TrainingSetup
from shamrun.engine.training.trainer import Rollouts

_PROMPTS, _GROUP_SIZE, _TOKENS = 2, 4, 4
_DIRECTIONS, _NUMBERS_OF_A_TENSOR = 4, 1024


def take_training_probe(study: Study, setup: TrainingSetup, folder: Path) -> Probe:
    """Measure a setup that has not trained yet. No weight changes, and no reward is called."""
    training = study.protocol.training
    as_rollouts = {name: getattr(training.trl, name) for name in ("top_p", "top_k")}
    as_rollouts |= {"max_tokens": training.max_tokens, "temperature": training.temperature, "seed": 0}
    sampler = setup.engine or Transformers(study, setup.pretrained, setup.model)
    probe = take_probe(sampler, setup.items, study.protocol.decoding.model_copy(update=as_rollouts))
    with _same_adapter_for_every_seed(setup.trained):
        probe.gradient_norm, probe.gradient_direction = _fixed_gradient(study, setup, folder)
    setup.model.frozen_layer_cache.forget()
    return probe


@contextmanager
def _same_adapter_for_every_seed(model: adapters.Trainable) -> Iterator[None]:
    """The gradient depends on an adapter's random start, so that is replaced for the time of the probe."""
    if not adapters.is_adapter(weights := adapters.weights_of(model)):
        yield
        return
    start, rng = {name: tensor.clone() for name, tensor in weights.items()}, np.random.default_rng(0)
    fixed = {
        name: tensor.new_tensor(rng.uniform(-1, 1, tensor.shape) / tensor.shape[-1] ** 0.5)
        for name, tensor in start.items()
        if "lora_A" in name
    }
    adapters.put(model, start | fixed)
    yield
    adapters.put(model, start)


def _fixed_gradient(study: Study, setup: TrainingSetup, folder: Path) -> tuple[float, list[float]]:
    """The completions are parts of the prompts, so that no sampling, which rounding can flip, enters."""
    small = {
        "prompts_per_step": _PROMPTS,
        "group_size": _GROUP_SIZE,
        "micro_batch": None,
        "kl_coefficient": 0,
    }
    training = study.protocol.training.model_copy(update=small)
    order = sorted(range(len(setup.prompts)), key=lambda k: len(setup.prompts[k]))[:_PROMPTS]
    length = min(_TOKENS, training.max_tokens or 1)
    completions = [
        [setup.prompts[k][(-1 - n - 3 * place) % len(setup.prompts[k])] for place in range(length)]
        for k in order
        for n in range(_GROUP_SIZE)
    ]
    planner = replace(setup.planner, training=training)
    trainer = setup.trainer_for(training, planner, None, order, _fixed_reward, TrainerCallback(), folder)
    trainer.masks_truncated = False
    trainer.begin()
    norm, parts = trainer.gradient_on(Rollouts(completions, None), _NUMBERS_OF_A_TENSOR)
    gradient = torch.cat(parts).double().cpu().numpy()
    vectors = np.cos(np.outer(np.arange(1, _DIRECTIONS + 1), np.arange(len(gradient), dtype=float) ** 2))
    direction = np.sqrt(2) * vectors @ gradient / max(float(np.linalg.norm(gradient)), 1e-30)
    return norm, direction.round(4).tolist()


def _fixed_reward(completions: list[Any], **_: Any) -> list[float]:
    return [float(k % 3) for k in range(len(completions))]
