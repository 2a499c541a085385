"""Edge patching: replaces one component's output, but only as one other component reads it.

An edge goes from a sender (the embedding, a head or an MLP) to a receiver (a head's query, key or value,
an MLP, or the logits). A cut edge carries the sender's output from the donor, the run that patches are
taken from. A sender's delta is its current output minus its output in the donor. So each receiver reads
the donor's residual stream plus the deltas of its intact edges. With grouped-query attention, a key or a
value is patched for one head only.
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
from shamrun.engine.circuits.runtime.experiment import Donor, ScoreTerm
from shamrun.engine.circuits.runtime.hooked_model import TOLERANCE, HookedModel, relative_error
from shamrun.engine.circuits.runtime.pack_run import PackRun
from shamrun.engine.circuits.runtime.patch_runner import PatchRunner
from shamrun.engine.circuits.runtime.token_packs import TokenPack, split_into_packs
from shamrun.engine.core import UserError, format_gigabytes

EdgeMask = Float[Tensor, "receivers senders"]
"""1 for an intact edge, and 0 for a cut one."""
_PACK_TOKENS = 400
_PORTS = "qkv"
_UNSUPPORTED = (
    "Edges cannot be patched in this model on these prompts. A sliding window is one cause of this."
)


class EdgeGraph:
    """All edges of a model on fixed prompts. It scores the prompts with any edges cut."""

    def __init__(self, runner: PatchRunner, terms: Sequence[ScoreTerm], donor: Donor) -> None:
        hooked_model = runner.hooked_model
        self._block = DecomposedBlock(hooked_model)
        self._stop_if_preempted = runner.progress.stop_if_preempted
        self.senders = [EMBED, *hooked_model.components()]
        self.receivers = _list_receivers(hooked_model)
        n_upstream = torch.tensor([self._count_upstream_senders(receiver) for receiver in self.receivers])
        is_edge = torch.arange(len(self.senders)) < n_upstream[:, None]
        self.full_mask: EdgeMask = is_edge.float().to(hooked_model.device)
        """The mask in which every edge of the model is intact."""

        if not runner.can_use_fast_path(terms, donor):
            raise UserError(_UNSUPPORTED)
        _require_memory(runner, terms, donor)
        self._packs = []
        for pack_terms in split_into_packs(terms, donor, _PACK_TOKENS):
            self._stop_if_preempted()
            run = PackRun(hooked_model, pack_terms, donor, runner.memory_budget)
            self._packs.append(_PackEdges(self._block, run))
        self.unpatched_scores = torch.cat([pack.run.unpatched_scores() for pack in self._packs])
        if relative_error(self.scores(self.full_mask), self.unpatched_scores) > TOLERANCE:
            raise UserError(_UNSUPPORTED)

    def layer_of(self, receiver: Receiver) -> int:
        """The receiver's layer. The logits count as one layer after the last."""
        return self._block.hooked_model.n_layers if receiver == LOGITS else receiver.component.layer

    @torch.no_grad()
    def scores(self, mask: EdgeMask, start_layer: int = 0) -> Float[Tensor, " terms"]:
        """Score the prompts under this mask. No edge into a layer before ``start_layer`` may be cut."""
        return torch.cat([pack.scores(mask, start_layer) for pack in self._packs])

    def attribution(self, steps: int) -> Float[Tensor, "receivers senders"]:
        """Estimate each edge's effect on the mean score, by integrated gradients from no edges to all."""
        total = torch.zeros_like(self.full_mask)
        for step in range(steps):
            for pack in self._packs:
                self._stop_if_preempted()
                mask = (self.full_mask * (step + 0.5) / steps).requires_grad_()
                with torch.enable_grad():
                    total += torch.autograd.grad(pack.scores(mask, 0).sum(), mask)[0]
        return total * self.full_mask / steps / len(self.unpatched_scores)

    def _count_upstream_senders(self, receiver: Receiver) -> int:
        n_heads = self._block.hooked_model.n_heads
        count = 1 + self.layer_of(receiver) * (n_heads + 1)
        if receiver.component.kind == "mlp" and not self._block.is_parallel:
            count += n_heads  # the heads of its own layer
        return count


