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

_NAME = "sdpa_prefix_tree"
_sdpa = AttentionInterface()["sdpa"]


@dataclass(frozen=True)
class PrefixTree:
    tokens: Int[Tensor, " nodes"]
    positions: Int[Tensor, " nodes"]
    branches: Int[Tensor, "branches longest"]
    """The nodes from the root to each leaf, padded on the right, where causal attention never looks."""
    homes: Int[Tensor, " nodes"]
    """For each node, one place in the flattened branches that holds it."""
    paths: list[list[int]]
    """The nodes of each sequence that was given."""
    key: bytes
    """The same for any two trees with the same nodes."""

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]], device: torch.device) -> "PrefixTree":
        tokens: list[int] = []
        positions: list[int] = []
        homes: list[int] = []
        branches: list[list[int]] = []
        paths: dict[tuple[int, ...], list[int]] = {}
        longest = max(map(len, sequences))
        previous: tuple[int, ...] = ()
        # In descending order, a sequence shares most with the one before it and follows its extensions.
        for sequence in sorted(set(map(tuple, sequences)), reverse=True):
            shared = next(
                (k for k, token in enumerate(sequence) if previous[k : k + 1] != (token,)), len(sequence)
            )
            fresh = range(shared, len(sequence))
            path = paths.get(previous, [])[:shared] + list(range(len(tokens), len(tokens) + len(fresh)))
            if fresh:
                tokens += sequence[shared:]
                positions += fresh
                homes += [len(branches) * longest + position for position in fresh]
                branches.append(path)
            paths[sequence], previous = path, sequence
        return cls(
            torch.tensor(tokens, device=device),
            torch.tensor(positions, device=device),
            pad_sequence([torch.tensor(branch) for branch in branches], batch_first=True).to(device),
            torch.tensor(homes, device=device),
            [paths[tuple(sequence)] for sequence in sequences],
            array("i", tokens + positions).tobytes(),
        )

    def inputs(self) -> dict[str, Any]:
        """The keyword arguments of a forward pass whose output has one position for each node."""
        return {
            "input_ids": self.tokens[None],
            "position_ids": self.positions[None],
            # transformers builds no mask of its own, of nodes² entries, when it is handed a 4-D one.
            "attention_mask": torch.ones(1, 1, 1, 1, dtype=torch.bool, device=self.tokens.device),
            "prefix_tree": self,
        }


def spread(
    packed: Float[Tensor, "1 heads nodes width"], rows: Int[Tensor, "rows length"]
) -> Float[Tensor, "rows heads length width"]:
    by_node = packed[0].transpose(0, 1)
    return by_node.index_select(0, rows.flatten()).view(*rows.shape, *by_node.shape[1:]).transpose(1, 2)


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    prefix_tree: PrefixTree | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    if prefix_tree is None:
        return _sdpa(module, query, key, value, attention_mask, **kwargs)[0], None
    rows = (spread(packed, prefix_tree.branches) for packed in (query, key, value))
    attended = _sdpa(module, *rows, None, **{**kwargs, "is_causal": True})[0]
    return attended.flatten(0, 1).index_select(0, prefix_tree.homes)[None], None


AttentionInterface.register(_NAME, _attend)
AttentionMaskInterface.register(_NAME, AttentionMaskInterface()["sdpa"])


def enable(model: PreTrainedModel) -> bool:
    """Let a model take prefix trees if that is exact for it, and say whether it is.

    It is not where tokens also meet outside plain attention, as in a sliding window or a recurrent
    layer, or where the loss has a term over all tokens, as with a mixture of experts.
    """
    plain = all(type(layer) is DynamicLayer for layer in DynamicCache(config=model.config).layers)
    experts = hasattr(model.config.get_text_config(), "output_router_logits")
    if (
        not plain
        or experts
        or model.config._attn_implementation != "sdpa"
        or not model.is_backend_compatible()
    ):
        return False
    model.set_attn_implementation(_NAME)
    if not _branches_are_apart(model):
        model.set_attn_implementation("sdpa")
        return False
    return True


@torch.no_grad()
def _branches_are_apart(model: PreTrainedModel) -> bool:
    """Changing one branch must leave another exactly as it was, in any dtype."""

    def lower_branch(other: list[int]) -> Tensor:
        tree = PrefixTree.of([[3, 4, 5, 6], other], model.device)
        logits: Tensor = model(**tree.inputs(), use_cache=False).logits
        return logits[0, tree.paths[0]]

    return torch.equal(lower_branch([3, 4, 7, 8, 9]), lower_branch([3, 4, 9, 7, 8]))
