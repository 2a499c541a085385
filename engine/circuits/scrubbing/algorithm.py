"""Causal scrubbing (Chan et al., 2022).

From the output down, each node draws a prompt that agrees with its parent's prompt on the node's features,
and is computed from its own inputs in the same way. So every path through the hypothesis gets its own
input. Whatever a node does not list as an input comes from one random prompt. Whatever the hypothesis
keeps, by default the embedding and the MLPs, comes from an ordinary run of the node's own prompt.

A scrub also needs variants of the hypothesis: random ones, and those without one node or one feature. They
are computed together on the same draws, and a node that a variant leaves unchanged is computed only once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from shamrun.engine.circuits.components import EMBED, Component
from shamrun.engine.circuits.runtime.hooked_model import Activations, BlockCall, Site
from shamrun.engine.circuits.scrubbing.batches import PromptBatch, PromptBatcher
from shamrun.engine.circuits.scrubbing.hypothesis import OUTPUT_NODE, Hypothesis

Correspondence = dict[str, frozenset[Component]]
"""The model's components for each node. A random hypothesis is another correspondence for the same graph."""
_EMBEDDING: Site = ("stream", 0)


RANDOM_PROMPT = ""
"""Stands in place of a node's name for the draw of a random prompt."""


class Variant(NamedTuple):
    """A change to a hypothesis. With its defaults, it is the hypothesis itself."""

    correspondence: int = 0
    """The index of the correspondence to use. The first is the hypothesis's own."""
    removed: frozenset[str] = frozenset()
    """The nodes that feed nothing, so that their components come from a random prompt."""
    dropped_feature: tuple[str, str] | None = None
    """A node, and a feature on which its prompts need not agree."""


@dataclass
class ScrubInput:
    """The prompts that a node runs on, one for each scored prompt, with their cached activations."""

    batch: PromptBatch
    activations: Activations
    """From an ordinary run of the batch."""
    random_activations: Activations
    """From an ordinary run of random prompts, which supply the inputs that a node does not list."""
    without_donor: list[set[str]]
    """For each scored prompt, the nodes for which a draw found no donor. All inputs of a scrub share it."""
    node_outputs: dict[tuple[str, Variant], Activations] = field(default_factory=dict)
    """The nodes that have been computed on these prompts."""


