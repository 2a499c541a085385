"""Lists and reads the tensors of safetensors files with NumPy, which the safetensors library cannot do for
bfloat16.
"""

import json
import math
import re
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shamrun.engine.core import UserError

_STORED_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_MAX_HEADER_BYTES = 100 * 1024**2
_BLOCK_NUMBER = re.compile(r"(?:^|\.)(\d+\..+)")
_NOT_TEXT = re.compile(r"vision|visual|audio|multi_modal|^mtp\.")


class StoredTensor(NamedTuple):
    """Where one tensor is on disk."""

    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    @property
    def is_float(self) -> bool:
        """Whether it has floats of 16 bits or more, and so is not quantised."""
        return self.dtype in _STORED_TYPES

    def read(self, limit: int | None = None) -> np.ndarray:
        """Its values in float32. With a ``limit``, only that many of the first ones, as a vector."""
        count = min(math.prod(self.shape), limit or math.inf)
        values = np.fromfile(self.file, _STORED_TYPES[self.dtype], int(count), offset=self.offset)
        if self.dtype == "BF16":  # the upper half of a float32
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return values.astype(np.float32).reshape(-1 if limit else self.shape)


TensorIndex = dict[str, StoredTensor]


def index_tensors(files: Iterable[Path]) -> TensorIndex:
    """The tensors of some safetensors files, by name. Only their headers are read."""
    return {name: tensor for file in files for name, tensor in _index_file(file).items()}


def name_in_block(name: str) -> str | None:
    """A tensor's name from its block's number on, such as ``3.mlp.up_proj.weight``.

    Tools differ in what comes before that. It is ``None`` outside the blocks of the text model.
    """
    match = _BLOCK_NUMBER.search(name)
    return match[1] if match and not _NOT_TEXT.search(name) else None


def block_tensors(tensors: TensorIndex) -> TensorIndex:
    """The tensors inside the text model's blocks, by ``name_in_block``."""
    return {short_name: tensor for name, tensor in tensors.items() if (short_name := name_in_block(name))}


def _index_file(file: Path) -> TensorIndex:
    damaged = UserError(f"{file} is cut short, or is not a safetensors file. Copy it again.")
    try:
        with file.open("rb") as stream:
            (length,) = struct.unpack("<Q", stream.read(8))
            header = json.loads(stream.read(min(length, _MAX_HEADER_BYTES)))
        header.pop("__metadata__", None)
        if 8 + length + max(entry["data_offsets"][1] for entry in header.values()) > file.stat().st_size:
            raise damaged
        return {
            name: StoredTensor(
                file, 8 + length + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"])
            )
            for name, entry in header.items()
        }
    except (struct.error, ValueError, KeyError, TypeError, AttributeError):
        raise damaged from None
