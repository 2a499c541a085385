"""Tiny models under a lens, and pairs that their tokenizer can read."""

import copy

import torch

from shamrun.engine.circuits.models import ModelRef, PretrainedModel
from shamrun.engine.circuits.patching.request import PatchRequest
from shamrun.engine.circuits.patching.run import patch
from shamrun.engine.circuits.prompts import PromptPairs
from shamrun.engine.circuits.runtime.checkpoints import weights_of
from shamrun.engine.circuits.runtime.hooked_model import HookedModel
from shamrun.engine.circuits.runtime.patch_runner import PatchRunner
from shamrun.engine.core.progress import Progress
from shamrun.engine.model import adapters
from shamrun.engine.protocol.schema import Lora
from shamrun.engine.tasks.pairs import Pair
from support import models

WORDS = models.tokenizer()
RAGGED = tuple(
    Pair(clean=clean, corrupted=corrupted, answer=answer, distractor=distractor)
    for clean, corrupted, answer, distractor in (
        ("Today Tom has the key . The key is", "Today Tom has the cup . The key is", " Tom", " Mary"),
        ("Today Tom has the key . The hat is", "Today Tom has the key . The cup is", " Anna has", " Paul"),
        ("Mary has the hat", "John has the hat", " the key", " the cup is"),
        ("The opposite of hot is", "The opposite of big is", " cold", " small"),
        ("The opposite of up is", "The opposite of up has", " down the", " fast the"),
    )
)


def network(architecture):
    """With biases and norms that are not their defaults, so that leaving one out would show."""
    made = models.random_network(architecture, len(WORDS), spread=0.2)
    with torch.no_grad():
        for weight in made.parameters():
            if weight.ndim == 1:
                weight += 0.2 * torch.randn_like(weight)
    return made


def hooked(made):
    return HookedModel(copy.deepcopy(made), WORDS)


def adapted(made, folder):
    """A PEFT model with an adapter on every linear layer, and the same as weights for a lens."""
    peft = adapters.attach(copy.deepcopy(made), Lora(rank=2), 0).eval()
    with torch.no_grad():
        for name, weight in peft.named_parameters():
            if "lora_B" in name:
                weight.normal_(0, 0.2)
    tensors = adapters.weights_of(peft)
    adapters.save_checkpoint(peft, tensors, folder / "adapter")
    subject = ModelRef("", "", folder, folder / "adapter", adapters.effect_hash(tensors))
    return peft, weights_of(subject, subject, None)


def runner(hooked_model, fast=None, budget=None, scratch=None, progress=None):
    made = PatchRunner(hooked_model, progress or Progress(), scratch)
    made.is_fast, made.budget = fast, budget or made.budget
    return made


def patched(runner, pairs=RAGGED, previews=None, chat=False, **settings):
    prompts = PromptPairs(name="pairs", pairs=pairs, chat=chat)
    request = PatchRequest(model=PretrainedModel(name="", revision=""), prompts=prompts, **settings)
    return patch(runner, request, ([] if previews is None else previews).append)
