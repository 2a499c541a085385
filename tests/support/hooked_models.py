"""Tiny models with hooks, and pairs of prompts that their tokenizer can read."""

import copy

import torch

from shamrun.engine.circuits.models import ModelRef, PretrainedModel
from shamrun.engine.circuits.patching.request import PatchRequest
from shamrun.engine.circuits.patching.run import patch
from shamrun.engine.circuits.prompts import PromptPairs
from shamrun.engine.circuits.runtime.checkpoints import load_model_weights
from shamrun.engine.circuits.runtime.hooked_model import HookedModel
from shamrun.engine.circuits.runtime.patch_runner import PatchRunner
from shamrun.engine.core.progress import Progress
from shamrun.engine.model import adapters
from shamrun.engine.protocol.training_settings import LoraSettings
from shamrun.engine.tasks.pairs import PromptPair
from support import models

TOKENIZER = models.tokenizer()
UNEVEN_PAIRS = tuple(
    PromptPair(clean=clean, corrupted=corrupted, answer=answer, distractor=distractor)
    for clean, corrupted, answer, distractor in (
        ("Today Tom has the key . The key is", "Today Tom has the cup . The key is", " Tom", " Mary"),
        ("Today Tom has the key . The hat is", "Today Tom has the key . The cup is", " Anna has", " Paul"),
        ("Mary has the hat", "John has the hat", " the key", " the cup is"),
        ("The opposite of hot is", "The opposite of big is", " cold", " small"),
        ("The opposite of up is", "The opposite of up has", " down the", " fast the"),
    )
)
"""Pairs whose prompts and answers have different lengths."""


def tiny_network(architecture):
    """A random model. Its biases and norms are not at their defaults, so leaving one out would show."""
    network = models.random_network(architecture, len(TOKENIZER), spread=0.2)
    with torch.no_grad():
        for weight in network.parameters():
            if weight.ndim == 1:
                weight += 0.2 * torch.randn_like(weight)
    return network


def with_hooks(network):
    return HookedModel(copy.deepcopy(network), TOKENIZER)


def with_random_lora(network, folder):
    """A PEFT model with an adapter on every linear layer, and the same model as ``ModelWeights``."""
    peft = adapters.attach_lora(copy.deepcopy(network), LoraSettings(rank=2), 0).eval()
    with torch.no_grad():
        for name, weight in peft.named_parameters():
            if "lora_B" in name:
                weight.normal_(0, 0.2)
    tensors = adapters.weights_of(peft)
    adapters.save_checkpoint(peft, tensors, folder / "adapter")
    model_ref = ModelRef("", "", folder, folder / "adapter", adapters.effect_hash(tensors))
    return peft, load_model_weights(model_ref, model_ref, None)


def make_runner(hooked_model, fast=None, budget=None, scratch=None, progress=None):
    """A ``PatchRunner``. ``fast`` forces the fast or the plain path."""
    runner = PatchRunner(hooked_model, progress or Progress(), scratch)
    runner.uses_fast_path = fast
    runner.memory_budget = budget or runner.memory_budget
    return runner


def run_patching(runner, pairs=UNEVEN_PAIRS, previews=None, chat=False, **settings):
    prompts = PromptPairs(name="pairs", pairs=pairs, chat=chat)
    request = PatchRequest(model=PretrainedModel(name="", revision=""), prompts=prompts, **settings)
    return patch(runner, request, ([] if previews is None else previews).append)
