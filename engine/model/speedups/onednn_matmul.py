"""Computes large float32 matrix products with oneDNN, on processors where torch's default is slow.

torch uses MKL, which does not use AVX-512 on AMD processors and takes twice as long there. On a CPU, a job
spends nearly all of its time in these products. The choice depends on the processor and the shapes, never on
a timing, so a run stays the same bit for bit.
"""

import warnings
from functools import cache
from typing import Any

import torch
from torch import Tensor

_MIN_MULTIPLICATIONS = 2**22
"""A smaller product does not win back the millisecond that oneDNN takes to prepare a new shape."""


@cache
def enable_if_faster() -> torch.library.Library | None:
    """Use oneDNN for the rest of the process, if the processor is an AMD one with AVX-512."""
    processor = torch.cpu.get_capabilities()
    if "AMD" in processor["cpu_name"] and processor.get("avx512_f"):
        return override_kernels()
    return None


def override_kernels() -> torch.library.Library:
    """Replace torch's CPU kernels for ``mm`` and ``addmm``, in forward and backward passes.

    The replacement lasts for as long as the returned object exists.
    """
    default_mm = torch.library.get_kernel("aten::mm", "CPU")
    default_addmm = torch.library.get_kernel("aten::addmm", "CPU")

    def mm(keys: torch.DispatchKeySet, left: Tensor, right: Tensor) -> Any:
        if _suits_onednn(left, right):
            return _onednn_product(left, right, None)
        return default_mm.call_boxed(keys, left, right)

    def addmm(keys: torch.DispatchKeySet, bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Any:
        is_linear_layer = not scales and bias.shape == right.shape[1:] and bias.dtype == left.dtype
        if is_linear_layer and _suits_onednn(left, right):
            return _onednn_product(left, right, bias.contiguous())
        return default_addmm.call_boxed(keys, bias, left, right, **scales)

    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):  # torch warns that a kernel is overridden
        library.impl("mm", mm, "CPU", with_keyset=True)
        library.impl("addmm", addmm, "CPU", with_keyset=True)
    return library


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    """Whether the product is large enough for oneDNN, and has a dtype and a layout that it handles well."""
    return (
        left.dtype == right.dtype == torch.float32
        and left.ndim == right.ndim == 2
        and len(left) * right.numel() >= _MIN_MULTIPLICATIONS
        and min(right.shape) > 1
        and (right.is_contiguous() or right.T.is_contiguous())
    )


def _onednn_product(left: Tensor, right: Tensor, bias: Tensor | None) -> Any:
    """Compute ``left @ right + bias``."""
    return torch.ops.mkldnn._linear_pointwise.default(left.contiguous(), right.T, bias, "none", [], "")
