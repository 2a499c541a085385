"""Opens a checkpoint's folder as TRL, unsloth, verl or OpenRLHF wrote it."""

import json
import math
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from shamrun.engine.checkpoints.tensor_index import TensorIndex, index_tensors, name_in_block
from shamrun.engine.core import Digest, UserError, decode_utf8, digest, file_hash

ADAPTER_FILE = "adapter_model.safetensors"
ADAPTER_CONFIG_FILE = "adapter_config.json"
MODEL_CONFIG_FILE = "config.json"
_VERL_SUBFOLDERS = ("actor/lora_adapter", "lora_adapter", "actor/huggingface", "huggingface")
_NOT_PLAIN_LORA = (
    "use_dora",
    "modules_to_save",
    "rank_pattern",
    "alpha_pattern",
    "lora_bias",
    "target_parameters",
    "trainable_token_indices",
    "layer_replication",
    "alora_invocation_tokens",
)
"""The settings of PEFT with which an adapter is more than one product B·A of one rank per linear layer."""
_INITS_THAT_KEEP_THE_BASE = (True, False, None, "gaussian", "eva", "orthogonal")


@dataclass(frozen=True)
class CheckpointFolder:
    """A folder with a LoRA adapter or a whole model in safetensors."""

    path: Path

    @property
    def is_adapter(self) -> bool:
        """Whether it holds a LoRA adapter, and not a whole model."""
        return (self.path / ADAPTER_FILE).is_file()

    @property
    def weight_files(self) -> list[Path]:
        """Its files of weights. Optimizer states are not among them."""
        return [self.path / ADAPTER_FILE] if self.is_adapter else sorted(self.path.glob("model*.safetensors"))

    @property
    def config_file(self) -> Path:
        """The config of the adapter, or of the model."""
        return self.path / (ADAPTER_CONFIG_FILE if self.is_adapter else MODEL_CONFIG_FILE)

    @cached_property
    def config(self) -> dict[str, Any]:
        """The content of ``config_file``."""
        return read_json_object(self.config_file)

    @cached_property
    def tensors(self) -> TensorIndex:
        """Its tensors, by name."""
        return index_tensors(self.weight_files)

    @property
    def hash(self) -> Digest:
        """The hash of its weights' files and, for an adapter, of its scale."""
        return digest([[file_hash(file) for file in self.weight_files], self.is_adapter and self.scale])

    @property
    def base_model(self) -> str:
        """The name of the model that an adapter was trained on, or an empty text if that is not recorded."""
        return str(self.config.get("base_model_name_or_path") or "")

    @property
    def rank(self) -> int:
        """An adapter's rank."""
        return next(tensor.shape[0] for name, tensor in self.tensors.items() if ".lora_A" in name)

    @property
    def scale(self) -> float:
        """The number by which an adapter multiplies B·A."""
        alpha = float(self.config.get("lora_alpha", 8))
        return alpha / (math.sqrt(self.rank) if self.config.get("use_rslora") else self.rank)

    @property
    def adapted_weights(self) -> list[str]:
        """The weights that an adapter changes, by ``name_in_block``."""
        names = (name.replace(".lora_A", "") for name in self.tensors if ".lora_A" in name)
        return [name_in_block(name) or name for name in names]

    @property
    def lora_settings(self) -> dict[str, Any]:
        """The value of ``training.lora`` that gives an adapter like this one."""
        parts = [name.split(".") for name in self.adapted_weights]
        return {
            "rank": self.rank,
            "alpha": max(1, round(self.scale * self.rank)),
            "modules": sorted({part[-2] for part in parts}),
            "from_layer": min(int(part[0]) for part in parts),
        }


def open_checkpoint(path: Path) -> CheckpointFolder:
    """Open a folder of weights, or the one that verl keeps inside it. Raises ``UserError`` with the fix."""
    for candidate in (path, *(path / name for name in _VERL_SUBFOLDERS)):
        folder = CheckpointFolder(candidate)
        if folder.weight_files:
            _require_usable(folder)
            return folder
    raise UserError(_explain_missing_weights(path))


def read_json_object(file: Path) -> dict[str, Any]:
    """Read a config that a training tool wrote."""
    try:
        return dict(json.loads(decode_utf8(file.read_bytes(), file)))
    except FileNotFoundError:
        raise UserError(f"{file} is missing. Copy it along with the weights.") from None
    except (ValueError, TypeError) as error:
        raise UserError(f"{file} is not a JSON object: {error}.") from None


def _require_usable(folder: CheckpointFolder) -> None:
    config, tensors = folder.config, folder.tensors
    if not folder.is_adapter:
        if config.get("quantization_config"):
            raise UserError(f"The model in {folder.path} is quantised. Save it in 16 or 32 bits.")
        return
    unusual = [name for name in _NOT_PLAIN_LORA if config.get(name)]
    if config.get("init_lora_weights") not in _INITS_THAT_KEEP_THE_BASE:
        unusual.append(f"init_lora_weights: {config['init_lora_weights']}")
    unusual += [
        name
        for name, tensor in tensors.items()
        if not (
            name.endswith((".lora_A.weight", ".lora_B.weight")) and name_in_block(name) and tensor.is_float
        )
    ]
    if unusual:
        raise UserError(
            f"The adapter in {folder.path} is not plain LoRA on the blocks' linear layers: it has "
            f"{unusual[0]}. Merge each checkpoint into its model with PEFT's `merge_and_unload()`, save that "
            "in float32, and name those folders."
        )


def _explain_missing_weights(path: Path) -> str:
    """Why a folder has no usable weights, with the command that converts them if they are in a pickle."""
    refusal = (
        "which shamrun never loads, since a pickle can run code. If you trust it, convert each checkpoint"
    )
    for actor in (path / "actor", path):
        for pattern, backend in (("model_world_size_*.pt", "fsdp"), ("dist_ckpt", "megatron")):
            if any(actor.glob(pattern)):
                source, target = shlex.quote(str(actor)), shlex.quote(str(actor / "huggingface"))
                command = f"python -m verl.model_merger merge --backend {backend} --local_dir {source}"
                return f"{path} has verl's shards, {refusal}: {command} --target_dir {target}"
    if any(path.glob("*model_states.pt")):
        parent, target = shlex.quote(str(path.parent)), shlex.quote(f"{path}_hf")
        command = f"python {parent}/zero_to_fp32.py {parent} {target} --tag {shlex.quote(path.name)}"
        return (
            f"{path} has DeepSpeed's shards, {refusal}: {command} --safe_serialization. Then copy the "
            "model's config.json there. OpenRLHF writes such folders itself with --save_hf_ckpt."
        )
    for pattern, loader in (
        ("adapter_model.bin", "peft import AutoPeftModelForCausalLM"),
        ("pytorch_model*.bin", "transformers import AutoModelForCausalLM"),
    ):
        if pickles := sorted(path.glob(pattern)):
            code = (
                f"import sys; from {loader} as M; M.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[1])"
            )
            return f"{path} has {pickles[0].name}, {refusal}: python -c '{code}' {shlex.quote(str(path))}"
    return f"{path} has no {ADAPTER_FILE} or model.safetensors. Name the folder that holds one of them."
