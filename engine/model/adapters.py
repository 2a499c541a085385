"""Creates, hashes, saves and loads the trained weights: a LoRA adapter, or all of the model's weights.

The workarounds for PEFT's saving and loading are all in this module.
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

from shamrun.engine.checkpoints import ADAPTER_FILE, CheckpointFolder
from shamrun.engine.core import Digest, UserError, atomic_path, join_names
from shamrun.engine.model.tensor_files import read_tensors, write_tensors
from shamrun.engine.protocol import LoraSettings
from shamrun.engine.study import BASE_WEIGHTS_HASH

Weights = dict[str, Tensor]
"""The trained tensors, by their names in a checkpoint."""
TrainableModel: TypeAlias = PeftModel | PreTrainedModel
"""A model with a LoRA adapter, or a model whose weights are all trained."""
_FULL_WEIGHTS_FILE = "model.safetensors"


def attach_lora(network: PreTrainedModel, lora: LoraSettings, seed: int) -> PeftModel:
    """Add a LoRA adapter to the network, in place. Its starting values depend only on the seed."""
    layers = _adaptable_layers(network)
    targets = _select_targets(list(layers), lora)
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=lora.rank,
        lora_alpha=lora.alpha,
        lora_dropout=0.0,
        target_modules=targets,
        fan_in_fan_out=isinstance(layers[targets[0]], Conv1D),
    )
    set_seed(seed)
    return get_peft_model(network, config)


def _adaptable_layers(network: PreTrainedModel) -> dict[str, torch.nn.Module]:
    """The linear layers inside the transformer blocks, by name.

    In a model that also reads images or sound, only those of the text decoder are included.
    """
    is_multimodal = network.config.get_text_config() is not network.config
    decoder = network.get_decoder() if is_multimodal else network
    decoder_modules = set(decoder.modules())
    return {
        name: module
        for name, module in network.named_modules()
        if module in decoder_modules
        and isinstance(module, torch.nn.Linear | Conv1D)
        and block_number(name) is not None
    }


def _select_targets(layer_names: list[str], lora: LoraSettings) -> list[str]:
    """The names of the layers that the protocol's ``modules`` and ``from_layer`` select."""
    short_names = {name: name.rsplit(".", 1)[-1] for name in layer_names}  # such as q_proj
    available = set(short_names.values())
    if unknown := set(lora.modules) - available:
        raise UserError(
            f"training.lora.modules: the model has no {join_names(sorted(unknown))}. "
            f"It has {join_names(sorted(available), 20)}."
        )
    wanted = lora.modules or available
    targets = [
        name
        for name in layer_names
        if short_names[name] in wanted and (block_number(name) or 0) >= lora.from_layer
    ]
    if not targets:
        last_block = max(block_number(name) or 0 for name in layer_names)
        raise UserError(
            f"training.lora.from_layer: the model's last block is {last_block}. Choose that or a lower one."
        )
    return targets


def weights_of(model: TrainableModel) -> Weights:
    """The model's trained weights. These are the model's own tensors, not copies."""
    if isinstance(model, PeftModel):
        # Without this argument, PEFT would contact the Hub to decide whether to include the embeddings.
        tensors = get_peft_model_state_dict(model, save_embedding_layers=False)
    else:
        tensors = dict(model.named_parameters())
    return {name: tensor.detach() for name, tensor in tensors.items()}


def is_adapter(weights: Weights) -> bool:
    """Whether the weights are a LoRA adapter, as opposed to all of a model's weights."""
    return any(".lora_B" in name for name in weights)


def is_zero_adapter(weights: Weights) -> bool:
    """Whether the weights are an adapter whose B matrices are all zero, so that it changes nothing."""
    return is_adapter(weights) and not any(
        tensor.any() for name, tensor in weights.items() if "lora_B" in name
    )


def set_weights(model: TrainableModel, weights: Weights) -> None:
    """Copy the values of ``weights`` into the model's trained weights."""
    if weights.keys() != weights_of(model).keys():  # unknown names would be skipped silently
        raise UserError(
            "The saved weights do not fit the model. Go back to the release of PEFT that saved them."
        )
    if isinstance(model, PeftModel):
        set_peft_model_state_dict(model, weights)
    else:
        model.load_state_dict(weights, strict=False)  # a tied weight is saved under only one of its names


def hash_tensors(tensors: dict[str, Tensor]) -> Digest:
    """Hash the tensors' names and their values in float32."""
    hasher = hashlib.sha256()
    for name in sorted(tensors):
        hasher.update(name.encode())
        hasher.update(tensors[name].cpu().float().numpy().tobytes())
    return hasher.hexdigest()


def effect_hash(weights: Weights, starting_hash: Digest | None = None) -> str:
    """The hash of a checkpoint, or ``BASE_WEIGHTS_HASH`` if it leaves the base model unchanged.

    ``starting_hash`` is the hash of the weights before training.
    """
    if is_zero_adapter(weights):
        return BASE_WEIGHTS_HASH
    weights_hash = hash_tensors(weights)
    return BASE_WEIGHTS_HASH if weights_hash == starting_hash else weights_hash


def save_checkpoint(model: TrainableModel, weights: Weights, folder: Path) -> None:
    """Write the weights to a folder that PEFT or transformers can load."""
    if is_adapter(weights):
        config, file_name = model.active_peft_config, ADAPTER_FILE
    else:
        config, file_name = model.config, _FULL_WEIGHTS_FILE
    with atomic_path(folder) as draft:
        config.save_pretrained(str(draft))
        write_tensors(weights, draft / file_name)


def read_weights(folder: Path) -> Weights | None:
    """Read the weights in a checkpoint's folder. Return ``None`` if they are missing or unreadable."""
    checkpoint = CheckpointFolder(folder)
    weights: Weights = {}
    for file in checkpoint.weight_files:
        if (tensors := read_tensors(file)) is None:
            return None
        weights |= tensors
    output, embedding = weights.get("lm_head.weight"), weights.get("model.embed_tokens.weight")
    is_repeated = output is not None and embedding is not None and torch.equal(output, embedding)
    if is_repeated and checkpoint.config.get("tie_word_embeddings"):
        del weights["lm_head.weight"]  # some tools save a tied weight under both of its names
    return weights or None


def read_checkpoint(folder: Path, expected_hash: str) -> Weights | None:
    """Read and verify a checkpoint's weights. Return ``None`` if they are missing or have another hash."""
    weights = read_weights(folder)
    return weights if weights and effect_hash(weights) == expected_hash else None


def block_number(name: str) -> int | None:
    """The number of the transformer block that holds the module or parameter with this name, if any."""
    match = re.search(r"\.(\d+)\.", name)
    return int(match.group(1)) if match else None
