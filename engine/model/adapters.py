"""What is trained, a LoRA adapter or all of the weights: making, hashing, saving and loading it.

All of PEFT's quirks are met here.
"""

import hashlib
import re
from pathlib import Path
from typing import TypeAlias

import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from torch import Tensor
from transformers import PreTrainedModel, set_seed
from transformers.pytorch_utils import Conv1D

from shamrun.engine.core import Digest, UserError, atomic_path, join_names
from shamrun.engine.model.tensor_files import read_tensors, write_tensors
from shamrun.engine.protocol import Lora
from shamrun.engine.study import BASE

Weights = dict[str, Tensor]
Trainable: TypeAlias = PeftModel | PreTrainedModel
_ADAPTER_FILE, _WHOLE_FILE = "adapter_model.safetensors", "model.safetensors"


def attach(network: PreTrainedModel, lora: Lora, seed: int) -> PeftModel:
    """Add an adapter, in place. Its starting values depend on the seed alone.

    In a model that also reads images or sound, only the text decoder is adapted.
    """
    is_multimodal = network.config.get_text_config() is not network.config
    decoder = set((network.get_decoder() if is_multimodal else network).modules())
    layers = {
        name: module
        for name, module in network.named_modules()
        if module in decoder
        and isinstance(module, torch.nn.Linear | Conv1D)
        and block_number(name) is not None
    }
    kinds = {name.rsplit(".", 1)[-1] for name in layers}
    if unknown := set(lora.modules) - kinds:
        offer = join_names(sorted(kinds), 20)
        raise UserError(
            f"training.lora.modules: the model has no {join_names(sorted(unknown))}. It has {offer}."
        )
    chosen = [
        name
        for name in layers
        if name.rsplit(".", 1)[-1] in (lora.modules or kinds) and (block_number(name) or 0) >= lora.from_layer
    ]
    if not chosen:
        last = max(block_number(name) or 0 for name in layers)
        raise UserError(
            f"training.lora.from_layer: the model's last block is {last}. Choose that or a lower one."
        )
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=lora.rank,
        lora_alpha=lora.alpha,
        lora_dropout=0.0,
        target_modules=chosen,
        fan_in_fan_out=isinstance(layers[chosen[0]], Conv1D),
    )
    set_seed(seed)
    return get_peft_model(network, config)


def weights_of(model: Trainable) -> Weights:
    """What is trained, by its names in a checkpoint. These are the model's own tensors, and not copies."""
    # Left to decide about embeddings by itself, PEFT asks the Hub.
    is_adapted = isinstance(model, PeftModel)
    found = (
        get_peft_model_state_dict(model, save_embedding_layers=False)
        if is_adapted
        else dict(model.named_parameters())
    )
    return {name: tensor.detach() for name, tensor in found.items()}


def is_adapter(weights: Weights) -> bool:
    return any(".lora_B" in name for name in weights)


def is_inert(weights: Weights) -> bool:
    """Whether these are an adapter that leaves the base model exactly as it is."""
    return is_adapter(weights) and not any(
        tensor.any() for name, tensor in weights.items() if "lora_B" in name
    )


def put(model: Trainable, weights: Weights) -> None:
    if weights.keys() != weights_of(model).keys():  # strangers would be skipped without a word
        raise UserError("Saved weights do not fit the model. Go back to the release of PEFT that saved them.")
    if isinstance(model, PeftModel):
        set_peft_model_state_dict(model, weights)
    else:
        model.load_state_dict(weights, strict=False)  # a tied weight is saved under one of its names


def values_hash(weights: Weights) -> Digest:
    hasher = hashlib.sha256()
    for name in sorted(weights):
        hasher.update(name.encode())
        hasher.update(weights[name].cpu().float().numpy().tobytes())
    return hasher.hexdigest()


def effect_hash(weights: Weights, start: Digest | None = None) -> str:
    """The same for any two that give the same model. ``start`` is the hash of the weights before training."""
    if is_inert(weights):
        return BASE
    return BASE if (found := values_hash(weights)) == start else found


def save_checkpoint(model: Trainable, weights: Weights, folder: Path) -> None:
    """Write a folder that PEFT or transformers can load."""
    with atomic_path(folder) as draft:
        (model.active_peft_config if is_adapter(weights) else model.config).save_pretrained(str(draft))
        write_tensors(weights, draft / (_ADAPTER_FILE if is_adapter(weights) else _WHOLE_FILE))


def read_weights(folder: Path) -> Weights | None:
    """The weights in a checkpoint's folder, or ``None`` if they are missing or unreadable."""
    return read_tensors(folder / _ADAPTER_FILE) or read_tensors(folder / _WHOLE_FILE)


def read_checkpoint(folder: Path, expected: str) -> Weights | None:
    """``None`` if it is missing, or does not have the hash that was recorded."""
    weights = read_weights(folder)
    return weights if weights and effect_hash(weights) == expected else None


def block_number(name: str) -> int | None:
    """The number of the transformer block that a module or a parameter with this name is in."""
    number = re.search(r"\.(\d+)\.", name)
    return int(number.group(1)) if number else None