def patch_paths_into(
    runner: PatchRunner, terms: Sequence[ScoreTerm], donor: Donor, receiver_names: Sequence[str]
) -> tuple[list[str], np.ndarray]:
    """Path patching: cut the edges from one sender at a time into these receivers.

    Return the senders' names and the scores. Row 0 of the scores is unpatched, then each sender has a row.
    """
    graph = EdgeGraph(runner, terms, donor)
    receivers = [Receiver.parse(name) for name in receiver_names]
    for receiver in receivers:
        if receiver not in graph.receivers:
            raise UserError(
                f"There is no {receiver} in this model, which has {runner.hooked_model.n_layers} layers of "
                f"{runner.hooked_model.n_heads} heads."
            )
    rows = [graph.receivers.index(receiver) for receiver in receivers]
    start_layer = min(map(graph.layer_of, receivers))
    senders = graph.full_mask[rows].any(dim=0).nonzero()[:, 0].tolist()
    scores = [graph.unpatched_scores]
    for sender in senders:
        runner.progress.stop_if_preempted()
        runner.progress.report(100 * len(scores) // (len(senders) + 1), 100)
        mask = graph.full_mask.clone()
        mask[rows, sender] = 0
        scores.append(graph.scores(mask, start_layer))
    return [str(graph.senders[sender]) for sender in senders], torch.stack(scores).cpu().numpy()


def _list_receivers(hooked_model: HookedModel) -> list[Receiver]:
    """For each layer all queries, all keys, all values and the MLP, and at the end the logits."""
    receivers = []
    for layer in range(hooked_model.n_layers):
        heads = [Component("head", layer, head) for head in range(hooked_model.n_heads)]
        receivers += [Receiver(head, port) for port in _PORTS for head in heads]
        receivers.append(Receiver(Component("mlp", layer)))
    return [*receivers, LOGITS]


def _require_memory(runner: PatchRunner, terms: Sequence[ScoreTerm], donor: Donor) -> None:
    """Refuse prompts for which both runs' activations and all senders' deltas would not fit in memory."""
    hooked_model = runner.hooked_model
    vectors_per_layer = 0
    for pack_terms in split_into_packs(terms, donor, _PACK_TOKENS):
        pack = TokenPack(pack_terms, donor, hooked_model.device)
        vectors_per_layer += pack.n_live * (hooked_model.n_heads + 3) + 8 * pack.n_tokens
    d_model = hooked_model.unembed.weight.shape[1]
    needed = 4 * vectors_per_layer * hooked_model.n_layers * d_model
    on_gpu = hooked_model.device.type == "cuda"
    available = runner.memory_budget if on_gpu else psutil.virtual_memory().available // 2
    if needed > available:
        raise UserError(
            f"The edges of {len(terms):,} pairs need about {format_gigabytes(needed)} of memory, and "
            f"{format_gigabytes(available)} is available. Lower --n-prompts."
        )


class _PackEdges:
    """Edge patching on one pack of prompts. Only live tokens, which a patch can affect, are computed."""

    @torch.no_grad()
    def __init__(self, block: DecomposedBlock, run: PackRun) -> None:
        self._block = block
        self.run = run
        donor, recipient = run.donor_activations, run.recipient_activations
        self._donor_streams = [donor["stream", 0][0]]
        """The donor's residual stream before each layer's heads, before its MLP, and at the end."""
        self._unpatched_deltas = [recipient["stream", 0][0] - donor["stream", 0][0]]
        """Each sender's delta when no edge is cut."""
        for layer in range(block.hooked_model.n_layers):
            attention_out = block.attention_out(layer, donor["head", layer])[0]
            self._donor_streams.append(self._donor_streams[-1] + attention_out)
            self._donor_streams.append(self._donor_streams[-1] + donor["mlp", layer][0])
            self._unpatched_deltas += self._head_deltas(layer, recipient["head", layer])
            self._unpatched_deltas.append((recipient["mlp", layer] - donor["mlp", layer])[0])

    def scores(self, mask: EdgeMask, start_layer: int) -> Float[Tensor, " terms"]:
        """Recompute the senders from ``start_layer`` on, skipping those that no receiver reads."""
        block = self._block
        n_heads = block.hooked_model.n_heads
        rows_per_layer = 3 * n_heads + 1
        deltas = self._unpatched_deltas[: 1 + start_layer * (n_heads + 1)]
        # For a gradient, every sender must be computed.
        is_read = (mask.any(dim=0) | mask.requires_grad).tolist()
        for layer in range(start_layer, block.hooked_model.n_layers):
            rows = mask[layer * rows_per_layer : (layer + 1) * rows_per_layer]
            first_head = len(deltas)
            mlp = first_head + n_heads
            read_heads = [head for head in range(n_heads) if is_read[first_head + head]]
            if read_heads:
                deltas += self._head_deltas(layer, self._attention_z(layer, rows[:-1], read_heads, deltas))
            else:
                deltas += self._unpatched_deltas[first_head:mlp]
            if is_read[mlp]:
                donor_stream = self._donor_streams[2 * layer if block.is_parallel else 2 * layer + 1]
                mlp_input = self._receiver_inputs(donor_stream, rows[-1:], deltas)
                deltas.append((block.mlp_out(layer, mlp_input) - self.run.donor_activations["mlp", layer])[0])
            else:
                deltas.append(self._unpatched_deltas[mlp])
        return self.run.score_stream(self._receiver_inputs(self._donor_streams[-1], mask[-1:], deltas))

    def _receiver_inputs(
        self, donor_stream: Tensor, rows: EdgeMask, deltas: list[Tensor]
    ) -> Float[Tensor, "rows live d_model"]:
        """The residual stream that the receiver of each row of the mask reads."""
        senders = list(range(len(deltas))) if rows.requires_grad else rows.any(dim=0).nonzero()[:, 0].tolist()
        if not senders:
            return donor_stream.expand(len(rows), -1, -1)
        sender_deltas = torch.stack([deltas[sender] for sender in senders])
        summed: Tensor = torch.tensordot(rows[:, senders], sender_deltas, dims=1)
        return donor_stream + summed

    def _attention_z(self, layer: int, rows: EdgeMask, heads: list[int], deltas: list[Tensor]) -> Tensor:
        """The layer's ``z``, in which only these heads are recomputed and the others stay unpatched."""
        qkv = self._project_qkv(layer, rows, heads, deltas)
        group_size = self._group_size

        def insert(port: str, inserted_heads: list[int], value: Tensor) -> Tensor:
            slots = list(value.unbind(2))
            for head in inserted_heads:
                slots[head if port == "q" else head // group_size] = qkv[port][head][None]
            return torch.stack(slots, dim=2)

        z = list(self.run.recipient_activations["head", layer].unbind(2))
        # The heads of a group share one slot for the key and the value, so each pass takes one per group.
        for index_in_group in {head % group_size for head in heads}:
            pass_heads = [head for head in heads if head % group_size == index_in_group]
            hooks = [((port, layer), partial(insert, port, pass_heads)) for port in _PORTS]
            pass_z = self._block.attention_z(
                layer, self.run.layer_inputs[layer], self.run.block_calls[layer], hooks
            )
            for head in pass_heads:
                z[head] = pass_z[:, :, head]
        return torch.stack(z, dim=2)

    def _project_qkv(
        self, layer: int, rows: EdgeMask, heads: list[int], deltas: list[Tensor]
    ) -> dict[str, dict[int, Tensor]]:
        """The query, key and value of each of these heads, each projected from its own input."""
        block = self._block
        rows = rows.unflatten(0, (3, block.hooked_model.n_heads))[:, heads].flatten(0, 1)
        donor_stream = self._donor_streams[2 * layer]
        if rows.requires_grad:
            inputs = block.attention_norm(layer, self._receiver_inputs(donor_stream, rows, deltas))
        else:  # receivers with the same edges read the same input, which is computed once
            unique_rows, inverse = rows.unique(dim=0, return_inverse=True)
            inputs = block.attention_norm(layer, self._receiver_inputs(donor_stream, unique_rows, deltas))
            inputs = inputs[inverse]
        qkv: dict[str, dict[int, Tensor]] = {port: {} for port in _PORTS}
        for port, port_inputs in zip(_PORTS, inputs.unflatten(0, (3, -1)), strict=True):
            weights, bias = block.weights_by_head(layer, port)
            for index, head in enumerate(heads):
                slot = head if port == "q" else head // self._group_size
                qkv[port][head] = port_inputs[index] @ weights[slot] + (0 if bias is None else bias[slot])
        return qkv

    @property
    def _group_size(self) -> int:
        """How many heads share one key and one value."""
        return self._block.hooked_model.n_heads // self._block.hooked_model.n_key_value_heads

    def _head_deltas(self, layer: int, z: Float[Tensor, "1 live heads d_head"]) -> list[Tensor]:
        """Each head's delta in the residual stream, given the layer's current ``z``."""
        z_delta = (z - self.run.donor_activations["head", layer])[0].transpose(0, 1)
        output_weights, _ = self._block.weights_by_head(layer, "o")
        return list(z_delta @ output_weights)
