"""A KV cache with spare capacity. The one in transformers copies all of its contents at every token."""

from typing import Any

from jaxtyping import Float, Int
from torch import Tensor
from transformers import DynamicLayer

_SPARE_TOKENS = 64
"""The number of tokens that can be appended before the buffers must grow again."""
KVStates = Float[Tensor, "rows heads tokens width"]


class PreallocatedKVCache(DynamicLayer):
    """The keys and values of one layer, as views of buffers that have room for more tokens."""

    def __init__(self) -> None:
        super().__init__()
        self._buffers: list[Tensor] = []
        """The buffer for the keys and the one for the values. The list is empty before the first write."""
        self._length = 0

    def update(self, keys: KVStates, values: KVStates, *_: Any, **__: Any) -> tuple[KVStates, KVStates]:
        """Append the keys and values of new tokens, and return those of all tokens."""
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
        start = self._length
        self._length += keys.shape[2]
        if not self._buffers or self._length > self._buffers[0].shape[2]:
            old_buffers = self._buffers
            self._allocate(keys, values, len(keys))
            for buffer, old_buffer in zip(self._buffers, old_buffers, strict=False):
                buffer[:, :, :start] = old_buffer[:, :, :start]
        for buffer, states in zip(self._buffers, (keys, values), strict=True):
            buffer[:, :, start : self._length] = states
        return self._update_views()

    def write_prompts(self, rows: slice, keys: KVStates, values: KVStates, total_rows: int) -> None:
        """Write the prompts' keys and values for some rows. All rows must be padded to the same length."""
        if not self._buffers:
            self.lazy_initialization(keys, values)
            self._length = keys.shape[2]
            self._allocate(keys, values, total_rows)
            self._update_views()
        self.keys[rows] = keys
        self.values[rows] = values

    def reorder_cache(self, rows: Int[Tensor, " selected"]) -> None:
        """Keep only these rows, in this order. A row may be repeated."""
        self._buffers = [buffer.index_select(0, rows) for buffer in self._buffers]
        self._update_views()

    def _allocate(self, keys: KVStates, values: KVStates, row_count: int) -> None:
        """Make new, empty buffers for states like these."""
        self._buffers = [
            states.new_empty(row_count, states.shape[1], self._length + _SPARE_TOKENS, states.shape[3])
            for states in (keys, values)
        ]

    def _update_views(self) -> tuple[KVStates, KVStates]:
        """Point ``keys`` and ``values``, which transformers reads, at the filled part of the buffers."""
        self.keys, self.values = (buffer[:, :, : self._length] for buffer in self._buffers)
        return self.keys, self.values
