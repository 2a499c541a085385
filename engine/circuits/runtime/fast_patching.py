"""The same numbers as ``plain.py``, from far less work.

Each edit starts at its first layer, and only on the tokens that a patch can reach: the keys and values
of earlier ones are kept from one unpatched pass. Edits run side by side as a batch, each joining at its
own layer. Only the predictions that are scored are unembedded, and where possible only their columns.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle
from transformers import DynamicCache

from shamrun.engine.circuits.components import NORM, UNEMBED, PatchSet
from shamrun.engine.circuits.runtime.experiment import Donor, Term
from shamrun.engine.circuits.runtime.hooked_model import BlockCall, HookedModel
from shamrun.engine.circuits.runtime.token_packs import Pack


@dataclass(frozen=True)
class _Shares:
    """How much of each component every edit of a batch takes from the donor."""

    starts: list[int]
    """Each edit's first layer, in ascending order."""
    heads: Float[Tensor, "edits layers heads"]
    mlps: Float[Tensor, "edits layers"]
    streams: dict[int, Float[Tensor, "edits live"]]
    ends: list[tuple[bool, bool]]


class _Context:
    """Stands in for a cache of keys and values, and never grows."""

    def __init__(self, cache: DynamicCache, tokens: int) -> None:
        self._layers = [(layer.keys[:, :, :tokens], layer.values[:, :, :tokens]) for layer in cache.layers]

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any) -> tuple[Tensor, ...]:
        kept = zip(self._layers[layer], (keys, values), strict=True)
        return tuple(
            torch.cat([old.expand(len(new), -1, -1, -1), new], 2) if old.numel() else new for old, new in kept
        )


@torch.no_grad()
def sweep(
    hooked_model: HookedModel,
    terms: Sequence[Term],
    edits: Sequence[PatchSet],
    donor: Donor,
    pause: Callable[[], None],
    budget: int,
) -> Float[Tensor, "edits terms"]:
    """``budget`` is the bytes that a batch may take."""
    run = PackRun(hooked_model, terms, donor, budget)
    starts = [run.start(edit) for edit in edits]
    needed = [
        k for k, edit in enumerate(edits) if starts[k] < hooked_model.layers or edit & donor.modules.keys()
    ]
    needed.sort(key=lambda k: (starts[k], all(part.kind in ("head", "mlp") for part in edits[k])))
    scores = run.score(run.last, [(False, False)]).repeat(len(edits), 1)
    for first in range(0, len(needed), run.batch):
        pause()
        chosen = needed[first : first + run.batch]
        scores[chosen] = run.patched(run.shares([edits[k] for k in chosen]))
    return scores


def attribution(
    hooked_model: HookedModel, terms: Sequence[Term], donor: Donor, budget: int
) -> Float[Tensor, "layers heads"]:
    """A first-order estimate of what patching each head adds to the terms' sum, from one backward pass."""
    run = PackRun(hooked_model, terms, donor, budget)
    heads = torch.zeros(
        1, hooked_model.layers, hooked_model.heads, device=hooked_model.device, requires_grad=True
    )
    with torch.enable_grad():
        total = run.patched(
            _Shares([0], heads, heads.new_zeros(1, hooked_model.layers), {}, [(False, False)])
        ).sum()
    return torch.autograd.grad(total, heads)[0][0]


