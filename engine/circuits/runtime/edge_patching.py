"""Patching edges: what one component writes, as one other component reads it.

A sender is the embedding, a head or an MLP. A receiver is a head's query, key or value, an MLP, or the
logits. Each receiver reads the donor's stream plus, over the edges that are left whole, how far each
sender now is from the donor. With grouped-query attention, a key or a value is patched for one head only.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import psutil
import torch
from jaxtyping import Float
from torch import Tensor

from shamrun.engine.circuits.components import EMBED, LOGITS, Component, Receiver
from shamrun.engine.circuits.runtime.decomposed_block import DecomposedBlock
from shamrun.engine.circuits.runtime.experiment import Donor, Term
from shamrun.engine.circuits.runtime.fast_patching import PackRun
from shamrun.engine.circuits.runtime.hooked_model import TOLERANCE, distance
from shamrun.engine.circuits.runtime.patch_runner import PatchRunner
from shamrun.engine.circuits.runtime.token_packs import Pack, batches
from shamrun.engine.core import UserError, format_gigabytes

Mask = Float[Tensor, "receivers senders"]
"""1 for an edge that is whole, and 0 for one that carries the donor's value."""
_PACK_TOKENS = 400
_PORTS = "qkv"


class Graph:
    def __init__(self, runner: PatchRunner, terms: Sequence[Term], donor: Donor) -> None:
        hooked_model = runner.hooked_model
        self.block = DecomposedBlock(hooked_model)
        self.senders = [EMBED, *hooked_model.components()]
        self.receivers: list[Receiver] = []
        for layer in range(hooked_model.layers):
            heads = [Component("head", layer, head) for head in range(hooked_model.heads)]
            self.receivers += [Receiver(head, port) for port in _PORTS for head in heads]
            self.receivers.append(Receiver(Component("mlp", layer)))
        self.receivers.append(LOGITS)
        reach = torch.tensor([self._senders_before(receiver) for receiver in self.receivers])
        self.whole: Mask = (torch.arange(len(self.senders)) < reach[:, None]).float().to(hooked_model.device)
        refusal = UserError(
            "Edges cannot be patched in this model on these prompts, as under a sliding window."
        )
        if not runner.can_be_fast(terms, donor):
            raise refusal
        _require_room(runner, terms, donor)
        self._pause, self._packs = runner.progress.stop_if_preempted, []
        for batch in batches(terms, donor, _PACK_TOKENS):
            self._pause()
            self._packs.append(_Edges(self, PackRun(hooked_model, batch, donor, runner.budget)))
        self.unpatched = torch.cat(
            [pack.run.score(pack.run.last, [(False, False)])[0] for pack in self._packs]
        )
        if distance(self.scores(self.whole), self.unpatched) > TOLERANCE:
            raise refusal

    def layer_of(self, receiver: Receiver) -> int:
        return self.block.hooked_model.layers if receiver == LOGITS else receiver.part.layer

    @torch.no_grad()
    def scores(self, mask: Mask, start: int = 0) -> Float[Tensor, " terms"]:
        """Every edge into a layer before ``start`` must be whole."""
        return torch.cat([pack.scores(mask, start) for pack in self._packs])

    def attribution(self, steps: int) -> Mask:
        """Each edge's effect on the mean score, by integrated gradients from no edge to all of them."""
        total = torch.zeros_like(self.whole)
        for step in range(steps):
            for pack in self._packs:
                self._pause()
                mask = (self.whole * (step + 0.5) / steps).requires_grad_()
                with torch.enable_grad():
                    total += torch.autograd.grad(pack.scores(mask, 0).sum(), mask)[0]
        return total * self.whole / steps / len(self.unpatched)

    def _senders_before(self, receiver: Receiver) -> int:
        heads = self.block.hooked_model.heads
        same_layer = heads * (receiver.part.kind == "mlp" and not self.block.is_parallel)
        return 1 + self.layer_of(receiver) * (heads + 1) + same_layer


