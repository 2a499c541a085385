"""Caches the output of the transformer blocks below an adapter, which training does not change.

The forward passes of the reference model and of the policy share that output, and so do the evals of a run's
checkpoints.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from shamrun.engine.model.speedups.prefix_tree import PrefixTree

MAX_CACHE_BYTES = 256 * 1024**2


class FrozenLayerCache:
    """Holds the output of the last frozen block, for each prefix tree that has been run."""

    def __init__(self) -> None:
        self._outputs: dict[object, Tensor] = {}
        self._cached_bytes = 0

    def attach(self, network: PreTrainedModel, frozen_blocks: int) -> None:
        """Make the network's first ``frozen_blocks`` blocks use this cache."""
        block_count = network.config.get_text_config().num_hidden_layers
        block_lists = (
            module
            for module in network.base_model.modules()
            if isinstance(module, nn.ModuleList) and len(module) == block_count
        )
        blocks: Any = next(block_lists, [])
        for number, block in enumerate(blocks[:frozen_blocks], 1):
            is_last = number == frozen_blocks
            block.forward = partial(self._cached_forward, block.forward, is_last)

    def clear(self) -> None:
        """Remove all cached outputs."""
        self._outputs = {}
        self._cached_bytes = 0

    def _cached_forward(self, forward: Any, is_last: bool, *arguments: Any, **options: Any) -> Any:
        """Run one frozen block, or skip it if the last frozen block's output for this tree is cached."""
        tree: PrefixTree | None = options.get("prefix_tree")
        if tree is None or options.get("use_cache", True):  # a KV cache needs every block's keys
            return forward(*arguments, **options)
        if tree.key in self._outputs:
            # The earlier blocks pass their input on, and the last one ignores it.
            return self._outputs[tree.key].clone() if is_last else arguments[0]
        with torch.no_grad():
            output = forward(*arguments, **options)
        if is_last and isinstance(output, Tensor) and self._cached_bytes + output.nbytes <= MAX_CACHE_BYTES:
            self._outputs[tree.key] = output.clone()
            self._cached_bytes += output.nbytes
        return output
