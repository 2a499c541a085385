"""Lets the trainer use vLLM's copy of the frozen weights, so that the GPU holds them once.

vLLM has its own names, and stacks some matrices, such as the query, key and value projections. So weights
are matched by their values. A weight with no exact match keeps its own copy.
"""

import torch
from torch import Tensor, nn

from shamrun.engine.model.adapters import block_number


@torch.no_grad()
def share_weights(network: nn.Module, served: nn.Module) -> None:
    """Point each matrix of ``network`` at the equal rows of a matrix in ``served``, on that one's device."""
    unclaimed: dict[int | None, list[Tensor]] = {}
    for name, stored in served.named_parameters():
        if stored.ndim == 2 and stored.is_contiguous() and not stored.is_inference():
            unclaimed.setdefault(block_number(name), []).append(stored.data)
    for name, weight in network.named_parameters():
        candidates = unclaimed.get(block_number(name), []) if weight.ndim == 2 else []
        for number, matrix in enumerate(candidates):
            rows = matrix[: len(weight)]
            if (rows.shape, rows.dtype) == (weight.shape, weight.dtype) and _are_equal(rows, weight):
                weight.data, candidates[number] = rows, matrix[len(weight) :]
                break


def _are_equal(served: Tensor, weight: Tensor) -> bool:
    """Compared in parts, since the GPU may have no room for a second copy of the embeddings."""
    pairs = zip(served.split(16_384), weight.split(16_384), strict=True)
    return all(torch.equal(theirs, ours.to(theirs.device)) for theirs, ours in pairs)
