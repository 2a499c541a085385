"""Has oneDNN work out large float32 matrix products on processors where torch's own choice is slow.

torch gives them to MKL, which leaves AVX-512 unused on AMD's processors and takes twice as long. Nearly
all of a job's time on a CPU is in these products. The choice rests on the processor and the shapes, and
never on a timing, so that a run stays the same bit for bit.
"""

import warnings
from functools import cache
from typing import Any

import torch
from torch import Tensor

_LEAST_WORK = 2**22
"""In multiplications. Below it, the millisecond that oneDNN takes to prepare a new shape is not won back."""


@cache
def choose() -> torch.library.Library | None:
    """For the rest of the process."""
    processor = torch.cpu.get_capabilities()
    return through_onednn() if "AMD" in processor["cpu_name"] and processor.get("avx512_f") else None


def through_onednn() -> torch.library.Library:
    """It holds, forward and backward, for as long as the result is kept."""
    stock_mm, stock_addmm = (torch.library.get_kernel(f"aten::{name}", "CPU") for name in ("mm", "addmm"))

    def mm(keys: torch.DispatchKeySet, left: Tensor, right: Tensor) -> Any:
        return _product(left, right, None) if _suits(left, right) else stock_mm.call_boxed(keys, left, right)

    def addmm(keys: torch.DispatchKeySet, bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Any:
        if not scales and bias.shape == right.shape[1:] and bias.dtype == left.dtype and _suits(left, right):
            return _product(left, right, bias.contiguous())
        return stock_addmm.call_boxed(keys, bias, left, right, **scales)

    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):  # that a kernel is overridden
        library.impl("mm", mm, "CPU", with_keyset=True)
        library.impl("addmm", addmm, "CPU", with_keyset=True)
    return library


def _suits(left: Tensor, right: Tensor) -> bool:
    return (
        left.dtype == right.dtype == torch.float32
        and left.ndim == right.ndim == 2
        and len(left) * right.numel() >= _LEAST_WORK
        and min(right.shape) > 1
        and (right.is_contiguous() or right.T.is_contiguous())
    )


def _product(left: Tensor, right: Tensor, bias: Tensor | None) -> Any:
    return torch.ops.mkldnn._linear_pointwise.default(left.contiguous(), right.T, bias, "none", [], "")
