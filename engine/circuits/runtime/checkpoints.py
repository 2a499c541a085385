"""Loads a subject under a lens. Checkpoints of one model share a lens, and are swapped into it."""

import json
from functools import partial

import torch
from torch import Tensor

from shamrun.engine.circuits.models import ModelRef
from shamrun.engine.circuits.runtime.hooked_model import BASE_WEIGHTS, HookedModel, ModelWeights
from shamrun.engine.core import UserError, hub
from shamrun.engine.model import adapters, job_device, read_model
from shamrun.engine.study import BASE

_KEPT: dict[str, HookedModel] = {}


def load_hooked_model(model_ref: ModelRef) -> HookedModel:
    """On a CPU the last lens is kept for the next job. A GPU's memory is given back."""
    hooked_model = _KEPT.get(model_ref.revision) or _load(model_ref)
    hooked_model.chat_variables = model_ref.chat_variables.for_tokenizer(hooked_model.tokenizer)
    return hooked_model


def _load(model_ref: ModelRef) -> HookedModel:
    _KEPT.clear()
    network, tokenizer = read_model(
        hub.fetch(model_ref.name, model_ref.revision, model_ref.anchor), model_ref.name, "float32"
    )
    hooked_model = HookedModel(network.to(job_device()), tokenizer)
    if hooked_model.device.type == "cpu":
        _KEPT[model_ref.revision] = hooked_model
    return hooked_model


def weights_of(model_ref: ModelRef, base: ModelRef, hooked_model: HookedModel) -> ModelWeights:
    """For the lens of ``base``."""
    if model_ref.revision != base.revision:
        return _whole_model(model_ref, base, hooked_model)
    if model_ref.adapter is None or model_ref.adapter_hash == BASE:
        return BASE_WEIGHTS
    if (tensors := adapters.read_checkpoint(model_ref.adapter, model_ref.adapter_hash)) is None:
        raise UserError(
            f"The checkpoint in {model_ref.adapter} was pruned, or is damaged. Choose another step."
        )
    if not adapters.is_adapter(tensors):
        return ModelWeights(model_ref.identity, {name: tensor.to for name, tensor in tensors.items()})
    config = json.loads((model_ref.adapter / "adapter_config.json").read_bytes())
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
    return ModelWeights(model_ref.identity, values)


def _whole_model(model_ref: ModelRef, base: ModelRef, hooked_model: HookedModel) -> ModelWeights:
    network, tokenizer = read_model(
        hub.fetch(model_ref.name, model_ref.revision, model_ref.anchor), model_ref.name, "float32"
    )
    hooked_model.swap(BASE_WEIGHTS)
    theirs, ours = dict(network.named_parameters()), dict(hooked_model.reference_model.named_parameters())
    shapes = [{name: weight.shape for name, weight in weights.items()} for weights in (theirs, ours)]
    if shapes[0] != shapes[1] or tokenizer.get_vocab() != hooked_model.tokenizer.get_vocab():
        raise UserError(
            f"{model_ref.name} and {base.name} differ in architecture or vocabulary, so they cannot mix."
        )
    changed = {
        name: weight.detach() for name, weight in theirs.items() if not torch.equal(weight, ours[name].cpu())
    }
    weights = ModelWeights(model_ref.identity, {name: weight.to for name, weight in changed.items()})
    hooked_model.swap(weights)
    if not hooked_model.acts_like(network):
        raise UserError(f"{model_ref.name} and {base.name} differ in their configs as well as their weights.")
    return weights
