"""Runs the attention and the MLP of a transformer block separately, so that each can get its own input."""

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
    HookedModel,
    PlacedHook,
    relative_error,
)
from shamrun.engine.core import UserError

ResidualStream = Float[Tensor, "batch tokens d_model"]


class _StopForward(Exception):
    """Ends a forward pass once the wanted activations have been cached."""


def _stop_forward(_: Tensor) -> NoReturn:
    raise _StopForward


class DecomposedBlock:
    """The parts of a model's blocks as separate functions, for any layer.

    It refuses a model whose residual stream is not the plain sum of the outputs of its heads and MLPs.
    """

    def __init__(self, hooked_model: HookedModel) -> None:
        self.hooked_model = hooked_model
        self.is_parallel = bool(getattr(hooked_model.bridge.cfg, "parallel_attn_mlp", False))
        """Whether a layer's MLP reads the same stream as its heads, as in GPT-NeoX."""
        has_all_sites = len(hooked_model.sites) == 3 * hooked_model.n_layers
        if not has_all_sites or not self._reproduces_logits():
            raise UserError(
                "This needs a model whose every layer adds its heads and its MLP straight into the residual "
                "stream, and this one does not. `shamrun patch` and `shamrun mediate` work on it."
            )

    def run_with_cache(self, tokens: Int[Tensor, "batch tokens"], n_layers: int) -> Activations:
        """Run the first ``n_layers`` layers as usual, and return their activations."""
        hooked_model = self.hooked_model
        hooks = [(("stream", n_layers), _stop_forward)] if n_layers < hooked_model.n_layers else []
        with hooked_model.cache_activations() as cache, hooked_model.hooks(hooks), suppress(_StopForward):
            hooked_model.run_without_unembedding(tokens)
        return cache

    def attention_z(
        self, layer: int, stream: ResidualStream, call: BlockCall, hooks: Iterable[PlacedHook] = ()
    ) -> Float[Tensor, "batch tokens heads d_head"]:
        """Each head's output on this stream, before the output projection."""
        hooked_model = self.hooked_model
        site = ("head", layer)
        args, kwargs = call
        with (
            hooked_model.cache_activations([site]) as cache,
            hooked_model.hooks([*hooks, (site, _stop_forward)]),
            suppress(_StopForward),
        ):
            hooked_model.bridge.blocks[layer](stream, *args, **kwargs)
        return cache["head", layer]

    def attention_out(self, layer: int, z: Float[Tensor, "batch tokens heads d_head"]) -> ResidualStream:
        """What the heads add to the residual stream: the output projection of ``z``."""
        output: Tensor = self.hooked_model.projection(layer)(z.flatten(-2))
        return output

    def mlp_out(self, layer: int, stream: ResidualStream) -> ResidualStream:
        """What the MLP adds to the residual stream when it reads this one."""
        block = self.hooked_model.bridge.blocks[layer]
        output: Tensor = block.mlp(getattr(block, "ln2", block.ln1)(stream))
        return output

    def attention_norm(self, layer: int, stream: ResidualStream) -> ResidualStream:
        """The stream after the norm in front of the layer's heads."""
        normed: Tensor = self.hooked_model.bridge.blocks[layer].ln1(stream)
        return normed

    def weights_by_head(
        self, layer: int, which: str
    ) -> tuple[Float[Tensor, "heads inputs outputs"], Tensor | None]:
        """The weight and bias of the projection ``q``, ``k``, ``v`` or ``o``, split by head.

        Keys and values have one entry per group of heads that shares them. The bias of ``o`` is left out.
        """
        hooked_model = self.hooked_model
        module: Any = hooked_model.projection(layer, which)
        weight = module.weight if isinstance(module, Conv1D) else module.weight.T
        if which == "o":
            return weight.unflatten(0, (hooked_model.n_heads, -1)), None
        count = hooked_model.n_heads if which == "q" else hooked_model.n_key_value_heads
        bias = None if module.bias is None else module.bias.view(count, 1, -1)
        return weight.unflatten(1, (count, -1)).transpose(0, 1), bias

    def logits(self, stream: Float[Tensor, "*tokens d_model"]) -> Float[Tensor, "*tokens vocabulary"]:
        """The logits for a residual stream after the last layer."""
        return self.hooked_model.softcap(self.hooked_model.unembed(self.hooked_model.norm(stream)))

    @torch.no_grad()
    def _reproduces_logits(self) -> bool:
        """Whether adding up the separate parts gives the model's real logits."""
        hooked_model = self.hooked_model
        with hooked_model.capture_block_calls() as calls, hooked_model.cache_activations() as cache:
            expected = hooked_model.logits(hooked_model.test_tokens)
        stream = cache["stream", 0]
        try:
            for layer in range(hooked_model.n_layers):
                resid_mid = stream + self.attention_out(layer, self.attention_z(layer, stream, calls[layer]))
                stream = resid_mid + self.mlp_out(layer, stream if self.is_parallel else resid_mid)
        except (AttributeError, TypeError):  # the block is built from other parts
            return False
        return relative_error(self.logits(stream), expected) <= TOLERANCE
