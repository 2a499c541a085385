"""A block taken apart, so that each head and MLP can be given an input of its own."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NoReturn

import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from shamrun.engine.circuits.runtime.hooked_model import (
    TOLERANCE,
    Activations,
    BlockCall,
    Hook,
    HookedModel,
    distance,
)
from shamrun.engine.core import UserError

Stream = Float[Tensor, "batch tokens d"]


class _Enough(Exception):
    """Ends a forward pass once what was wanted has been recorded."""


def _stop(_: Tensor) -> NoReturn:
    raise _Enough


class DecomposedBlock:
    def __init__(self, hooked_model: HookedModel) -> None:
        self.hooked_model = hooked_model
        self.is_parallel = bool(getattr(hooked_model.bridge.cfg, "parallel_attn_mlp", False))
        self.groups = getattr(hooked_model.bridge.cfg, "n_key_value_heads", None) or hooked_model.heads
        if len(hooked_model.sites) != 3 * hooked_model.layers or not self._adds_up():
            raise UserError(
                "This needs a model whose every layer adds its heads and its MLP straight into the residual "
                "stream, and this one does not. `shamrun patch` and `shamrun mediate` work on it."
            )

    def record(self, tokens: Int[Tensor, "batch tokens"], layers: int) -> Activations:
        """An ordinary run of the first ``layers``."""
        ending = [(("stream", layers), _stop)] * (layers < self.hooked_model.layers)
        with self.hooked_model.recording() as recorded, self.hooked_model.hooked(ending), suppress(_Enough):
            self.hooked_model.bridge.original_model.base_model(input_ids=tokens, use_cache=False)
        return recorded

    def attend(
        self, layer: int, stream: Stream, call: BlockCall, hooks: Iterable[tuple[tuple[str, int], Hook]] = ()
    ) -> Float[Tensor, "batch tokens heads d_head"]:
        hooked_model, site = self.hooked_model, ("head", layer)
        with (
            hooked_model.recording([site]) as recorded,
            hooked_model.hooked([*hooks, (site, _stop)]),
            suppress(_Enough),
        ):
            hooked_model.bridge.blocks[layer](stream, *call[0], **call[1])
        return recorded["head", layer]

    def write(self, layer: int, z: Float[Tensor, "batch tokens heads d_head"]) -> Stream:
        written: Tensor = self.hooked_model.projection(layer)(z.flatten(-2))
        return written

    def feed(self, layer: int, stream: Stream) -> Stream:
        block = self.hooked_model.bridge.blocks[layer]
        fed: Tensor = block.mlp(getattr(block, "ln2", block.ln1)(stream))
        return fed

    def normed(self, layer: int, stream: Stream) -> Stream:
        normed: Tensor = self.hooked_model.bridge.blocks[layer].ln1(stream)
        return normed

    def by_head(self, layer: int, which: str) -> tuple[Float[Tensor, "heads inputs outputs"], Tensor | None]:
        """A projection's weights and bias. Keys and values have one entry for each group of heads."""
        module: Any = self.hooked_model.projection(layer, which)
        weight = module.weight if isinstance(module, Conv1D) else module.weight.T
        if which == "o":
            return weight.unflatten(0, (self.hooked_model.heads, -1)), None
        count = self.hooked_model.heads if which == "q" else self.groups
        bias = None if module.bias is None else module.bias.view(count, 1, -1)
        return weight.unflatten(1, (count, -1)).transpose(0, 1), bias

    def logits(self, stream: Float[Tensor, "*tokens d"]) -> Float[Tensor, "*tokens vocabulary"]:
        return self.hooked_model.capped(self.hooked_model.unembed(self.hooked_model.norm(stream)))

    @torch.no_grad()
    def _adds_up(self) -> bool:
        hooked_model = self.hooked_model
        with hooked_model.capturing() as calls, hooked_model.recording() as recorded:
            expected = hooked_model.logits(hooked_model.test_tokens)
        stream = recorded["stream", 0]
        try:
            for layer in range(hooked_model.layers):
                middle = stream + self.write(layer, self.attend(layer, stream, calls[layer]))
                stream = middle + self.feed(layer, stream if self.is_parallel else middle)
        except (AttributeError, TypeError):  # the block has other parts
            return False
        return distance(self.logits(stream), expected) <= TOLERANCE
