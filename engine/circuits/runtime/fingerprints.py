"""Fingerprints of each component's weights, which show the components in which two models differ."""

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from shamrun.engine.circuits.components import EMBED, NORM, UNEMBED, Component
from shamrun.engine.circuits.runtime.hooked_model import HookedModel


@torch.no_grad()
def weight_fingerprints(hooked_model: HookedModel) -> dict[Component, tuple[float, ...]]:
    """A few checksums of each component's current weights, including the norm in front of it."""
    bridge = hooked_model.bridge
    fingerprints = {
        EMBED: _module_checksums(bridge.embed, getattr(bridge, "pos_embed", None)),
        NORM: _module_checksums(hooked_model.norm),
        UNEMBED: _module_checksums(hooked_model.unembed),
    }
    for kind, layer in hooked_model.sites:
        block = bridge.blocks[layer]
        if kind == "mlp":
            fingerprints[Component(kind, layer)] = _module_checksums(block.mlp, getattr(block, "ln2", None))
        elif kind == "head":
            norms = _module_checksums(
                getattr(block, "ln1", None),
                getattr(block.attn, "q_norm", None),
                getattr(block.attn, "k_norm", None),
            )
            for head, projections in enumerate(_head_checksums(hooked_model, layer)):
                fingerprints[Component(kind, layer, head)] = (*norms, *projections)
    return fingerprints


def _module_checksums(*modules: nn.Module | None) -> tuple[float, ...]:
    checksums: list[float] = []
    for module in modules:
        if module is not None:
            for weight in module.parameters():
                checksums += _row_checksums(weight.reshape(1, -1))[0]
    return tuple(checksums)


def _head_checksums(hooked_model: HookedModel, layer: int) -> list[list[float]]:
    """For each head, the checksums of its slices of the query, key, value and output projections."""
    n_heads = hooked_model.n_heads
    checksums: list[list[float]] = [[] for _ in range(n_heads)]
    for which in "qkvo":
        module = hooked_model.projection(layer, which)
        # Heads split the outputs of q, k and v, but the inputs of o. Conv1D stores its weight transposed.
        heads_split_columns = isinstance(module, Conv1D) != (which == "o")
        for name, parameter in module.named_parameters():
            if which == "o" and name == "bias":
                n_slices = 1  # all heads share it
            elif which in "kv":
                n_slices = hooked_model.n_key_value_heads
            else:
                n_slices = n_heads
            rows = parameter.T if name == "weight" and heads_split_columns else parameter
            by_slice = _row_checksums(rows.reshape(n_slices, -1))
            for head in range(n_heads):
                checksums[head] += by_slice[head * n_slices // n_heads]
    return checksums


def _row_checksums(rows: Tensor) -> list[list[float]]:
    """For each row: its sum, its norm, and the sum of every third element."""
    stacked = torch.stack(
        [rows.sum(dim=1), torch.linalg.vector_norm(rows, dim=1), rows[:, 1::3].sum(dim=1)], dim=1
    )
    checksums: list[list[float]] = stacked.tolist()
    return checksums
