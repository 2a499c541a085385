"""Lets the trainer use vLLM's copy of the frozen weights, so that the GPU holds them once.

vLLM has its own names, and stacks some matrices, such as the query, key and value projections. So weights
are matched by their values. A weight with no exact match keeps its own copy.
"""

import torch
from torch import Tensor, nn

from shamrun.engine.model.adapters import block_number

_ROWS_PER_COMPARISON = 16_384


@torch.no_grad()
def share_weights_with_vllm(network: nn.Module, vllm_model: nn.Module) -> None:
    """Replace each matrix of ``network`` with a view of the equal rows in ``vllm_model``, on its device."""
    # By block number, the rows of vLLM's matrices that have not been matched yet.
    unmatched: dict[int | None, list[Tensor]] = {}
    for name, matrix in vllm_model.named_parameters():
        if matrix.ndim == 2 and matrix.is_contiguous() and not matrix.is_inference():
            unmatched.setdefault(block_number(name), []).append(matrix.data)
    for name, weight in network.named_parameters():
        if weight.ndim != 2:
            continue
        candidates = unmatched.get(block_number(name), [])
        for index, candidate in enumerate(candidates):
            rows = candidate[: len(weight)]
            if rows.shape == weight.shape and rows.dtype == weight.dtype and _are_equal(rows, weight):
                weight.data = rows
                candidates[index] = candidate[len(weight) :]
                break


def _are_equal(vllm_rows: Tensor, weight: Tensor) -> bool:
    """Compare two matrices in chunks, since the GPU may have no room for a second copy of the embeddings."""
    pairs = zip(vllm_rows.split(_ROWS_PER_COMPARISON), weight.split(_ROWS_PER_COMPARISON), strict=True)
    return all(torch.equal(vllm_chunk, chunk.to(vllm_chunk.device)) for vllm_chunk, chunk in pairs)
