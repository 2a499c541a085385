"""Loads a model with hooks, and the weights of the checkpoints that are swapped into it."""

import json
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from shamrun.engine.circuits.models import ModelRef
from shamrun.engine.circuits.runtime.hooked_model import BASE_WEIGHTS, HookedModel, ModelWeights
from shamrun.engine.circuits.runtime.trained_weights import read_trained_weights
from shamrun.engine.core import UserError, hub
from shamrun.engine.model import adapters, job_device, read_network_and_tokenizer

_CACHED_MODELS: dict[str, HookedModel] = {}
"""At most one model, by its revision."""


def load_hooked_model(model_ref: ModelRef) -> HookedModel:
    """Load a base model with hooks. On a CPU it is cached for the next job, but never on a GPU."""
    hooked_model = _CACHED_MODELS.get(model_ref.revision)
    if hooked_model is None:
        _CACHED_MODELS.clear()
        network, tokenizer = _read_in_float32(model_ref)
        hooked_model = HookedModel(network.to(job_device()), tokenizer)
        if hooked_model.device.type == "cpu":
            _CACHED_MODELS[model_ref.revision] = hooked_model
    hooked_model.chat_variables = model_ref.chat_variables.for_tokenizer(hooked_model.tokenizer)
    return hooked_model


def load_model_weights(model_ref: ModelRef, base: ModelRef, hooked_model: HookedModel) -> ModelWeights:
    """Load a model's weights for swapping into ``hooked_model``, which was loaded from ``base``."""
    if model_ref.revision != base.revision:
        return _separate_model_weights(model_ref, base, hooked_model)
    tensors = read_trained_weights(model_ref)
    if model_ref.adapter is None or tensors is None:
        return BASE_WEIGHTS
    if not adapters.is_adapter(tensors):
        return ModelWeights.replacing(model_ref.identity, tensors)
    return _merged_lora_weights(model_ref.identity, model_ref.adapter, tensors)


def _read_in_float32(model_ref: ModelRef) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    folder = hub.fetch_model(model_ref.name, model_ref.revision, model_ref.anchor)
    return read_network_and_tokenizer(folder, model_ref.name, "float32")


def _merged_lora_weights(identity: str, folder: Path, tensors: dict[str, Tensor]) -> ModelWeights:
    """Weights that add a LoRA adapter's update to each base weight that it adapts."""
    config = json.loads((folder / "adapter_config.json").read_bytes())
    scale = config["lora_alpha"] / config["r"]

    def merge(lora_a: Tensor, lora_b: Tensor, weight: Tensor) -> Tensor:
        update: Tensor = lora_b.to(weight) @ lora_a.to(weight) * scale
        return weight + (update.T if config["fan_in_fan_out"] else update)

    transforms = {}
    for name, lora_a in tensors.items():
        if ".lora_A" in name:
            lora_b = tensors[name.replace(".lora_A", ".lora_B")]
            parameter_name = name.removeprefix("base_model.model.").replace(".lora_A", "")
            transforms[parameter_name] = partial(merge, lora_a, lora_b)
    return ModelWeights(identity, transforms)


def _separate_model_weights(model_ref: ModelRef, base: ModelRef, hooked_model: HookedModel) -> ModelWeights:
    """The weights in which a separately saved model differs from the base. They are left swapped in."""
    network, tokenizer = _read_in_float32(model_ref)
    hooked_model.swap_weights(BASE_WEIGHTS)
    parameters = dict(network.named_parameters())
    base_parameters = dict(hooked_model.reference_model.named_parameters())
    shapes = {name: weight.shape for name, weight in parameters.items()}
    base_shapes = {name: weight.shape for name, weight in base_parameters.items()}
    if shapes != base_shapes or tokenizer.get_vocab() != hooked_model.tokenizer.get_vocab():
        raise UserError(
            f"{model_ref.name} and {base.name} differ in architecture or vocabulary, so activations cannot "
            "be moved between them."
        )
    changed = {
        name: weight.detach()
        for name, weight in parameters.items()
        if not torch.equal(weight, base_parameters[name].cpu())
    }
    weights = ModelWeights.replacing(model_ref.identity, changed)
    hooked_model.swap_weights(weights)
    if not hooked_model.has_same_logits_as(network):
        raise UserError(f"{model_ref.name} and {base.name} differ in their configs as well as their weights.")
    return weights
