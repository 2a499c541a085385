"""Loads a subject under a lens. Checkpoints of one model share a lens, and are swapped into it."""

import json
from functools import partial

import torch
from torch import Tensor

from shamrun.engine import hub
from shamrun.engine.circuits.inquiries import Subject
from shamrun.engine.circuits.lens import BASE_WEIGHTS, Lens, Weights
from shamrun.engine.errors import UserError
from shamrun.engine.model import adapters
from shamrun.engine.model.device import job_device
from shamrun.engine.model.loading import read_model
from shamrun.engine.study.records import BASE

_KEPT: dict[str, Lens] = {}


def lens_for(subject: Subject) -> Lens:
    """On a CPU the last lens is kept for the next job. A GPU's memory is given back."""
    lens = _KEPT.get(subject.revision) or _load(subject)
    lens.chat_variables = subject.chat_variables.for_tokenizer(lens.tokenizer)
    return lens


def _load(subject: Subject) -> Lens:
    _KEPT.clear()
    network, tokenizer = read_model(
        hub.fetch(subject.name, subject.revision, subject.anchor), subject.name, "float32"
    )
    lens = Lens(network.to(job_device()), tokenizer)
    if lens.device.type == "cpu":
        _KEPT[subject.revision] = lens
    return lens


def weights_of(subject: Subject, base: Subject, lens: Lens) -> Weights:
    """For the lens of ``base``."""
    if subject.revision != base.revision:
        return _whole_model(subject, base, lens)
    if subject.adapter is None or subject.adapter_hash == BASE:
        return BASE_WEIGHTS
    if (tensors := adapters.read_checkpoint(subject.adapter, subject.adapter_hash)) is None:
        raise UserError(
            f"The checkpoint in {subject.adapter} was pruned, or is damaged. Choose another step."
        )
    if not adapters.is_adapter(tensors):
        return Weights(subject.identity, {name: tensor.to for name, tensor in tensors.items()})
    config = json.loads((subject.adapter / "adapter_config.json").read_bytes())
    scale = config["lora_alpha"] / config["r"]

    def merged(down: Tensor, up: Tensor, weight: Tensor) -> Tensor:
        change: Tensor = up.to(weight) @ down.to(weight) * scale
        return weight + (change.T if config["fan_in_fan_out"] else change)

    values = {
        name.removeprefix("base_model.model.").replace(".lora_A", ""): partial(
            merged, down, tensors[name.replace(".lora_A", ".lora_B")]
        )
        for name, down in tensors.items()
        if ".lora_A" in name
    }
    return Weights(subject.identity, values)


def _whole_model(subject: Subject, base: Subject, lens: Lens) -> Weights:
    network, tokenizer = read_model(
        hub.fetch(subject.name, subject.revision, subject.anchor), subject.name, "float32"
    )
    lens.swap(BASE_WEIGHTS)
    theirs, ours = dict(network.named_parameters()), dict(lens.twin.named_parameters())
    shapes = [{name: weight.shape for name, weight in weights.items()} for weights in (theirs, ours)]
    if shapes[0] != shapes[1] or tokenizer.get_vocab() != lens.tokenizer.get_vocab():
        raise UserError(
            f"{subject.name} and {base.name} differ in architecture or vocabulary, so they cannot mix."
        )
    changed = {
        name: weight.detach() for name, weight in theirs.items() if not torch.equal(weight, ours[name].cpu())
    }
    weights = Weights(subject.identity, {name: weight.to for name, weight in changed.items()})
    lens.swap(weights)
    if not lens.acts_like(network):
        raise UserError(f"{subject.name} and {base.name} differ in their configs as well as their weights.")
    return weights