class PackRun:
    """One pack, after the donor's pass and the recipient's own."""

    def __init__(self, hooked_model: HookedModel, terms: Sequence[Term], donor: Donor, budget: int) -> None:
        self.hooked_model, self.donor, self.budget = hooked_model, donor, budget
        self.pack = pack = Pack(terms, donor, hooked_model.device)
        live, cache, outputs = slice(pack.context, pack.context + pack.live), DynamicCache(), []
        is_joint = donor.table is None and donor.weights is None
        apart = partial(self._whole, pack.positions, pack.mask, DynamicCache())
        alone = None if is_joint else donor.activations(hooked_model, pack.donors, apart)
        positions, mask, tokens = pack.with_donor() if is_joint else (pack.positions, pack.mask, pack.tokens)
        last = hooked_model.bridge.blocks[-1].register_forward_hook(
            lambda *call: outputs.append(_hidden(call[2]))
        )
        with last, hooked_model.recording() as own, hooked_model.capturing() as calls, torch.no_grad():
            self._whole(positions, mask, cache, tokens)
        self.own = {site: value[:, live] for site, value in own.items()}
        self.theirs = {site: alone[site][:, live] if alone else own[site][:, live.stop :] for site in own}
        self.streams = [self.own["stream", layer] for layer in range(hooked_model.layers)]
        self.last = outputs[0][:, live]
        context = _Context(cache, pack.context)
        self.calls = [self._for_live_tokens(call, context) for call in calls]
        differing = (
            site[1] for site in hooked_model.sites if not torch.equal(self.own[site], self.theirs[site])
        )
        self.first_difference = min(
            [*differing, *(key for key in donor.modules if isinstance(key, int)), hooked_model.layers]
        )
        width, seen = self.last.shape[-1], pack.context + pack.live
        floats = pack.live * (24 * width + 3 * hooked_model.heads * seen) + 4 * seen * width
        self.batch = max(1, budget // (4 * floats))

    def start(self, edit: PatchSet) -> int:
        """Until the two runs first differ, a patch changes nothing."""
        layers = [part.layer for part in edit if part not in (NORM, UNEMBED)]
        if max(layers, default=-1) < self.first_difference:
            return self.hooked_model.layers
        return min(layer for layer in layers if layer >= self.first_difference)

    def shares(self, edits: Sequence[PatchSet]) -> _Shares:
        hooked_model, columns = self.hooked_model, self.pack.columns
        heads, mlps = (
            torch.zeros(len(edits), hooked_model.layers, hooked_model.heads),
            torch.zeros(len(edits), hooked_model.layers),
        )
        streams: dict[int, Tensor] = {}
        for row, edit in enumerate(edits):
            for kind, layer, number in edit:
                if kind == "head":
                    heads[row, layer, number] = 1
                elif kind == "mlp":
                    mlps[row, layer] = 1
                elif kind in ("stream", "embed"):
                    share = streams.setdefault(layer, self.last.new_zeros(len(edits), len(columns)))
                    share[row, (columns == number) | (kind == "embed")] = 1
        ends = [(NORM in edit, UNEMBED in edit) for edit in edits]
        return _Shares(
            [*map(self.start, edits)],
            heads.to(hooked_model.device),
            mlps.to(hooked_model.device),
            streams,
            ends,
        )

    def patched(self, shares: _Shares) -> Float[Tensor, "edits terms"]:
        hooked_model, hidden = self.hooked_model, self.last[:0]
        for layer in range(shares.starts[0], hooked_model.layers):
            if joining := shares.starts.count(layer):
                hidden = torch.cat([hidden, self.streams[layer].expand(joining, -1, -1)])
            rows = len(hidden)
            if layer in shares.streams:
                hidden = torch.lerp(
                    hidden, self.theirs["stream", layer], shares.streams[layer][:rows, :, None]
                )
            heads, mlps, hooks = shares.heads[:rows, layer], shares.mlps[:rows, layer, None, None], []
            if ("head", layer) in self.theirs and (heads.requires_grad or heads.any()):
                hooks += self.donor.head_hooks(hooked_model, layer, self.theirs["head", layer], heads)
            if mlps.any():
                hooks.append(
                    (("mlp", layer), partial(torch.lerp, end=self.theirs["mlp", layer], weight=mlps))
                )
            arguments, options = self.calls[layer]
            changed = shares.streams.get(layer, heads[:0])[:rows].any(dim=1).nonzero()[:, 0].tolist()
            attending = max(rows - joining, 1 + max(changed, default=0))
            with self._spared(layer, rows, attending), hooked_model.hooked(hooks):
                hidden = _hidden(hooked_model.bridge.blocks[layer](hidden, *arguments, **options))
        hidden = torch.cat([hidden, self.last.expand(len(shares.starts) - len(hidden), -1, -1)])
        return self.score(hidden, shares.ends)

    def score(
        self, hidden: Float[Tensor, "edits live d"], ends: list[tuple[bool, bool]]
    ) -> Float[Tensor, "edits terms"]:
        hooked_model, pack, theirs = self.hooked_model, self.pack, self.donor.modules
        scores = hidden.new_zeros(len(hidden), pack.pick_weights.shape[1])
        for moved in set(ends):
            rows = [row for row, end in enumerate(ends) if end == moved]
            norm = theirs.get(NORM, hooked_model.norm) if moved[0] else hooked_model.norm
            unembed: Any = theirs.get(UNEMBED, hooked_model.unembed) if moved[1] else hooked_model.unembed
            normed = norm(hidden[rows][:, pack.read])
            logits = (normed[:, pack.pick_rows] * unembed.weight[pack.pick_tokens]).sum(dim=-1)
            logits = logits if unembed.bias is None else logits + unembed.bias[pack.pick_tokens]
            scores[rows] = hooked_model.capped(logits) @ pack.pick_weights
            if len(pack.normalised):
                pieces = (
                    normed[:, pack.normalised]
                    .flatten(0, 1)
                    .split(max(1, self.budget // (8 * len(unembed.weight))))
                )
                totals = torch.cat(
                    [hooked_model.capped(unembed(piece)).logsumexp(dim=-1) for piece in pieces]
                )
                scores[rows] -= totals.view(len(rows), -1) @ pack.normaliser_weights
        return scores

    @contextmanager
    def _spared(self, layer: int, rows: int, attending: int) -> Iterator[None]:
        """Leave out what is known or not needed.

        The rows from ``attending`` on are so far unpatched, so their heads' outputs are on record. And the
        last layer's queries, outputs and MLP matter only at the tokens that are scored.
        """
        hooked_model, block, read = self.hooked_model, self.hooked_model.bridge.blocks[layer], self.pack.read

        def spread(out: Tensor) -> Tensor:
            return out.new_zeros(len(out), self.pack.live, out.shape[2]).index_copy(1, read, out)

        with ExitStack() as stack:
            if attending < rows:
                known = self.own["head", layer].expand(rows - attending, -1, -1, -1)
                stack.enter_context(_fed(block.attn, lambda stream: stream[:attending]))
                stack.enter_context(hooked_model.hooked([(("head", layer), lambda z: torch.cat([z, known]))]))
            if layer == hooked_model.layers - 1:
                for which in "qo" * (("head", layer) in self.own):
                    stack.enter_context(
                        _fed(projection := hooked_model.projection(layer, which), lambda x: x[:, read])
                    )
                    stack.enter_context(projection.register_forward_hook(lambda *call: spread(call[2])))
                stack.enter_context(_fed(block.mlp, lambda stream: stream[:, read]))
                stack.enter_context(hooked_model.hooked([(("fed", layer), spread)]))
            yield

    def _whole(self, positions: Tensor, mask: Tensor, cache: DynamicCache, tokens: Tensor) -> None:
        body = self.hooked_model.bridge.original_model.base_model
        body(tokens, position_ids=positions, attention_mask=mask, past_key_values=cache, use_cache=True)

    def _for_live_tokens(self, call: BlockCall, context: _Context) -> BlockCall:
        """The same call, for the live tokens alone."""
        pack = self.pack

        def cut(value: Any) -> Any:
            if isinstance(value, DynamicCache):
                return context
            if isinstance(value, tuple):
                return tuple(map(cut, value))
            if not isinstance(value, Tensor):
                return value
            if value.ndim == 4:
                value = value[..., : pack.context + pack.live]
            return value.narrow({1: 0, 4: 2}.get(value.ndim, 1), pack.context, pack.live)

        arguments, options = call
        return cut(arguments), {name: cut(value) for name, value in options.items()}


def _fed(module: nn.Module, change: Callable[[Tensor], Tensor]) -> RemovableHandle:
    """Change a module's input, whether it is passed by place or by name."""

    def hook(_: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> BlockCall:
        if arguments:
            return (change(arguments[0]), *arguments[1:]), options
        return (), options | {"hidden_states": change(options["hidden_states"])}

    return module.register_forward_pre_hook(hook, with_kwargs=True)


def _hidden(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    return output[0] if isinstance(output, tuple) else output
