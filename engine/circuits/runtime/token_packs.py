"""Spans laid end to end as one tree of tokens, with no padding and no token twice."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from shamrun.engine.circuits.runtime.experiment import Donor, Term


class _Node(NamedTuple):
    parent: int
    position: int
    token: int
    donor: int
    column: int
    is_live: bool


class Pack:
    """The tokens before the first that a patch can reach are context, and come first. The rest are live."""

    def __init__(self, terms: Sequence[Term], donor: Donor, device: torch.device) -> None:
        nodes: dict[_Node, int] = {}
        picks: dict[tuple[int, int], dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for number, term in enumerate(terms):
            for node, token, weight in _grow(nodes, term, donor):
                picks[node, token][number] += weight
        order = sorted(nodes, key=lambda node: node.is_live)
        place = {nodes[node]: k for k, node in enumerate(order)}
        self.context = sum(not node.is_live for node in order)
        self.live = len(order) - self.context
        fields = torch.tensor([node[1:5] for node in order], device=device).T[:, None]
        self.positions: Int[Tensor, "1 tokens"] = fields[0]
        self.tokens: Int[Tensor, "1 tokens"] = fields[1]
        self.donors: Int[Tensor, "1 tokens"] = fields[2]
        self.columns: Int[Tensor, " live"] = fields[3, 0, self.context :]
        sees: Bool[Tensor, "tokens tokens"] = torch.eye(len(order), dtype=torch.bool)
        for k, (parent, *_) in enumerate(order):
            if parent >= 0:
                sees[k] |= sees[place[parent]]
        self.mask = torch.where(sees, 0.0, torch.finfo(torch.float32).min)[None, None].to(device)

        read = list(dict.fromkeys(node for node, _ in picks))
        self.read: Int[Tensor, " read"] = torch.tensor(
            [place[node] - self.context for node in read], device=device
        )
        """The live tokens whose predictions are scored."""
        rows = {node: row for row, node in enumerate(read)}
        self.pick_rows = torch.tensor([rows[node] for node, _ in picks], device=device)
        self.pick_tokens = torch.tensor([token for _, token in picks], device=device)
        weights = [[weight.get(number, 0.0) for number in range(len(terms))] for weight in picks.values()]
        self.pick_weights: Float[Tensor, "picks terms"] = torch.tensor(weights, device=device)
        totals = self.pick_weights.new_zeros(len(read), len(terms)).index_add(
            0, self.pick_rows, self.pick_weights
        )
        self.normalised: Int[Tensor, " normalised"] = totals.any(dim=1).nonzero()[:, 0]
        """The rows that need the whole vocabulary. In a logit difference, its normaliser cancels."""
        self.normaliser_weights: Float[Tensor, "normalised terms"] = totals[self.normalised]

    def with_donor(self) -> tuple[Tensor, Tensor, Tensor]:
        """Positions, mask and tokens with the donor's live tokens added, so that both share a context."""
        start, end = self.context, self.context + self.live
        order = torch.cat([torch.arange(end), torch.arange(start, end)]).to(self.mask.device)
        mask = self.mask[:, :, order][..., order]
        mask[:, :, :end, end:] = mask[:, :, end:, start:end] = torch.finfo(torch.float32).min
        return self.positions[:, order], mask, torch.cat([self.tokens, self.donors[:, start:]], dim=1)


def batches(terms: Sequence[Term], donor: Donor, most_tokens: int) -> Iterator[Sequence[Term]]:
    """Runs of terms whose trees have about this many tokens. One that adds few joins the run before it."""
    first, nodes = 0, dict[_Node, int]()
    for number, term in enumerate(terms):
        before = len(nodes)
        _grow(nodes, term, donor)
        added = len(nodes) - before
        if (
            number > first
            and len(nodes) > most_tokens * (1 if 2 * added > len(term[0].tokens) else 2)
            and added
        ):
            yield terms[first:number]
            first, nodes = number, {}
            _grow(nodes, term, donor)
    yield terms[first:]


def _grow(nodes: dict[_Node, int], term: Term, donor: Donor) -> list[tuple[int, int, float]]:
    """Add a term's tokens. Return each prediction that it scores: the node, the token, and the weight."""
    picks = []
    for span in term:
        parent, live = -1, donor.table is not None or donor.weights is not None
        for position, token in enumerate(span.tokens[:-1]):
            is_read = position >= span.start - 1
            live = live or is_read or token != span.donor[position]
            node = _Node(
                parent, position, token, span.donor[position], span.column(position) if live else -1, live
            )
            parent = nodes.setdefault(node, len(nodes))
            if is_read:
                picks.append((parent, span.tokens[position + 1], span.weight))
    return picks
