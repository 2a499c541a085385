"""The device that this job runs on, and its memory."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from shamrun.engine.core import UserError, machine

_HEADROOM = 0.03
"""The share of a GPU that is left free, for a desktop or another user whose needs grow a little."""


def job_device() -> str:
    """``cuda`` or ``cpu``."""
    if (gpu := machine.usable_gpu()) is None:
        return "cpu"
    if not torch.cuda.is_available():
        raise UserError(
            f"torch {torch.__version__} cannot use the {gpu.name} with driver {gpu.driver}. Update "
            "the driver, or install a torch that matches it. To use the CPU, "
            "set CUDA_VISIBLE_DEVICES to nothing."
        )
    # From the H100 on, torch prefers cuDNN's attention, which makes a new plan for every new length.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return "cuda"


def card_bytes() -> int:
    """The GPU's memory. A cap that torch has been given counts as its size."""
    return int(torch.cuda.mem_get_info()[1] * torch.cuda.get_per_process_memory_fraction())


def free_bytes() -> int:
    """The GPU memory that this job can still take."""
    torch.cuda.empty_cache()
    free = torch.cuda.mem_get_info()[0]
    if torch.cuda.get_device_properties(0).is_integrated:  # CUDA counts the host's file cache as used
        free = psutil.virtual_memory().available
    return max(0, min(free, card_bytes() - torch.cuda.memory_reserved()) - int(_HEADROOM * card_bytes()))


@contextmanager
def memory_capped() -> Iterator[None]:
    """Hold torch to ``free_bytes``. Its cache of freed blocks would otherwise grow until the GPU is full."""
    before = torch.cuda.get_per_process_memory_fraction()
    allowed = free_bytes() + torch.cuda.memory_reserved()
    torch.cuda.set_per_process_memory_fraction(min(before, allowed / torch.cuda.mem_get_info()[1]))
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(before)


def is_out_of_memory(error: BaseException) -> bool:
    """On a GPU, or on the CPU, where torch raises a plain ``RuntimeError``."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)


class NotFiniteError(UserError):
    """A model's output or gradient holds a NaN or an infinity."""


def not_finite_error(what: str, dtype: str) -> NotFiniteError:
    """The error for a NaN or an infinity, with the fix that suits the weights' type."""
    if dtype == "float16":
        return NotFiniteError(
            f"{what} is not finite, probably because the model overflows float16. Set `dtype: float32` under "
            "model, or use a GPU that has bfloat16. If earlier steps were fine, lower the learning rate."
        )
    return NotFiniteError(f"{what} is not finite. Lower the learning rate, or set model.dtype: float32.")