def paths_into(
    runner: PatchRunner, terms: Sequence[Term], donor: Donor, names: Sequence[str]
) -> tuple[list[str], np.ndarray]:
    """Path patching: the senders, then the unpatched scores and those with each one's edges patched."""
    graph, receivers = Graph(runner, terms, donor), [*map(Receiver.named, names)]
    if strangers := [receiver for receiver in receivers if receiver not in graph.receivers]:
        hooked_model = runner.hooked_model
        raise UserError(
            f"There is no {strangers[0]} in this model, which has {hooked_model.layers} layers of {hooked_model.heads} heads."
        )
    rows, start = [*map(graph.receivers.index, receivers)], min(map(graph.layer_of, receivers))
    senders, scores = graph.whole[rows].any(dim=0).nonzero()[:, 0].tolist(), [graph.unpatched]
    for sender in senders:
        runner.progress.stop_if_preempted()
        runner.progress.report(100 * len(scores) // (len(senders) + 1), 100)
        mask = graph.whole.clone()
        mask[rows, sender] = 0
        scores.append(graph.scores(mask, start))
    return [str(graph.senders[sender]) for sender in senders], torch.stack(scores).cpu().numpy()


def _require_room(runner: PatchRunner, terms: Sequence[Term], donor: Donor) -> None:
    """Every sender's output is held for every live token, beside both runs."""
    hooked_model = runner.hooked_model
    packs = [Pack(batch, donor, hooked_model.device) for batch in batches(terms, donor, _PACK_TOKENS)]
    vectors = sum(pack.live * (hooked_model.heads + 3) + 8 * (pack.context + pack.live) for pack in packs)
    needed = 4 * vectors * hooked_model.layers * hooked_model.unembed.weight.shape[1]
    room = runner.budget if hooked_model.device.type == "cuda" else psutil.virtual_memory().available // 2
    if needed > room:
        raise UserError(
            f"The edges of {len(terms):,} pairs need about {format_gigabytes(needed)}, and there is room for "
            f"{format_gigabytes(room)}. Lower --n-prompts."
        )


class _Edges:
    """One pack's live tokens."""

    @torch.no_grad()
    def __init__(self, graph: Graph, run: PackRun) -> None:
        self.graph, self.run, block = graph, run, graph.block
        theirs, own = run.theirs, run.own
        self._donor_streams = [theirs["stream", 0][0]]
        """Before each layer's heads, before its MLP, and at the end."""
        self._unpatched = [own["stream", 0][0] - theirs["stream", 0][0]]
        """How far each sender is from the donor."""
        for layer in range(block.hooked_model.layers):
            self._donor_streams.append(self._donor_streams[-1] + block.write(layer, theirs["head", layer])[0])
            self._donor_streams.append(self._donor_streams[-1] + theirs["mlp", layer][0])
            self._unpatched += [
                *self._written(layer, own["head", layer]),
                (own["mlp", layer] - theirs["mlp", layer])[0],
            ]

    def scores(self, mask: Mask, start: int) -> Float[Tensor, " terms"]:
        block, run = self.graph.block, self.run
        heads, layers = block.hooked_model.heads, block.hooked_model.layers
        offsets, is_read = (
            self._unpatched[: 1 + start * (heads + 1)],
            (mask.any(dim=0) | mask.requires_grad).tolist(),
        )
        for layer in range(start, layers):
            rows = mask[layer * (3 * heads + 1) : (layer + 1) * (3 * heads + 1)]
            first = len(offsets)
            read = [head for head in range(heads) if is_read[first + head]]
            offsets += (
                self._written(layer, self._attend(layer, rows[:-1], read, offsets))
                if read
                else self._unpatched[first : first + heads]
            )
            if is_read[first + heads]:
                stream = self._read(
                    self._donor_streams[2 * layer + (not block.is_parallel)], rows[-1:], offsets
                )
                offsets.append((block.feed(layer, stream) - run.theirs["mlp", layer])[0])
            else:
                offsets.append(self._unpatched[first + heads])
        return run.score(self._read(self._donor_streams[-1], mask[-1:], offsets), [(False, False)])[0]

    def _read(self, donor: Tensor, rows: Mask, offsets: list[Tensor]) -> Float[Tensor, "rows live d"]:
        used = range(len(offsets)) if rows.requires_grad else rows.any(dim=0).nonzero()[:, 0].tolist()
        if not used:
            return donor.expand(len(rows), -1, -1)
        moved: Tensor = torch.tensordot(rows[:, [*used]], torch.stack([offsets[k] for k in used]), dims=1)
        return donor + moved

    def _attend(self, layer: int, rows: Mask, read: list[int], offsets: list[Tensor]) -> Tensor:
        """The heads that are not read get whatever is cheapest."""
        block, heads = self.graph.block, self.graph.block.hooked_model.heads
        rows = rows.unflatten(0, (3, heads))[:, read].flatten(0, 1)
        distinct, which = (
            (rows, slice(None)) if rows.requires_grad else rows.unique(dim=0, return_inverse=True)
        )
        streams = block.normed(layer, self._read(self._donor_streams[2 * layer], distinct, offsets))[which]
        size, projected = heads // block.groups, {}
        for port, stream in zip(_PORTS, streams.unflatten(0, (3, -1)), strict=True):
            weights, bias = block.by_head(layer, port)
            own = read if port == "q" else [head // size for head in read]
            values = [
                stream[k] @ weights[slot] + (0 if bias is None else bias[slot]) for k, slot in enumerate(own)
            ]
            projected[port] = dict(zip(read, values, strict=True))
        z = list(self.run.own["head", layer].unbind(2))
        for member in {head % size for head in read}:  # heads that share a key and a value take turns
            turn = [head for head in read if head % size == member]

            def put(port: str, value: Tensor, turn: list[int] = turn) -> Tensor:
                slots = list(value.unbind(2))
                for head in turn:
                    slots[head if port == "q" else head // size] = projected[port][head][None]
                return torch.stack(slots, dim=2)

            hooks = [((port, layer), partial(put, port)) for port in _PORTS]
            found = block.attend(layer, self.run.streams[layer], self.run.calls[layer], hooks)
            for head in turn:
                z[head] = found[:, :, head]
        return torch.stack(z, dim=2)

    def _written(self, layer: int, z: Float[Tensor, "1 live heads d_head"]) -> list[Tensor]:
        offset = (z - self.run.theirs["head", layer])[0].transpose(0, 1)
        return list(offset @ self.graph.block.by_head(layer, "o")[0])
