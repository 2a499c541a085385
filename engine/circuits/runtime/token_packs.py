"""Packs sequences into one prefix tree of tokens, which needs no padding and holds shared tokens once.

The tree is laid out as a single sequence, and an attention mask lets each token see only its ancestors.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from shamrun.engine.circuits.runtime.experiment import Donor, ScoreTerm

_MASKED = torch.finfo(torch.float32).min


class _TokenNode(NamedTuple):
    """One token of the tree. Sequences share a node if they agree on all of its fields."""

    parent_id: int
    """The node of the previous token, or -1 at the start of a sequence."""
    position: int
    token: int
    donor_token: int
    column: int
    is_live: bool


class TokenPack:
    """Several terms as the inputs of one forward pass, with the indices that turn its output into scores.

    The live tokens are those that a patch can affect. The others are the prefix, and are laid out first.
    A label is a next token whose log-probability counts towards a score.
    """

    def __init__(self, terms: Sequence[ScoreTerm], donor: Donor, device: torch.device) -> None:
        node_ids: dict[_TokenNode, int] = {}
        # By node and next token: the label's weight in each term.
        labels: dict[tuple[int, int], dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for term_index, term in enumerate(terms):
            for node_id, token, weight in _add_to_tree(node_ids, term, donor):
                labels[node_id, token][term_index] += weight

        nodes = sorted(node_ids, key=lambda node: node.is_live)
        index_by_id = {node_ids[node]: index for index, node in enumerate(nodes)}
        self.n_tokens = len(nodes)
        self.n_prefix = sum(not node.is_live for node in nodes)
        self.n_live = self.n_tokens - self.n_prefix
        fields = [(node.position, node.token, node.donor_token, node.column) for node in nodes]
        positions, tokens, donor_tokens, columns = torch.tensor(fields, device=device).T
        self.positions: Int[Tensor, "1 tokens"] = positions[None]
        self.tokens: Int[Tensor, "1 tokens"] = tokens[None]
        self.donor_tokens: Int[Tensor, "1 tokens"] = donor_tokens[None]
        """What the donor, the run that patches are taken from, reads at each position."""
        self.columns: Int[Tensor, " live"] = columns[self.n_prefix :]
        """Each live token's column in the residual stream's heatmap."""
        self.attention_mask = _ancestor_mask(nodes, index_by_id).to(device)

        scored_ids = list(dict.fromkeys(node_id for node_id, _ in labels))
        self.scored_positions: Int[Tensor, " scored"] = torch.tensor(
            [index_by_id[node_id] - self.n_prefix for node_id in scored_ids], device=device
        )
        """The indices, among the live tokens, of those whose predictions are scored."""
        row_by_id = {node_id: row for row, node_id in enumerate(scored_ids)}
        self.label_rows = torch.tensor([row_by_id[node_id] for node_id, _ in labels], device=device)
        """For each label, the index into ``scored_positions`` of the token that predicts it."""
        self.label_tokens = torch.tensor([token for _, token in labels], device=device)
        weights = [[by_term.get(index, 0.0) for index in range(len(terms))] for by_term in labels.values()]
        self.label_weights: Float[Tensor, "labels terms"] = torch.tensor(weights, device=device)
        row_weights = self.label_weights.new_zeros(len(scored_ids), len(terms)).index_add(
            0, self.label_rows, self.label_weights
        )
        self.logsumexp_rows: Int[Tensor, " logsumexps"] = row_weights.any(dim=1).nonzero()[:, 0]
        """The scored tokens that need all logits. In a logit difference, the logsumexp cancels."""
        self.logsumexp_weights: Float[Tensor, "logsumexps terms"] = row_weights[self.logsumexp_rows]

    def with_donor_tokens(self) -> tuple[Tensor, Tensor, Tensor]:
        """The positions, mask and tokens with the donor's live tokens appended, so both share the prefix."""
        start, end = self.n_prefix, self.n_tokens
        order = torch.cat([torch.arange(end), torch.arange(start, end)]).to(self.attention_mask.device)
        mask = self.attention_mask[:, :, order][..., order]
        # Neither run may see the other's live tokens.
        mask[:, :, :end, end:] = _MASKED
        mask[:, :, end:, start:end] = _MASKED
        return self.positions[:, order], mask, torch.cat([self.tokens, self.donor_tokens[:, start:]], dim=1)


def split_into_packs(
    terms: Sequence[ScoreTerm], donor: Donor, max_tokens: int
) -> Iterator[Sequence[ScoreTerm]]:
    """Split terms into consecutive groups whose trees have about ``max_tokens`` tokens.

    A term that shares most of its tokens with the current group may grow it to twice that size.
    """
    first = 0
    node_ids: dict[_TokenNode, int] = {}
    for index, term in enumerate(terms):
        size_before = len(node_ids)
        _add_to_tree(node_ids, term, donor)
        n_added = len(node_ids) - size_before
        is_mostly_new = 2 * n_added > len(term[0].tokens)
        limit = max_tokens if is_mostly_new else 2 * max_tokens
        if index > first and n_added and len(node_ids) > limit:
            yield terms[first:index]
            first = index
            node_ids = {}
            _add_to_tree(node_ids, term, donor)
    yield terms[first:]


def _add_to_tree(
    node_ids: dict[_TokenNode, int], term: ScoreTerm, donor: Donor
) -> list[tuple[int, int, float]]:
    """Add a term's tokens to the tree. Return its labels: the predicting node's id, the token, the weight."""
    labels = []
    for sequence in term:
        node_id = -1
        # With the same model on both sides, nothing can differ until the tokens do.
        is_live = not donor.is_same_model
        for position, token in enumerate(sequence.tokens[:-1]):
            is_scored = position >= sequence.start - 1
            is_live = is_live or is_scored or token != sequence.donor[position]
            node = _TokenNode(
                parent_id=node_id,
                position=position,
                token=token,
                donor_token=sequence.donor[position],
                column=sequence.column(position) if is_live else -1,
                is_live=is_live,
            )
            node_id = node_ids.setdefault(node, len(node_ids))
            if is_scored:
                labels.append((node_id, sequence.tokens[position + 1], sequence.weight))
    return labels


def _ancestor_mask(
    nodes: list[_TokenNode], index_by_id: dict[int, int]
) -> Float[Tensor, "1 1 tokens tokens"]:
    """An additive attention mask under which each token sees itself and its ancestors."""
    can_see: Bool[Tensor, "tokens tokens"] = torch.eye(len(nodes), dtype=torch.bool)
    for index, node in enumerate(nodes):
        if node.parent_id >= 0:
            can_see[index] |= can_see[index_by_id[node.parent_id]]
    return torch.where(can_see, 0.0, _MASKED)[None, None]
