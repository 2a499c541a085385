"""Writes a base model with a LoRA adapter added to its weights."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from shamrun.engine.checkpoints.fit import require_same_shapes
from shamrun.engine.checkpoints.folders import CheckpointFolder
from shamrun.engine.checkpoints.tensor_index import TensorIndex, block_tensors, name_in_block
from shamrun.engine.core import UserError

_SHARD_BYTES = 1024**3


def write_merged_weights(adapter: CheckpointFolder, base: TensorIndex, folder: Path) -> None:
    """Write the weights in float32, since 16 bits would round small updates away. One shard is in memory."""
    if not all(tensor.is_float for name, tensor in base.items() if name.endswith(".weight")):
        raise UserError("The base model is quantised, so nothing can be merged into it. Leave out --merge.")
    require_same_shapes(adapter, base)
    for number, shard in enumerate(_merged_shards(adapter, base), 1):
        file = folder / f"model-{number:05}.safetensors"
        save_file(shard, file, {"format": "pt"})
        file.chmod(folder.stat().st_mode & 0o666)  # the library ignores the umask


def write_weights_index(folder: Path) -> None:
    """Write the file from which transformers learns which shard of a folder has each weight."""
    tensors = CheckpointFolder(folder).tensors
    file_of_weight = {name: tensor.file.name for name, tensor in tensors.items()}
    index = {"metadata": {}, "weight_map": file_of_weight}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=1), encoding="utf-8")


def _merged_shards(adapter: CheckpointFolder, base: TensorIndex) -> Iterator[dict[str, np.ndarray]]:
    matrices = block_tensors(adapter.tensors)
    adapted = set(adapter.adapted_weights)
    shard: dict[str, np.ndarray] = {}
    for name, tensor in base.items():
        if not tensor.is_float:  # a constant mask, which some older models store
            continue
        if sum(values.nbytes for values in shard.values()) > _SHARD_BYTES:
            yield shard
            shard = {}
        shard[name] = tensor.read()
        if (short_name := name_in_block(name)) and short_name in adapted:
            down, up = (
                matrices[short_name.replace(".weight", f".lora_{part}.weight")].read() for part in "AB"
            )
            update = adapter.scale * up @ down
            shard[name] += update.T if adapter.config.get("fan_in_fan_out") else update
    yield shard