class Scrubber:
    """Runs the model as a hypothesis and its variants scrub it."""

    def __init__(
        self,
        batcher: PromptBatcher,
        hypothesis: Hypothesis,
        correspondences: Sequence[Correspondence],
        stop_if_preempted: Callable[[], None],
    ) -> None:
        self._batcher = batcher
        self._hypothesis = hypothesis
        self._ancestors = hypothesis.ancestors()
        self._correspondences = correspondences
        self._stop_if_preempted = stop_if_preempted
        self._block = batcher.block
        self._hooked_model = batcher.block.hooked_model
        self._block_calls: list[BlockCall] = []
        self._layers_needed = cache(self._count_layers_needed)

    def prepare_root(self, batch: PromptBatch) -> ScrubInput:
        """Run a batch of scored prompts, and return it as the input of the output node."""
        n_layers = self._hooked_model.n_layers
        with self._hooked_model.capture_block_calls() as calls:
            root = self._prepare_input(batch, n_layers, without_donor=[set() for _ in batch.examples])
        self._block_calls = calls[:n_layers]
        return root

    def scrubbed_logits(
        self, root: ScrubInput, variants: Sequence[Variant]
    ) -> Float[Tensor, "variants batch vocabulary"]:
        """The scrubbed model's logits for the token after each prompt."""
        final_site: Site = ("stream", self._hooked_model.n_layers)
        outputs = self._compute_node(OUTPUT_NODE, root, variants)
        return self._block.logits(torch.stack([outputs[variant][final_site][:, -1] for variant in variants]))

    def count_distinct(self, name: str, variants: Sequence[Variant]) -> int:
        """How many different outputs a node has under these variants."""
        return len({self._as_seen_by(name, variant) for variant in variants})

    def unscrubbed_logits(self, activations: Activations) -> Float[Tensor, "batch vocabulary"]:
        """The logits for the token after each prompt, from the cached activations of a complete run."""
        last = self._hooked_model.n_layers - 1
        attention_out = self._block.attention_out(last, activations["head", last][:, -1])
        layer_out = attention_out + activations["mlp", last][:, -1]
        return self._block.logits(activations["stream", last][:, -1] + layer_out)

    def node_mask(
        self, correspondence: Correspondence, name: str, batch: PromptBatch, site: Site
    ) -> Bool[Tensor, "batch tokens *features"] | None:
        """Which of a site's activations belong to a node, or ``None`` if the node has no component there."""
        numbers = [component.number for component in correspondence[name] if _site_of(component) == site]
        if not numbers:
            return None
        positions = batch.position_mask(self._hypothesis.nodes[name].at)[..., None]
        kind, _ = site
        if kind != "head":
            return positions
        heads = torch.tensor(
            [head in numbers for head in range(self._hooked_model.n_heads)], device=positions.device
        )
        return (positions & heads)[..., None]

    def _draw(
        self, batch: PromptBatch, features: Sequence[str], node: str, seed: str, without_donor: list[set[str]]
    ) -> PromptBatch:
        """Draw a donor for each prompt, and note the prompts that have none."""
        donors = self._batcher.draw_donors(batch, features, seed)
        for nodes, has_donor in zip(without_donor, donors.differs_from(batch), strict=True):
            if not has_donor:
                nodes.add(node)
        return donors

    def _prepare_input(self, batch: PromptBatch, n_layers: int, without_donor: list[set[str]]) -> ScrubInput:
        self._stop_if_preempted()
        random_batch = self._draw(batch, (), RANDOM_PROMPT, "at random", without_donor)
        return ScrubInput(
            batch=batch,
            activations=self._block.run_with_cache(batch.tokens, n_layers),
            random_activations=self._block.run_with_cache(random_batch.tokens, n_layers),
            without_donor=without_donor,
        )

    def _compute_edge(
        self, source: str, target: str, target_input: ScrubInput, variants: Sequence[Variant]
    ) -> dict[Variant, Activations]:
        """What ``target`` receives from ``source``. A source with features runs on newly drawn prompts."""
        node = self._hypothesis.nodes[source]
        variants = [variant for variant in variants if source not in variant.removed]
        if node.keep:
            return dict.fromkeys(variants, target_input.activations)
        if node.features is None:
            return self._compute_node(source, target_input, variants)
        by_features: dict[tuple[str, ...], list[Variant]] = {}
        for variant in variants:
            features = tuple(name for name in node.features if (source, name) != variant.dropped_feature)
            by_features.setdefault(features, []).append(variant)
        outputs: dict[Variant, Activations] = {}
        without_donor = target_input.without_donor
        for features, group in by_features.items():
            donors = self._draw(target_input.batch, features, source, f"{source} -> {target}", without_donor)
            source_input = self._prepare_input(donors, self._layers_needed(source), without_donor)
            outputs |= self._compute_node(source, source_input, group)
        return outputs

    def _count_layers_needed(self, name: str) -> int:
        """How many layers must be run for a node and for all of its inputs that stay on its prompt."""
        n_layers = 1 + max(component.layer for component in self._correspondences[0][name])
        for source in self._hypothesis.inputs(name):
            if self._hypothesis.nodes[source].features is None:
                n_layers = max(n_layers, self._layers_needed(source))
        return n_layers

    def _as_seen_by(self, name: str, variant: Variant) -> Variant:
        """A variant without its changes to the nodes that do not feed this one."""
        ancestors = self._ancestors[name]
        dropped = variant.dropped_feature
        return Variant(
            correspondence=variant.correspondence,
            removed=variant.removed & ancestors,
            dropped_feature=dropped if dropped and dropped[0] in ancestors else None,
        )

    def _compute_node(
        self, name: str, scrub_input: ScrubInput, variants: Sequence[Variant]
    ) -> dict[Variant, Activations]:
        """A node's outputs under each variant. They are computed once per input."""
        computed = scrub_input.node_outputs
        seen_as = {variant: self._as_seen_by(name, variant) for variant in variants}
        missing = [variant for variant in dict.fromkeys(seen_as.values()) if (name, variant) not in computed]
        if missing:
            edges = {
                source: self._compute_edge(source, name, scrub_input, missing)
                for source in self._hypothesis.inputs(name)
            }
            for variant in missing:
                self._stop_if_preempted()
                inputs = {source: outputs[variant] for source, outputs in edges.items() if variant in outputs}
                correspondence = self._correspondences[variant.correspondence]
                computed[name, variant] = self._forward(correspondence, name, scrub_input, inputs)
        return {variant: computed[name, seen_as[variant]] for variant in variants}

    def _forward(
        self,
        correspondence: Correspondence,
        name: str,
        scrub_input: ScrubInput,
        inputs: dict[str, Activations],
    ) -> Activations:
        """Build the residual stream that a node reads, layer by layer, and compute its components on it."""
        block, keep = self._block, self._hypothesis.keep
        random_activations = scrub_input.random_activations
        components = correspondence.get(name, frozenset())
        node_sites = {(component.kind, component.layer) for component in components}
        if name == OUTPUT_NODE:
            n_layers = self._hooked_model.n_layers
            positions = slice(-1, None)
        else:
            n_layers = 1 + max((component.layer for component in components), default=-1)
            positions = slice(None)
        outputs: Activations = {_EMBEDDING: scrub_input.activations[_EMBEDDING]}
        nodes_by_site: dict[Site, dict[str, None]] = {}
        for other, other_components in correspondence.items():
            for component in other_components:
                nodes_by_site.setdefault(_site_of(component), {})[other] = None

        def scrubbed_activation(site: Site, is_kept: bool) -> Tensor:
            """A site's activation as this node sees it: a default, overwritten where a node covers it."""
            default = scrub_input.activations if is_kept else random_activations
            value = default[site][:, positions]
            for other in nodes_by_site.get(site, ()):
                # A component in a node that is not an input is random, even if its kind is kept.
                source = outputs if other == name else inputs.get(other, random_activations)
                if source is random_activations and not is_kept:
                    continue  # the default is already random
                mask = self.node_mask(correspondence, other, scrub_input.batch, site)
                if mask is not None:
                    value = torch.where(mask[:, positions], source[site][:, positions], value)
            return value

        stream = scrubbed_activation(_EMBEDDING, is_kept="embed" in keep)
        for layer in range(n_layers):
            if ("head", layer) in node_sites:
                outputs["head", layer] = block.attention_z(layer, stream, self._block_calls[layer])
            resid_mid = stream + block.attention_out(
                layer, scrubbed_activation(("head", layer), is_kept=False)
            )
            if ("mlp", layer) in node_sites:
                outputs["mlp", layer] = block.mlp_out(layer, stream if block.is_parallel else resid_mid)
            stream = resid_mid + scrubbed_activation(("mlp", layer), is_kept="mlps" in keep)
        if name == OUTPUT_NODE:
            outputs["stream", n_layers] = stream
        return outputs


def _site_of(component: Component) -> Site:
    return _EMBEDDING if component == EMBED else (component.kind, component.layer)
