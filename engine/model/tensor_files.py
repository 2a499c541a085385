"""Reads and writes safetensors files without a second copy of them in the host's memory."""

import json
import struct
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

_TYPES = {torch.float32: "F32", torch.bfloat16: "BF16", torch.float16: "F16", torch.uint8: "U8"}


def write_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    """Write one tensor at a time, from any device.

    The library would first gather all of them on the host, which for full weights and their optimizer state
    takes several times the model's size. Here a full disk is also an ``OSError``, and the umask applies.
    """
    # Larger elements come first, so that every tensor is aligned.
    ordered = sorted(tensors.items(), key=lambda entry: (-entry[1].element_size(), entry[0]))
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in ordered:
        start, end = end, end + tensor.nbytes
        header[name] = {"dtype": _TYPES[tensor.dtype], "shape": [*tensor.shape], "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for _, tensor in ordered:
            file.write(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)


def read_tensors(path: Path) -> dict[str, Tensor] | None:
    """The file's tensors, or ``None`` if it is missing or damaged."""
    try:
        return load_file(path)
    except (FileNotFoundError, SafetensorError):
        return None
