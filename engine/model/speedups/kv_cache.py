"""A cache of keys and values with room to grow. The stock one copies all of itself at every token."""

from typing import Any

from jaxtyping import Float, Int
from torch import Tensor
from transformers import DynamicLayer

_ROOM = 64
States = Float[Tensor, "rows heads tokens width"]


class PreallocatedKVCache(DynamicLayer):
    def __init__(self) -> None:
        super().__init__()
        self._stores: list[Tensor] = []
        self._length = 0

    def update(self, keys: States, values: States, *_: Any, **__: Any) -> tuple[States, States]:
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
        start, self._length = self._length, self._length + keys.shape[2]
        if not self._stores or self._length > self._stores[0].shape[2]:
            old = self._stores
            self._stores = [
                new.new_empty(*new.shape[:2], self._length + _ROOM, new.shape[3]) for new in (keys, values)
            ]
            for store, earlier in zip(self._stores, old, strict=False):
                store[:, :, :start] = earlier[:, :, :start]
        for store, new in zip(self._stores, (keys, values), strict=True):
            store[:, :, start : self._length] = new
        return self._show()

    def fill(self, rows: slice, keys: States, values: States, total_rows: int) -> None:
        """Write the prompts of some rows, which are padded to the same length as those of all the others."""
        if not self._stores:
            self.lazy_initialization(keys, values)
            self._length = keys.shape[2]
            self._stores = [
                new.new_empty(total_rows, new.shape[1], self._length + _ROOM, new.shape[3])
                for new in (keys, values)
            ]
            self._show()
        self.keys[rows], self.values[rows] = keys, values

    def reorder_cache(self, rows: Int[Tensor, " kept"]) -> None:
        self._stores = [store.index_select(0, rows) for store in self._stores]
        self._show()

    def _show(self) -> tuple[States, States]:
        self.keys, self.values = (store[:, :, : self._length] for store in self._stores)
        return self.keys, self.values
