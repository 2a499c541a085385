"""Splits what training changed into parts, and builds the weights with or without one of them."""

import re

import numpy as np
import torch
from torch import Tensor

from shamrun.engine.circuits.ablation.request import UpdatePart
from shamrun.engine.model import Weights, adapters

_MODULE_PATTERNS = {
    "attention": re.compile(r"\.\d+\.(self_attn|attn|attention|self_attention|linear_attn)\."),
    "mlp": re.compile(r"\.\d+\.(mlp|feed_forward|ffn|block_sparse_moe|fc1|fc2)\."),
}
_LAYER_GROUPS = 4
_FULL_UPDATE_RANKS = (1, 8, 64)
Selection = tuple[tuple[str, ...], int]
"""The names of the tensors that are kept, and a number of top ranks to keep or, if negative, to remove."""


class TrainedUpdate:
    """The difference between a checkpoint and its base model: a LoRA adapter, or a change of all weights."""

    def __init__(self, trained: Weights, base: Weights | None) -> None:
        """``base`` has the base model's weights, and is ``None`` for an adapter."""
        self._trained = trained
        self._base = base
        # An adapter's update is B times A, so setting B to zero removes it.
        self.names = tuple(name for name in trained if base is not None or ".lora_B" in name)

    def parts(self) -> list[UpdatePart]:
        """The parts to test. They depend on which weights could be trained, and not on their values."""
        layers = sorted({number for number in map(adapters.block_number, self.names) if number is not None})
        parts = [UpdatePart(kind="attention"), UpdatePart(kind="mlp"), UpdatePart(kind="outside")]
        parts = [part for part in parts if 0 < len(self._names_in(part)) < len(self.names)]
        parts += [UpdatePart(kind="ranks", rank=rank) for rank in self._ranks_to_test()]
        if len(layers) >= 2 * _LAYER_GROUPS:
            groups = np.array_split(layers, _LAYER_GROUPS)
            parts += [UpdatePart(kind="layers", layers=tuple(group.tolist())) for group in groups]
        return parts + [UpdatePart(kind="layer", layers=(layer,)) for layer in layers]

    def selection(self, part: UpdatePart, keep: bool) -> Selection:
        """What remains of the update with only this part, or without it. Equal selections are scored once."""
        if part.kind == "ranks":
            return self.names, part.rank if keep else -part.rank
        in_part = self._names_in(part)
        return tuple(name for name in self.names if (name in in_part) == keep), 0

    def weights(self, selection: Selection) -> Weights | None:
        """The checkpoint's weights with only this much of the update, or ``None`` for the base model."""
        kept, rank = selection
        if not kept:
            return None
        weights = dict(self._trained)
        for name in set(self.names) - set(kept):
            weights[name] = self._base[name] if self._base else torch.zeros_like(weights[name])
        for name in kept if rank else ():
            if self._base:
                weights[name] = _split_full_update(self._base[name], weights[name], rank)
            else:
                weights[name] = _split_lora_update(weights[name], weights[_lora_a_name(name)], rank)
        return None if adapters.is_zero_adapter(weights) else weights

    def _names_in(self, part: UpdatePart) -> set[str]:
        if part.kind in _MODULE_PATTERNS:
            return set(filter(_MODULE_PATTERNS[part.kind].search, self.names))
        layers = part.layers or (None,)
        return {name for name in self.names if adapters.block_number(name) in layers}

    def _ranks_to_test(self) -> list[int]:
        if self._base:
            largest = max(min(tensor.shape) for tensor in self._trained.values() if tensor.ndim == 2)
            return [rank for rank in _FULL_UPDATE_RANKS if rank < largest]
        lora_rank = self._trained[self.names[0]].shape[1]
        return [rank for rank in ((1, 2, 4) if lora_rank <= 16 else (1, 4, 16)) if rank < lora_rank]


def _lora_a_name(name: str) -> str:
    return name.replace(".lora_B", ".lora_A")


def _split_lora_update(lora_b: Tensor, lora_a: Tensor, rank: int) -> Tensor:
    """The B whose product with A is the top ``rank`` singular directions of BA or, if negative, the rest."""
    # With A = (QR)ᵀ, the large matrix BA has the left singular vectors of the small one BRᵀ.
    triangle = torch.linalg.qr(lora_a.T.float()).R
    directions = torch.linalg.svd(lora_b.float() @ triangle.T, full_matrices=False).U[:, : abs(rank)]
    top: Tensor = (directions @ (directions.T @ lora_b.float())).to(lora_b.dtype)
    return top if rank > 0 else lora_b - top


def _split_full_update(base: Tensor, trained: Tensor, rank: int) -> Tensor:
    """The base weight plus the top ``rank`` singular directions of its update or, if negative, the rest.

    The directions come from a randomised SVD. The update of a vector, such as a bias, counts as the rest.
    """
    update = trained.float() - base.float()
    top = torch.zeros_like(update)
    if update.ndim == 2:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            left, values, right = torch.svd_lowrank(update, q=min(2 * abs(rank) + 8, *update.shape), niter=4)
        top = (left * values)[:, : abs(rank)] @ right[:, : abs(rank)].T
    return (base + top if rank > 0 else trained - top).to(trained.dtype)
