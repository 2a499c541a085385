"""A hypothesis is a structural causal model: what each node is, what it depends on, and what it feeds."""

import os
import re
from collections.abc import Collection, Iterator
from functools import cache
from graphlib import CycleError, TopologicalSorter
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from shamrun.engine.circuits.components import EMBED, Component
from shamrun.engine.core import Digest, UserError, decode_utf8, digest, join_names
from shamrun.engine.protocol import MOST_CHARACTERS, Problem, read_document
from shamrun.engine.study import layout

OUTPUT, ANYWHERE, END = "output", "all", "end"
GROUPS = ("heads", "mlps")
MOST_NODES, MOST_RUNS = 300, 500
POSITION = re.compile(r"(.+?)([+-]\d{1,3})?")
_Words = BeforeValidator(lambda value: value.replace(",", " ").split() if isinstance(value, str) else value)
_Kept = BeforeValidator(lambda value: () if value in ("none", ["none"]) else value)
_Arrow = BeforeValidator(
    lambda value: [end.strip() for end in re.split("->|→", value)] if isinstance(value, str) else value
)


class Node(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    components: Annotated[tuple[str, ...], _Words, Field(min_length=1)]
    at: Annotated[tuple[str, ...], _Words, Field(min_length=1)] = (ANYWHERE,)
    features: Annotated[tuple[str, ...], _Words] | None = None
    """With none given, not even an empty list, the node stays on its parent's prompt."""
    keep: bool = False

    def parts(self, layers: int, heads: int) -> set[Component]:
        found = {Component.named(name) for name in self.components if name.lower() not in GROUPS}
        groups = {name.lower() for name in self.components}
        found |= {Component("head", k, h) for k in range(layers) for h in range(heads) if "heads" in groups}
        return found | {Component("mlp", k) for k in range(layers) if "mlps" in groups}

    def depths(self) -> list[float]:
        """Where its components stand along the residual stream."""
        parts = self.parts(MOST_NODES, 1)
        return sorted(-1 if part == EMBED else part.layer + 0.5 * (part.kind == "mlp") for part in parts)


class Hypothesis(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    task: str | None = None
    threshold: float = Field(0.8, gt=0, le=1)
    keep: Annotated[tuple[Literal["embed", "mlps"], ...], _Words, _Kept] = ("embed", "mlps")
    nodes: dict[str, Node] = Field(default_factory=dict, max_length=MOST_NODES)
    edges: tuple[Annotated[tuple[str, str], _Arrow], ...] = ()
    selected_on: int = Field(0, ge=0)
    """How many of the first pairs, of its task or else of a file, chose it. They are not scored."""

    @property
    def hash(self) -> Digest:
        """The threshold is part of it, so lowering that counts as another try."""
        return digest([self.model_dump(mode="json"), *self.nodes])

    @property
    def features(self) -> list[str]:
        return list(dict.fromkeys(name for node in self.nodes.values() for name in node.features or ()))

    @property
    def is_everything(self) -> bool:
        return self == _ALL

    @property
    def rung(self) -> int:
        return 3 if any(node.features is not None for node in self.nodes.values()) else 2

    def inputs(self, name: str) -> list[str]:
        return [source for source, target in self.edges if target == name]

    def runs(self) -> int:
        """How many times a node is computed. Nodes that stay on one prompt are computed once on it."""

        @cache
        def under(root: str) -> int:
            staying, total = [root], 0
            for name in staying:
                for source in self.inputs(name):
                    if self.nodes[source].features is not None:
                        total += under(source)
                    elif not self.nodes[source].keep and source not in staying:
                        staying.append(source)
            return total + len(staying)

        return under(OUTPUT)

    def to_yaml(self) -> str:
        data = self.model_dump(mode="json", exclude_defaults=True) | {"threshold": self.threshold}
        nodes = data.pop("nodes", {})
        data.pop("edges", None)
        edges = {"edges": [" -> ".join(edge) for edge in self.edges]}
        parts = ((data | {"keep": list(self.keep)}, None), ({"nodes": nodes}, None), (edges, False))
        return "".join(
            yaml.safe_dump(part, sort_keys=False, default_flow_style=flow, width=100) for part, flow in parts
        )


_ALL = Hypothesis(keep=(), nodes={"model": Node(components=("embed", *GROUPS))}, edges=(("model", OUTPUT),))
_FIXED = {"all": _ALL, "none": Hypothesis(keep=())}


def bundled_hypotheses() -> list[str]:
    names = (entry.name for entry in files("shamrun.assets").iterdir())
    return [
        *_FIXED,
        *sorted(name.removesuffix(".hypothesis.yaml") for name in names if ".hypothesis." in name),
    ]


def find_hypothesis(name: str, study: Path | None) -> Hypothesis:
    """A file, one saved in the study, or a bundled one."""
    if name in _FIXED:
        return _FIXED[name]
    for path in [Path(os.path.expanduser(name)), *([layout.hypothesis_file(study, name)] if study else [])]:  # noqa: PTH111
        if path.is_file():
            if path.stat().st_size > 4 * MOST_CHARACTERS:
                raise UserError(f"{path} is longer than {MOST_CHARACTERS:,} characters, the limit.")
            return parse_hypothesis(decode_utf8(path.read_bytes(), path), str(path))
    if name not in bundled_hypotheses():
        raise UserError(
            f"{name} is not a file, a saved hypothesis, or one of {join_names(bundled_hypotheses(), 9)}."
        )
    return parse_hypothesis((files("shamrun.assets") / f"{name}.hypothesis.yaml").read_text("utf-8"), name)


def parse_hypothesis(text: str, source: str) -> Hypothesis:
    document = read_document(text, source, "hypothesis")
    try:
        hypothesis = Hypothesis.model_validate(document.data)
    except ValidationError as error:
        raise document.error(Problem(detail["loc"], _sentence(detail)) for detail in error.errors()) from None
    if problems := faults(hypothesis):
        raise document.error(problems)
    return hypothesis


def faults(hypothesis: Hypothesis) -> list[Problem]:
    """Those that need neither the model nor the task. Each kind is looked for once the earlier are absent."""
    for check in (_node_faults, _edge_faults, _graph_faults):
        if problems := list(check(hypothesis)):
            return problems
    return []


def require_sound(
    hypothesis: Hypothesis, task: str, features: Collection[str], positions: Collection[str]
) -> None:
    if problems := faults(hypothesis):
        raise UserError(f"{problems[0].field}: {problems[0].message}")
    places = [ANYWHERE, END, *positions]
    for name, node in hypothesis.nodes.items():
        for feature in node.features or ():
            if feature not in features:
                known = f"It has {join_names(features, 20)}." if features else 'Give its pairs "features".'
                raise UserError(
                    f"The node {name} depends on {feature}, and {task} has no such feature. {known}"
                )
        for place in node.at:
            if split_position(place)[0] not in places or place.startswith((f"{ANYWHERE}+", f"{ANYWHERE}-")):
                raise UserError(
                    f"The node {name} is at {place}, and {task} has only {join_names(places, 20)}."
                )


def split_position(place: str) -> tuple[str, int]:
    found = POSITION.fullmatch(place)
    return (found[1], int(found[2] or 0)) if found else (place, 0)


def _sentence(detail: Any) -> str:
    if detail["type"] == "extra_forbidden":
        holder = Node if len(detail["loc"]) > 1 else Hypothesis
        return f"Unknown key. Use one of {', '.join(holder.model_fields)}."
    if detail["loc"][0] == "edges":
        return f"Write each edge on its own line, as in `- movers -> {OUTPUT}`."
    return f"{detail['msg']}.{' Write 80% as 0.8.' if detail['loc'] == ('threshold',) else ''}"


def _node_faults(hypothesis: Hypothesis) -> Iterator[Problem]:
    sound: dict[str, Node] = {}
    for name, node in hypothesis.nodes.items():
        here = ("nodes", name)
        if name == OUTPUT:
            yield Problem(here, f"The name {OUTPUT} stands for the logits. Choose another.")
        if node.keep and node.features is not None:
            yield Problem(here, "A kept node draws no prompt, so it has no features. Remove one of the two.")
        try:
            parts = node.parts(0, 0)
        except UserError as error:
            yield Problem((*here, "components"), str(error))
            continue
        for part in (part for part in parts if part.kind not in ("head", "mlp", "embed")):
            yield Problem((*here, "components"), f"{part} cannot be a node. Use heads, MLPs and embed.")
        for other, rival in sound.items():
            if (ANYWHERE in (*node.at, *rival.at) or set(node.at) & set(rival.at)) and (
                shared := _shared(node, rival)
            ):
                yield Problem(here, f"{shared} is also in {other}, at the same position. Keep it in one.")
        sound[name] = node


def _shared(one: Node, other: Node) -> str | None:
    """A component or a group that both have."""
    for named, holder in ((one, other), (other, one)):
        held = {name.lower() for name in holder.components}
        for name in named.components:
            group = "mlps" if name.lower().endswith("mlp") else "heads" if name[1:2].isdecimal() else ""
            if {name.lower(), group} & held:
                return name
    return None


def _edge_faults(hypothesis: Hypothesis) -> Iterator[Problem]:
    nodes = hypothesis.nodes
    for number, (source, target) in enumerate(hypothesis.edges):
        here = ("edges", number)
        if strangers := [
            end for end, known in ((source, nodes), (target, {OUTPUT, *nodes})) if end not in known
        ]:
            yield Problem(
                here, f"There is no node {strangers[0]} to stand there. There are {join_names(nodes, 12)}."
            )
        elif (source, target) in hypothesis.edges[:number]:
            yield Problem(here, "This edge is given twice. Keep one.")
        elif target != OUTPUT and nodes[target].keep:
            yield Problem(here, f"{target} is kept, so it takes no inputs. Remove this edge, or its `keep`.")


def _graph_faults(hypothesis: Hypothesis) -> Iterator[Problem]:
    nodes = hypothesis.nodes
    try:
        TopologicalSorter({name: hypothesis.inputs(name) for name in nodes}).prepare()
    except CycleError as error:
        yield Problem(
            ("edges",), f"There is a cycle: {' -> '.join(error.args[1])}. Remove one of those edges."
        )
        return
    for number, (source, target) in enumerate(hypothesis.edges):
        if target != OUTPUT and nodes[source].depths()[0] >= nodes[target].depths()[-1]:
            yield Problem(
                ("edges", number), f"Nothing of {source} comes before {target}, so it cannot feed it."
            )
    for name in nodes.keys() - {source for source, _ in hypothesis.edges}:
        yield Problem(
            ("nodes", name), f"It feeds nothing, so it would not be tested. Add `- {name} -> {OUTPUT}`."
        )
    if (runs := hypothesis.runs()) > MOST_RUNS:
        yield Problem(
            ("edges",),
            f"Each path gets its own prompt, which makes {runs:,} runs of a node, and the limit is "
            f"{MOST_RUNS}. Merge nodes, remove edges, or mark nodes `keep`.",
        )
