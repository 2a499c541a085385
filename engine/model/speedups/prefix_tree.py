"""Forwards each distinct prefix of a batch once.

The batch is merged into a tree of tokens, which is fed to the model as one sequence with no padding.
Every layer but attention works token by token, so it needs to know nothing. Attention spreads the
tokens back into rows, attends causally within each, and packs the result again. No cache is
involved, so gradients and activation checkpointing work as usual.
"""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    AttentionInterface,
    AttentionMaskInterface,
    DynamicCache,
    DynamicLayer,
    PreTrainedModel,
)

_ATTENTION_NAME = "sdpa_prefix_tree"
"""The name under which this module's attention function is registered with transformers."""
_sdpa = AttentionInterface()["sdpa"]


@dataclass(frozen=True)
class PrefixTree:
    """A batch of token sequences as a tree, which has one node for each distinct prefix."""

    tokens: Int[Tensor, " nodes"]
    positions: Int[Tensor, " nodes"]
    """Each node's position in the sequences that pass through it."""
    branches: Int[Tensor, "branches longest"]
    """The nodes from the root to each leaf, padded on the right, where causal attention never looks."""
    flat_indices: Int[Tensor, " nodes"]
    """For each node, one index at which ``branches.flatten()`` holds it."""
    paths: list[list[int]]
    """The nodes of each sequence that was given."""
    key: bytes
    """A cache key, which is equal for any two trees with the same nodes."""

    @classmethod
    def from_sequences(cls, sequences: Sequence[Sequence[int]], device: torch.device) -> "PrefixTree":
        """Merge token sequences into a tree."""
        tokens: list[int] = []
        positions: list[int] = []
        flat_indices: list[int] = []
        branches: list[list[int]] = []
        paths: dict[tuple[int, ...], list[int]] = {}
        longest = max(map(len, sequences))
        previous: tuple[int, ...] = ()
        # In descending order, a sequence shares its longest prefix with the sequence before it, and comes
        # after every sequence that extends it.
        for sequence in sorted(set(map(tuple, sequences)), reverse=True):
            shared_length = _common_prefix_length(previous, sequence)
            new_positions = range(shared_length, len(sequence))
            new_nodes = range(len(tokens), len(tokens) + len(new_positions))
            path = paths.get(previous, [])[:shared_length] + list(new_nodes)
            if new_positions:
                tokens += sequence[shared_length:]
                positions += new_positions
                flat_indices += [len(branches) * longest + position for position in new_positions]
                branches.append(path)
            paths[sequence] = path
            previous = sequence
        return cls(
            tokens=torch.tensor(tokens, device=device),
            positions=torch.tensor(positions, device=device),
            branches=pad_sequence([torch.tensor(branch) for branch in branches], batch_first=True).to(device),
            flat_indices=torch.tensor(flat_indices, device=device),
            paths=[paths[tuple(sequence)] for sequence in sequences],
            key=array("i", tokens + positions).tobytes(),
        )

    def model_inputs(self) -> dict[str, Any]:
        """The keyword arguments of a forward pass whose output has one position for each node."""
        return {
            "input_ids": self.tokens[None],
            "position_ids": self.positions[None],
            # A 4-D placeholder stops transformers from building its own mask, of nodes² entries.
            "attention_mask": torch.ones(1, 1, 1, 1, dtype=torch.bool, device=self.tokens.device),
            "prefix_tree": self,
        }


def _common_prefix_length(first: Sequence[int], second: Sequence[int]) -> int:
    for index, (first_token, second_token) in enumerate(zip(first, second, strict=False)):
        if first_token != second_token:
            return index
    return min(len(first), len(second))


def unpack_rows(
    packed: Float[Tensor, "1 heads nodes width"], rows: Int[Tensor, "rows length"]
) -> Float[Tensor, "rows heads length width"]:
    """Copy the nodes' queries, keys or values into an ordinary batch. ``rows`` lists each row's nodes."""
    by_node = packed[0].transpose(0, 1)
    return by_node.index_select(0, rows.flatten()).view(*rows.shape, *by_node.shape[1:]).transpose(1, 2)


def _tree_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    prefix_tree: PrefixTree | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    """Attend causally along each branch of the tree. Without a tree, this is ordinary SDPA attention."""
    if prefix_tree is None:
        return _sdpa(module, query, key, value, attention_mask, **kwargs)[0], None
    unpacked = (unpack_rows(packed, prefix_tree.branches) for packed in (query, key, value))
    attended = _sdpa(module, *unpacked, None, **{**kwargs, "is_causal": True})[0]
    return attended.flatten(0, 1).index_select(0, prefix_tree.flat_indices)[None], None


AttentionInterface.register(_ATTENTION_NAME, _tree_attention)
AttentionMaskInterface.register(_ATTENTION_NAME, AttentionMaskInterface()["sdpa"])


def try_enable(model: PreTrainedModel) -> bool:
    """Make a model accept prefix trees if they give exact results for it, and return whether they do.

    They do not if tokens also interact outside plain attention, as in a sliding window or a recurrent
    layer, or if the loss has a term over all tokens, as in a mixture of experts.
    """
    cache_layers = DynamicCache(config=model.config).layers
    has_only_plain_attention = all(type(layer) is DynamicLayer for layer in cache_layers)
    has_experts = hasattr(model.config.get_text_config(), "output_router_logits")
    if (
        not has_only_plain_attention
        or has_experts
        or model.config._attn_implementation != "sdpa"
        or not model.is_backend_compatible()
    ):
        return False
    model.set_attn_implementation(_ATTENTION_NAME)
    if not _branches_are_independent(model):
        model.set_attn_implementation("sdpa")
        return False
    return True


@torch.no_grad()
def _branches_are_independent(model: PreTrainedModel) -> bool:
    """Whether a change in one branch leaves another branch's logits exactly the same, in any dtype."""

    def logits_beside(other_branch: list[int]) -> Tensor:
        tree = PrefixTree.from_sequences([[3, 4, 5, 6], other_branch], model.device)
        logits: Tensor = model(**tree.model_inputs(), use_cache=False).logits
        return logits[0, tree.paths[0]]

    return torch.equal(logits_beside([3, 4, 7, 8, 9]), logits_beside([3, 4, 9, 7, 8]))
