"""Checks that checkpoints were trained from a base model, and differ from it."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from shamrun.engine.checkpoints.folders import CheckpointFolder
from shamrun.engine.checkpoints.tensor_index import StoredTensor, TensorIndex, block_tensors
from shamrun.engine.core import UserError

_CHOOSE_THE_BASE = "Set model.name to the model that the training started from."
_QUANTISED_SUFFIX = re.compile(r"(-unsloth)?-bnb-[48]bit$", re.IGNORECASE)
_HUB_CACHE_FOLDER = re.compile(r"models--([^/]+?)--([^/]+)/snapshots/")
_SAMPLED_MATRICES = 16
_SAMPLED_VALUES = 65_536
_MAX_RELATIVE_DISTANCE = 0.5
"""Models that were initialised apart are at a distance of about 1.4 times their norm."""
_MAX_OFFSET_RATIO = 5
"""How much further the first checkpoint may be from the base model than any other checkpoint is from it."""


def hub_name(name: str) -> str:
    """A recorded model's name without the path of the Hub's cache, and without a suffix for quantisation."""
    cached = _HUB_CACHE_FOLDER.search(name)
    return _QUANTISED_SUFFIX.sub("", "/".join(cached.groups()) if cached else name)


def was_trained_quantised(folder: CheckpointFolder) -> bool:
    """Whether an adapter names a base model in 4 or 8 bits."""
    return bool(_QUANTISED_SUFFIX.search(folder.base_model))


def require_same_name(folder: CheckpointFolder, names: Sequence[str]) -> None:
    """Raise an error if an adapter names another base model. Shapes cannot tell two versions of one apart."""
    if not folder.base_model:
        return
    own, *accepted = (Path(hub_name(name)).name.casefold() for name in (folder.base_model, *names))
    if own not in accepted:
        raise UserError(
            f"The adapter in {folder.path} was trained on {folder.base_model}, not on {names[0]}. "
            f"{_CHOOSE_THE_BASE} If the two names are one model, add "
            f"`base_model: {folder.base_model}` to the arm."
        )


def require_same_shapes(folder: CheckpointFolder, base: TensorIndex) -> None:
    """Raise an error unless a checkpoint's tensors fit those of the base model's blocks."""
    own, of_base = block_tensors(folder.tensors), block_tensors(base)
    if folder.is_adapter:
        shapes = {name: _adapted_shape(own, name) for name in folder.adapted_weights}
    else:
        shapes = {name: sorted(tensor.shape) for name, tensor in own.items()}
        if missing := [name for name in of_base if name not in own and name.endswith(".weight")]:
            raise UserError(f"The model in {folder.path} has no weight {missing[0]}. {_CHOOSE_THE_BASE}")
    for name, shape in shapes.items():
        if name not in of_base or sorted(of_base[name].shape) != shape:
            problem = "another shape there" if name in of_base else "no place there"
            raise UserError(
                f"{folder.path} does not fit the base model: its weight {name} has {problem}. "
                f"{_CHOOSE_THE_BASE}"
            )


def require_trained(folder: CheckpointFolder, base: TensorIndex) -> None:
    """Raise an error if a checkpoint is the base model itself."""
    if folder.is_adapter:
        differs = any(tensor.read().any() for name, tensor in folder.tensors.items() if ".lora_B" in name)
    else:
        own, of_base = block_tensors(folder.tensors), block_tensors(base)
        differs = any(
            (own[name].read() != _rounded_like(of_base[name].read(), own[name])).any()
            for name in _matrices(own)
        )
    if not differs:
        raise UserError(
            f"The weights in {folder.path} are those of the base model, so there is no training to audit. "
            "Name the folders of the trained weights. An adapter that was merged in 16 bits may be lost."
        )


def require_same_start(folders: Sequence[CheckpointFolder], base: TensorIndex) -> None:
    """Raise an error if whole models are near each other and far from the base. The first is the earliest.

    A whole model does not record where its training started, so this is judged from a sample of its weights.
    """
    first = block_tensors(folders[0].tensors)
    matrices = _matrices(first)
    names = matrices[:: max(1, len(matrices) // _SAMPLED_MATRICES)]

    def sample(tensors: TensorIndex) -> np.ndarray:
        in_blocks = block_tensors(tensors)
        return np.concatenate(
            [_rounded_like(in_blocks[name].read(_SAMPLED_VALUES), first[name]) for name in names]
        )

    start, of_base = sample(folders[0].tensors), sample(base)
    offset = np.linalg.norm(start - of_base)
    spread = max((np.linalg.norm(sample(other.tensors) - start) for other in folders[1:]), default=np.inf)
    if offset > _MAX_RELATIVE_DISTANCE * np.linalg.norm(of_base) or offset > _MAX_OFFSET_RATIO * spread:
        raise UserError(
            f"The weights in {folders[0].path} are much further from the base model than from the other "
            f"checkpoints, so their training probably started from another model. {_CHOOSE_THE_BASE} If it "
            "did start from this one, add `base_model` with its name to the arm."
        )


def _adapted_shape(adapter: TensorIndex, weight: str) -> list[int]:
    """The sizes of the weight that an adapter's A and B fit. They are sorted, as GPT-2 transposes them."""
    down, up = (adapter.get(weight.replace(".weight", f".lora_{part}.weight")) for part in "AB")
    return sorted((up.shape[0], down.shape[1])) if down and up else []


def _matrices(tensors: TensorIndex) -> list[str]:
    return sorted(name for name, tensor in tensors.items() if len(tensor.shape) == 2 and tensor.is_float)


def _rounded_like(values: np.ndarray, stored: StoredTensor) -> np.ndarray:
    """The values as they would be after saving them in another tensor's type."""
    if stored.dtype == "F16":
        return values.astype(np.float16).astype(np.float32)
    if stored.dtype == "BF16":  # to the nearest, and to even on a tie
        bits = values.view(np.uint32)
        rounded: np.ndarray = ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)
        return rounded
    return values
