"""Faster forms of two small layers, which give the same values within rounding.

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
    """The forward pass of a LoRA layer, with the update added in place and in the base model's type.

    PEFT converts the input and the output to float32, and adds the update in three more operations. Here the
    adapter's parameters stay in float32, and only their small copies are converted.
    """

    def __init__(self, layer: LoraLinear) -> None:
        self._layer, self._base, self._scale = layer, layer.base_layer, layer.scaling["default"]
        self._down, self._up = layer.lora_A.default.weight, layer.lora_B.default.weight
        self.held: tuple[Tensor, Tensor] | None = None

    def converted(self) -> tuple[Tensor, Tensor]:
        return self._down.to(self._base.weight.dtype), self._up.to(self._base.weight.dtype)

    def __call__(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2)
        output: Tensor = self._base(rows)
        if not self._layer.disable_adapters:
            down, up = self.held or self.converted()
            if output._is_view():  # GPT-2's is, and changing a view in place slows the backward pass
                output = output.clone()
            output.addmm_(functional.linear(rows, down), up.T, alpha=self._scale)
        return output.view(*x.shape[:-1], -1)


def fuse_adapter(model: nn.Module) -> None:
    """Give each LoRA layer of the model the faster forward pass."""
    for layer in model.modules():
        if type(layer) is LoraLinear:
            layer.forward = _FusedLora(layer)


@contextmanager
def adapter_converted_once(model: nn.Module) -> Iterator[None]:
    """For sampling, during which the adapter does not change: saves two operations a layer for each token."""
    layers = [layer.forward for layer in model.modules() if isinstance(layer.forward, _FusedLora)]
    for layer in layers:
        layer.held = layer.converted()
    try:
        yield
    finally:
        for layer in layers:
            layer.held = None


def fuse_norms(network: nn.Module) -> None:
    """Give torch's single RMS norm kernel to each norm that is found to compute the same."""
    for module in network.modules():
        epsilon, weight = getattr(module, "variance_epsilon", None), getattr(module, "weight", None)
        if type(module).__name__.endswith("RMSNorm") and epsilon and isinstance(weight, Tensor):
            fused = partial(functional.rms_norm, normalized_shape=weight.shape, weight=weight, eps=epsilon)
            if weight.ndim == 1 and _agree(module, fused, weight):
                module.forward = fused


@torch.no_grad()
def _agree(plain: nn.Module, fused: partial[Tensor], weight: Tensor) -> bool:
    if len(inspect.signature(plain.forward).parameters) != 1:  # a gated norm has a second input
        return False
    values = torch.linspace(-1, 3, len(weight), device=weight.device).to(weight.dtype)[None]
    expected, found = plain(values), fused(values)
    rounding = 4 * torch.finfo(weight.dtype).eps
    return expected.dtype == found.dtype and torch.allclose(expected, found, rtol=rounding, atol=1e-6)
