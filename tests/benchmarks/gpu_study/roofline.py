"""The model by which counts of work become an estimate of time on a GPU.

A kernel takes the longer of its arithmetic and its memory traffic, plus a fixed time for being a kernel.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from simulated_gpu.operations import tensors_in

KERNEL_SECONDS = 2e-6
"""On the GPU, for each kernel, also inside a CUDA graph."""
LAUNCH_SECONDS = 4e-6
"""On the host, for each launch. The simulated driver takes no time."""
BANDWIDTH_REACHED = 0.85
CACHE_SPEEDUP = 3
"""For a kernel that is no matrix product, and whose tensors fit in half of the L2 cache."""
PCIE_BYTES_PER_SECOND = 20e9


@dataclass(frozen=True)
class Roofline:
    """A card's published peaks, and the share of its tensor cores' peak that large products reach."""

    flops_16_bit: float
    flops_32_bit: float
    flops_reached: float
    bytes_per_second: float
    cache_bytes: int

    def seconds(self, work):
        bandwidth = self.bytes_per_second * BANDWIDTH_REACHED
        if not work.flops and work.bytes <= self.cache_bytes / 2:
            bandwidth *= CACHE_SPEEDUP
        peak = self.flops_32_bit if work.is_float32 else self.flops_16_bit
        on_card = max(work.flops / (peak * self.flops_reached), work.bytes / bandwidth)
        return on_card + work.bytes_over_pcie / PCIE_BYTES_PER_SECOND


ROOFLINES = {
    "rtx4080": Roofline(97.5e12, 48.7e12, 0.85, 717e9, 64 * 2**20),
    "h100": Roofline(989e12, 67e12, 0.65, 3350e9, 50 * 2**20),
}


class Work(NamedTuple):
    """What one operation does. Only matrix products and attention count as arithmetic."""

    flops: float = 0
    bytes: float = 0
    is_float32: bool = False
    bytes_over_pcie: float = 0


class DecodeBatch(NamedTuple):
    """What vLLM's current step holds. A CUDA graph's attention and adapters cost more or less by it."""

    cached_tokens: int
    attended_pairs: int
    adapters: int


_PRODUCTS = {"mm", "addmm", "addmm_", "bmm", "baddbmm"}
_READS_WHAT_IT_RETURNS = {"index", "index_select", "embedding", "gather"}
_WRITES_WHAT_IT_IS_GIVEN = {
    "index_put_",
    "_index_put_impl_",
    "index_add_",
    "index_fill_",
    "scatter_",
    "scatter_add_",
}
_WRITES_WITHOUT_READING = {"copy_", "fill_", "zero_", "rms_norm", "silu_and_mul"}


def size(tensors):
    """The bytes of the CUDA tensors among these. An element that is broadcast counts once."""
    total = 0
    for tensor in tensors_in(tensors):
        if tensor.is_cuda:
            count = tensor.element_size()
            for length, stride in zip(tensor.shape, tensor.stride(), strict=True):
                count *= length if stride else min(length, 1)
            total += count
    return total


def work_of(operation, arguments, options, result):
    """The operation's ``Work``, or a function that gives it for a ``DecodeBatch``."""
    schema, inputs = operation._schema, tensors_in([arguments, options])
    name = schema.name.partition("::")[2]
    if name in _PRODUCTS:
        left, right = tensors_in(arguments)[-2:]
        return Work(
            2 * left.numel() * right.shape[-1], size([arguments, result]), left.dtype == torch.float32
        )
    if name.startswith("_scaled_dot_product"):
        query, key = arguments[1:3] if "backward" in name else arguments[:2]
        products = 5 if "backward" in name else 2
        flops = products * query.numel() * key.shape[2]  # half of it is masked, and a product is 2 FLOPs
        return Work(flops, size([inputs, result]), query.dtype == torch.float32)
    if operation.namespace in ("_vllm_fa2_C", "_vllm_fa3_C"):
        return _paged_attention(*arguments[:2]) if "fwd" in name else Work()
    if name in ("lora_shrink", "lora_expand"):
        return _adapter(*arguments[:3])
    if name == "reshape_and_cache_flash":
        return Work(bytes=2 * size(arguments[:2]))
    if name == "rotary_embedding":
        return Work(bytes=2 * size(arguments[1:3]))
    if name in _READS_WHAT_IT_RETURNS:
        return Work(bytes=2 * size(result))
    if name in _WRITES_WHAT_IT_IS_GIVEN:
        return Work(bytes=3 * size(arguments[1:]))
    if name.endswith("_like"):
        return Work(bytes=size(result))
    if name in ("copy_", "_to_copy") and not all(each.is_cuda for each in tensors_in([inputs, result])):
        return Work(bytes_over_pcie=size(inputs) or size(result))
    if not schema.is_mutable:
        return Work(bytes=size([inputs, result]))
    pairs = zip(schema.arguments, arguments, strict=False)
    changed = [value for each, value in pairs if each.alias_info and each.alias_info.is_write]
    return Work(bytes=size(inputs) + (0 if name in _WRITES_WITHOUT_READING else size(changed)))


def _paged_attention(query, key_cache):
    per_token = 2 * key_cache.shape[-2] * key_cache.shape[-1] * key_cache.element_size()
    width, own = query.shape[-2] * query.shape[-1], 2 * size(query)
    return lambda batch: Work(4 * batch.attended_pairs * width, own + batch.cached_tokens * per_token)


def _adapter(inputs, weights, output):
    one_adapter = sum(each[0].numel() for each in weights)
    flops, moved = 2 * inputs.shape[-2] * one_adapter, size(inputs) + 2 * size(output)
    return lambda batch: Work(flops, moved + 2 * one_adapter * batch.adapters) if batch.adapters else Work()
