"""A hypothesis for causal scrubbing: a graph of nodes, each with its components and the features it uses.

Edges point towards the output, so a node's parent is the node that it feeds. To keep a component means to
leave it unscrubbed.
"""

import re
from functools import cache
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from shamrun.engine.circuits.components import EMBED, Component
from shamrun.engine.core import Digest, digest

OUTPUT_NODE = "output"
"""The name of the node that stands for the logits. Every hypothesis has it, and none lists it."""
ALL_POSITIONS = "all"
"""The position that stands for every token of a prompt."""
LAST_POSITION = "end"
MAX_NODES = 300
ScrubMeasure = Literal["behaviour", "kl"]
_COMPONENT_GROUPS = ("heads", "mlps")
_POSITION_PATTERN = re.compile(r"(.+?)([+-]\d{1,3})?")


def _split_words(value: Any) -> Any:
    """Accept ``a, b`` or ``a b`` in place of a list."""
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _none_as_empty(value: Any) -> Any:
    """Accept the word ``none`` in place of an empty list."""
    return () if value in ("none", ["none"]) else value


def _split_arrow(value: Any) -> Any:
    """Accept ``a -> b`` in place of a pair."""
    return [name.strip() for name in re.split("->|→", value)] if isinstance(value, str) else value


def _normalize_measure(value: Any) -> Any:
    """Accept ``KL``, and the American spelling of ``behaviour``."""
    return value.lower().replace("behavior", "behaviour") if isinstance(value, str) else value


_WordList = BeforeValidator(_split_words)


class HypothesisNode(BaseModel):
    """One node of a hypothesis: some components of the model, at some positions of the prompt."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    components: Annotated[tuple[str, ...], _WordList, Field(min_length=1)]
    """Names such as ``L9H9``, ``L5MLP`` or ``embed``, or the groups ``heads`` and ``mlps``."""
    at: Annotated[tuple[str, ...], _WordList, Field(min_length=1)] = (ALL_POSITIONS,)
    """Named positions of the prompt, each with an optional offset, as in ``s1+1``."""
    features: Annotated[tuple[str, ...], _WordList] | None = None
    """The features of the prompt that it depends on. With ``None``, it stays on its parent's prompt."""
    keep: bool = False
    """Whether it is taken from an ordinary run of its parent's prompt, without scrubbing its inputs."""

    def resolve_components(self, n_layers: int, n_heads: int) -> set[Component]:
        """Its components in a model of this size, with the groups ``heads`` and ``mlps`` expanded."""
        components = {
            Component.parse(name) for name in self.components if name.lower() not in _COMPONENT_GROUPS
        }
        names = {name.lower() for name in self.components}
        if "heads" in names:
            components |= {
                Component("head", layer, head) for layer in range(n_layers) for head in range(n_heads)
            }
        if "mlps" in names:
            components |= {Component("mlp", layer) for layer in range(n_layers)}
        return components

    def depths(self) -> list[float]:
        """How deep in the model its components are, in ascending order."""
        # The model is not known here, so a group is expanded for one that is deeper than any real one.
        return sorted(map(_depth, self.resolve_components(n_layers=MAX_NODES, n_heads=1)))


