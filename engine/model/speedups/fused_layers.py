"""Faster forward passes for LoRA layers and RMS norms, which give the same values within rounding.

A large matrix product is limited by arithmetic, but these layers are limited by the memory that they read
and write. In their plain forms they take about a third of a training pass on a GPU.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn
from torch.nn import functional


class _FusedLora:
    """The forward pass of a LoRA layer, with the update added in place and in the base model's dtype.

    PEFT converts the input and the output to float32, and adds the update in three more operations. Here the
    adapter's parameters stay in float32, and only their small copies are converted.
    """

    def __init__(self, layer: LoraLinear) -> None:
        self._layer = layer
        self._base = layer.base_layer
        self._scale = layer.scaling["default"]
        self._down = layer.lora_A.default.weight
        self._up = layer.lora_B.default.weight
        self.cached_matrices: tuple[Tensor, Tensor] | None = None
        """The result of ``convert_matrices``, while the adapter is known not to change."""

    def convert_matrices(self) -> tuple[Tensor, Tensor]:
        """Convert the adapter's A and B matrices to the base layer's dtype."""
        return self._down.to(self._base.weight.dtype), self._up.to(self._base.weight.dtype)

    def __call__(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2)
        output: Tensor = self._base(rows)
        if not self._layer.disable_adapters:
            down, up = self.cached_matrices or self.convert_matrices()
            if output._is_view():  # as in GPT-2; changing a view in place slows the backward pass
                output = output.clone()
            output.addmm_(functional.linear(rows, down), up.T, alpha=self._scale)
        return output.view(*x.shape[:-1], -1)


def fuse_adapter(model: nn.Module) -> None:
    """Give each LoRA layer of the model the faster forward pass."""
    for layer in model.modules():
        if type(layer) is LoraLinear:
            layer.forward = _FusedLora(layer)


@contextmanager
def cache_converted_adapter(model: nn.Module) -> Iterator[None]:
    """Convert the adapter to the model's dtype only once, while this context lasts.

    This is for sampling, when the adapter does not change. It saves two operations per layer and token.
    """
    layers = [layer.forward for layer in model.modules() if isinstance(layer.forward, _FusedLora)]
    for layer in layers:
        layer.cached_matrices = layer.convert_matrices()
    try:
        yield
    finally:
        for layer in layers:
            layer.cached_matrices = None


def fuse_norms(network: nn.Module) -> None:
    """Replace each RMS norm's forward pass with torch's fused kernel, if that gives the same output."""
    for module in network.modules():
        epsilon = getattr(module, "variance_epsilon", None)
        weight = getattr(module, "weight", None)
        if type(module).__name__.endswith("RMSNorm") and epsilon and isinstance(weight, Tensor):
            fused = partial(functional.rms_norm, normalized_shape=weight.shape, weight=weight, eps=epsilon)
            if weight.ndim == 1 and _give_same_output(module, fused, weight):
                module.forward = fused


@torch.no_grad()
def _give_same_output(plain: nn.Module, fused: partial[Tensor], weight: Tensor) -> bool:
    """Whether a norm and its fused form agree on a test input, within rounding."""
    if len(inspect.signature(plain.forward).parameters) != 1:  # a gated norm has a second input
        return False
    values = torch.linspace(-1, 3, len(weight), device=weight.device).to(weight.dtype)[None]
    expected = plain(values)
    actual = fused(values)
    rounding = 4 * torch.finfo(weight.dtype).eps
    return expected.dtype == actual.dtype and torch.allclose(expected, actual, rtol=rounding, atol=1e-6)
