"""Reads and writes safetensors files without making a second copy of the tensors in CPU memory."""

import json
import struct
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

_DTYPE_NAMES = {torch.float32: "F32", torch.bfloat16: "BF16", torch.float16: "F16", torch.uint8: "U8"}


def write_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    """Write a safetensors file, one tensor at a time, from any device.

    The library would first copy all tensors to the CPU. For full weights and their optimizer state, that
    takes several times the model's size. Here a full disk also raises ``OSError``, and the umask applies.
    """
    # Larger elements come first, so that every tensor is aligned.
    ordered = sorted(tensors.items(), key=lambda entry: (-entry[1].element_size(), entry[0]))
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in ordered:
        start = end
        end += tensor.nbytes
        header[name] = {
            "dtype": _DTYPE_NAMES[tensor.dtype],
            "shape": list(tensor.shape),
            "data_offsets": [start, end],
        }
    header_bytes = json.dumps(header).encode()
    header_bytes += b" " * (-len(header_bytes) % 8)  # pad to a multiple of 8
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header_bytes)) + header_bytes)
        for _, tensor in ordered:
            file.write(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)


def read_tensors(path: Path) -> dict[str, Tensor] | None:
    """Read a safetensors file. Return ``None`` if it is missing or damaged."""
    try:
        return load_file(path)
    except (FileNotFoundError, SafetensorError):
        return None