class Hypothesis(BaseModel):
    """A claim about which components compute the output, and from what. It is a structural causal model."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    task: str | None = None
    """The built-in task to test it on, if the command names none."""
    threshold: float = Field(0.8, gt=0, le=1)
    """The share that it must explain to pass, of what the kept components do not give by themselves."""
    measure: Annotated[ScrubMeasure, BeforeValidator(_normalize_measure)] = "behaviour"
    """What it must explain: the logit difference on the task, or the whole next-token distribution."""
    keep: Annotated[tuple[Literal["embed", "mlps"], ...], _WordList, BeforeValidator(_none_as_empty)] = (
        "embed",
        "mlps",
    )
    """What is left unscrubbed, unless a node names it."""
    nodes: dict[str, HypothesisNode] = Field(default_factory=dict, max_length=MAX_NODES)
    edges: tuple[Annotated[tuple[str, str], BeforeValidator(_split_arrow)], ...] = ()
    """Pairs of a source node and the target node that it feeds."""
    selected_on: int = Field(0, ge=0)
    """How many of the first pairs, of its task or else of a file, were used to choose it. None is scored."""

    @property
    def hash(self) -> Digest:
        """The hash of all its fields. So another threshold or measure counts as trying another hypothesis."""
        # Stored results are named by this hash, and study format 1 had no measure.
        left_out = {"measure"} if self.measure == "behaviour" else None
        return digest([self.model_dump(mode="json", exclude=left_out), *self.nodes])

    @property
    def positions(self) -> set[str]:
        """The names of the positions that any of its nodes is at, without their offsets."""
        return {split_position(position)[0] for node in self.nodes.values() for position in node.at}

    @property
    def is_baseline(self) -> bool:
        """Whether it claims nothing, because it has no nodes or is the whole model."""
        return not self.nodes or self == WHOLE_MODEL_HYPOTHESIS

    @property
    def features(self) -> list[str]:
        """The features that any of its nodes depends on."""
        return list(dict.fromkeys(name for node in self.nodes.values() for name in node.features or ()))

    @property
    def rung(self) -> int:
        """The level in Pearl's causal hierarchy that it claims: 3 with features, and otherwise 2."""
        return 3 if self.features else 2

    def inputs(self, name: str) -> list[str]:
        """The names of the nodes that feed this node."""
        return [source for source, target in self.edges if target == name]

    def ancestors(self) -> dict[str, frozenset[str]]:
        """For each node and the output, the nodes that feed it directly or through others."""

        @cache
        def ancestors_of(name: str) -> frozenset[str]:
            return frozenset(self.inputs(name)).union(*map(ancestors_of, self.inputs(name)))

        return {name: ancestors_of(name) for name in (*self.nodes, OUTPUT_NODE)}

    def count_node_runs(self) -> int:
        """How many times a node is computed per scored prompt. Nodes that share a prompt run once on it."""

        @cache
        def count_from(root: str) -> int:
            on_same_prompt = [root]
            runs_on_other_prompts = 0
            for name in on_same_prompt:  # a breadth-first search, so the list grows in the loop
                for source in self.inputs(name):
                    if self.nodes[source].features is not None:
                        runs_on_other_prompts += count_from(source)
                    elif not self.nodes[source].keep and source not in on_same_prompt:
                        on_same_prompt.append(source)
            return runs_on_other_prompts + len(on_same_prompt)

        return count_from(OUTPUT_NODE)

    def to_yaml(self) -> str:
        """The text of a hypothesis file. Its three settings are written even at their defaults."""
        settings = self.model_dump(mode="json", exclude_defaults=True)
        nodes = settings.pop("nodes", {})
        settings.pop("edges", None)
        settings |= {"threshold": self.threshold, "measure": self.measure, "keep": list(self.keep)}
        edges = [" -> ".join(edge) for edge in self.edges]
        return (
            yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, width=100)
            + yaml.safe_dump({"nodes": nodes}, sort_keys=False, default_flow_style=None, width=100)
            + yaml.safe_dump({"edges": edges}, sort_keys=False, default_flow_style=False, width=100)
        )


WHOLE_MODEL_HYPOTHESIS = Hypothesis(
    keep=(),
    nodes={"model": HypothesisNode(components=("embed", *_COMPONENT_GROUPS))},
    edges=(("model", OUTPUT_NODE),),
)
EMPTY_HYPOTHESIS = Hypothesis(keep=())


def split_position(position: str) -> tuple[str, int]:
    """Split a position such as ``s1+1`` into its name and its offset."""
    match = _POSITION_PATTERN.fullmatch(position)
    if match is None:
        return position, 0
    name, offset = match.groups()
    return name, int(offset or 0)


def _depth(component: Component) -> float:
    """A component's place in the forward pass: -1 for the embedding, and an MLP after its layer's heads."""
    if component == EMBED:
        return -1
    return component.layer + 0.5 if component.kind == "mlp" else component.layer
