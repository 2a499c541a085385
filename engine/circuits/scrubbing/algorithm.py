"""Causal scrubbing (Chan et al., 2022).

From the output down, each node draws a prompt that agrees with its parent's on the node's features, and
is computed from its own inputs in turn. So every path through the hypothesis gets an input of its own.
What a node does not list comes from one random prompt, and what is kept from the node's own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from shamrun.engine.circuits.components import EMBED, Component
from shamrun.engine.circuits.runtime.hooked_model import Activations, BlockCall, Site
from shamrun.engine.circuits.scrubbing.batches import PromptBatch, PromptBatcher
from shamrun.engine.circuits.scrubbing.hypothesis import OUTPUT, Hypothesis

Correspondence = dict[str, frozenset[Component]]
"""The components that play each node. Random hypotheses are other casts of the same graph."""
_EMBEDDING: Site = ("stream", 0)


@dataclass
class Context:
    """One drawn prompt for each that is scored, with the random one that unlisted inputs come from."""

    batch: PromptBatch
    own: Activations
    random: Activations
    computed: dict[str, list[Activations]] = field(default_factory=dict)


class Scrubber:
    def __init__(
        self,
        batcher: PromptBatcher,
        hypothesis: Hypothesis,
        correspondences: Sequence[Correspondence],
        pause: Callable[[], None],
    ) -> None:
        self._stage, self._hypothesis, self._casts, self._pause = batcher, hypothesis, correspondences, pause
        self._wiring, self._hooked_model = batcher.block, batcher.block.hooked_model
        self._calls: list[BlockCall] = []
        self._depths = cache(self._deepest)

    def root(self, batch: PromptBatch) -> Context:
        with self._hooked_model.capturing() as calls:
            context = self._context(batch, self._hooked_model.layers)
        self._calls = calls[: self._hooked_model.layers]
        return context

    def scrubbed(self, root: Context) -> Float[Tensor, "casts batch vocabulary"]:
        """The logits after each prompt."""
        streams = [found["stream", self._hooked_model.layers][:, -1] for found in self._compute(OUTPUT, root)]
        return self._wiring.logits(torch.stack(streams))

    def unscrubbed(self, run: Activations) -> Float[Tensor, "batch vocabulary"]:
        last = self._hooked_model.layers - 1
        written = self._wiring.write(last, run["head", last][:, -1]) + run["mlp", last][:, -1]
        return self._wiring.logits(run["stream", last][:, -1] + written)

    def mask(
        self, correspondence: Correspondence, name: str, batch: PromptBatch, site: Site
    ) -> Bool[Tensor, "batch tokens *features"] | None:
        """Where a node stands among a site's activations."""
        kind = site[0]
        numbers = [
            p.number for p in correspondence[name] if (p == EMBED if site == _EMBEDDING else p[:2] == site)
        ]
        if not numbers:
            return None
        places = batch.places(self._hypothesis.nodes[name].at)[..., None]
        if kind != "head":
            return places
        heads = torch.tensor(
            [head in numbers for head in range(self._hooked_model.heads)], device=places.device
        )
        return (places & heads)[..., None]

    def _context(self, batch: PromptBatch, layers: int) -> Context:
        self._pause()
        record, random = self._wiring.record, self._stage.donors(batch, (), None, "at random")
        return Context(batch, record(batch.tokens, layers), record(random.tokens, layers))

    def _input(self, name: str, of: str, parent: Context) -> list[Activations]:
        node = self._hypothesis.nodes[name]
        if node.keep:
            return [parent.own] * len(self._casts)
        if node.features is None:
            return self._compute(name, parent)
        drawn = self._stage.donors(parent.batch, node.features, name, f"{name} -> {of}")
        return self._compute(name, self._context(drawn, self._depths(name)))

    def _deepest(self, name: str) -> int:
        """The layers that a node and all that stay on its prompt need."""
        hypothesis = self._hypothesis
        staying = (source for source in hypothesis.inputs(name) if hypothesis.nodes[source].features is None)
        return max([1 + max(part.layer for part in self._casts[0][name]), *map(self._depths, staying)])

    def _compute(self, name: str, context: Context) -> list[Activations]:
        if name not in context.computed:
            inputs = {source: self._input(source, name, context) for source in self._hypothesis.inputs(name)}
            context.computed[name] = [
                self._forward(
                    correspondence, name, context, {source: found[k] for source, found in inputs.items()}
                )
                for k, correspondence in enumerate(self._casts)
            ]
        return context.computed[name]

    def _forward(
        self, correspondence: Correspondence, name: str, context: Context, inputs: dict[str, Activations]
    ) -> Activations:
        """Build up the residual stream that a node reads, and compute its components on the way."""
        block, batch, mine = self._wiring, context.batch, correspondence.get(name, frozenset())
        computed: Activations = {_EMBEDDING: context.own[_EMBEDDING]}
        sites = {part[:2] for part in mine}
        read = slice(-1, None) if name == OUTPUT else slice(None)

        def mixed(site: Site, is_kept: bool) -> Tensor:
            value = (context.own if is_kept else context.random)[site][:, read]
            for other in correspondence:  # what a node stands for is no longer kept by default
                source = computed if other == name else inputs.get(other, context.random)
                if (is_kept or source is not context.random) and (
                    mask := self.mask(correspondence, other, batch, site)
                ) is not None:
                    value = torch.where(mask[:, read], source[site][:, read], value)
            return value

        keep = self._hypothesis.keep
        layers = (
            self._hooked_model.layers
            if name == OUTPUT
            else 1 + max((part.layer for part in mine), default=-1)
        )
        stream = mixed(_EMBEDDING, "embed" in keep)
        for layer in range(layers):
            if ("head", layer) in sites:
                computed["head", layer] = block.attend(layer, stream, self._calls[layer])
            middle = stream + block.write(layer, mixed(("head", layer), False))
            if ("mlp", layer) in sites:
                computed["mlp", layer] = block.feed(layer, stream if block.is_parallel else middle)
            stream = middle + mixed(("mlp", layer), "mlps" in keep)
        return computed | {("stream", layers): stream} if name == OUTPUT else computed
