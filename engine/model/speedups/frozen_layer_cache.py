"""Remembers the output of the blocks below an adapter, which no training changes.

So the reference's pass and the policy's share them, and so do the evals of a run's checkpoints.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from shamrun.engine.model.speedups.prefix_tree import PrefixTree

MOST_BYTES = 256 * 1024**2


class FrozenLayerCache:
    def __init__(self) -> None:
        self._outputs: dict[object, Tensor] = {}
        self._bytes = 0

    def attach(self, network: PreTrainedModel, frozen: int) -> None:
        """``frozen`` is the number of blocks below the first that is trained."""
        count = network.config.get_text_config().num_hidden_layers
        stacks = (m for m in network.base_model.modules() if isinstance(m, nn.ModuleList) and len(m) == count)
        for number, block in enumerate(next(stacks, [])[:frozen], 1):
            block.forward = partial(self._forward, block.forward, number == frozen)

    def forget(self) -> None:
        self._outputs, self._bytes = {}, 0

    def _forward(self, forward: Any, is_last: bool, *arguments: Any, **options: Any) -> Any:
        tree: PrefixTree | None = options.get("prefix_tree")
        if tree is None or options.get("use_cache", True):  # the cache needs every block's keys
            return forward(*arguments, **options)
        if tree.key in self._outputs:
            return self._outputs[tree.key].clone() if is_last else arguments[0]
        with torch.no_grad():
            output = forward(*arguments, **options)
        if is_last and isinstance(output, Tensor) and self._bytes + output.nbytes <= MOST_BYTES:
            self._outputs[tree.key] = output.clone()
            self._bytes += output.nbytes
        return output
