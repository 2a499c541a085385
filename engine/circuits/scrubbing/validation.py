"""Checks that a hypothesis is a valid graph, and that a task has the features and positions it names."""

from collections.abc import Collection, Iterator
from graphlib import CycleError, TopologicalSorter

from shamrun.engine.circuits.scrubbing.hypothesis import (
    ALL_POSITIONS,
    LAST_POSITION,
    OUTPUT_NODE,
    Hypothesis,
    HypothesisNode,
    split_position,
)
from shamrun.engine.core import UserError, join_names
from shamrun.engine.protocol import Problem

MAX_NODE_RUNS = 500
"""The limit on how many times a node is computed per scored prompt."""


def find_hypothesis_problems(hypothesis: Hypothesis) -> list[Problem]:
    """The errors that can be found without the model or the task.

    Nodes, edges and the graph are checked in that order, and only the first kind with errors is reported.
    """
    for check in (_node_problems, _edge_problems, _graph_problems):
        if problems := list(check(hypothesis)):
            return problems
    return []


def require_valid_hypothesis(
    hypothesis: Hypothesis, task: str, features: Collection[str], positions: Collection[str]
) -> None:
    """Raise ``UserError`` unless the hypothesis is valid for a task with these features and positions."""
    if problems := find_hypothesis_problems(hypothesis):
        raise UserError(f"{problems[0].field}: {problems[0].message}")
    known_positions = [ALL_POSITIONS, LAST_POSITION, *positions]
    for name, node in hypothesis.nodes.items():
        for feature in node.features or ():
            if feature not in features:
                hint = (
                    f"It has {join_names(features, 20)}."
                    if features
                    else 'A pairs file gives them as "features".'
                )
                raise UserError(
                    f"The node {name} depends on {feature}, and {task} has no such feature. {hint}"
                )
        for position in node.at:
            position_name, _ = split_position(position)
            is_all_with_offset = position.startswith((f"{ALL_POSITIONS}+", f"{ALL_POSITIONS}-"))
            if position_name not in known_positions or is_all_with_offset:
                raise UserError(
                    f"The node {name} is at {position}, and {task} has only "
                    f"{join_names(known_positions, 20)}."
                )


def _node_problems(hypothesis: Hypothesis) -> Iterator[Problem]:
    earlier_nodes: dict[str, HypothesisNode] = {}
    for name, node in hypothesis.nodes.items():
        location = ("nodes", name)
        if name == OUTPUT_NODE:
            yield Problem(location, f"The name {OUTPUT_NODE} stands for the logits. Choose another.")
        if node.keep and node.features is not None:
            yield Problem(
                location,
                "A node with `keep` draws no prompt, so it cannot have `features`. Remove one of them.",
            )
        try:
            named_components = node.resolve_components(n_layers=0, n_heads=0)
        except UserError as error:
            yield Problem((*location, "components"), str(error))
            continue
        for component in named_components:
            if component.kind not in ("head", "mlp", "embed"):
                yield Problem(
                    (*location, "components"), f"{component} cannot be a node. Use heads, MLPs and embed."
                )
        for other_name, other in earlier_nodes.items():
            shared = _shared_component(node, other) if _positions_overlap(node, other) else None
            if shared:
                yield Problem(
                    location, f"{shared} is also in {other_name}, at the same position. Remove it from one."
                )
        earlier_nodes[name] = node


def _positions_overlap(first: HypothesisNode, second: HypothesisNode) -> bool:
    return ALL_POSITIONS in first.at or ALL_POSITIONS in second.at or not set(first.at).isdisjoint(second.at)


def _shared_component(first: HypothesisNode, second: HypothesisNode) -> str | None:
    """The name of a component or a group that is in both nodes, if there is one."""
    for node, other in ((first, second), (second, first)):
        other_names = {name.lower() for name in other.components}
        for name in node.components:
            if name.lower() in other_names or _group_of(name) in other_names:
                return name
    return None


def _group_of(component_name: str) -> str | None:
    """The group, ``heads`` or ``mlps``, that includes a component."""
    if component_name.lower().endswith("mlp"):
        return "mlps"
    if component_name[1:2].isdecimal():  # as in L9H9
        return "heads"
    return None


def _edge_problems(hypothesis: Hypothesis) -> Iterator[Problem]:
    nodes = hypothesis.nodes
    for index, (source, target) in enumerate(hypothesis.edges):
        location = ("edges", index)
        if source not in nodes or (target not in nodes and target != OUTPUT_NODE):
            unknown = source if source not in nodes else target
            known = f"The nodes are {join_names(nodes, 12)}." if nodes else "Define it under `nodes`."
            yield Problem(location, f"There is no node {unknown}. {known}")
        elif (source, target) in hypothesis.edges[:index]:
            yield Problem(location, "This edge is given twice. Remove one.")
        elif target != OUTPUT_NODE and nodes[target].keep:
            yield Problem(
                location, f"{target} is kept, so it takes no inputs. Remove this edge, or its `keep`."
            )


def _graph_problems(hypothesis: Hypothesis) -> Iterator[Problem]:
    nodes = hypothesis.nodes
    try:
        TopologicalSorter({name: hypothesis.inputs(name) for name in nodes}).prepare()
    except CycleError as error:
        cycle = " -> ".join(error.args[1])
        yield Problem(("edges",), f"There is a cycle: {cycle}. Remove one of those edges.")
        return
    for index, (source, target) in enumerate(hypothesis.edges):
        if target != OUTPUT_NODE and nodes[source].depths()[0] >= nodes[target].depths()[-1]:
            yield Problem(
                ("edges", index),
                f"No component of {source} comes before {target} in the model, so it cannot feed it.",
            )
    for name in nodes.keys() - {source for source, _ in hypothesis.edges}:
        yield Problem(
            ("nodes", name), f"It feeds nothing, so it would not be tested. Add `- {name} -> {OUTPUT_NODE}`."
        )
    node_runs = hypothesis.count_node_runs()
    if node_runs > MAX_NODE_RUNS:
        yield Problem(
            ("edges",),
            f"Each path gets its own prompt, which makes {node_runs:,} runs of a node, and the limit is "
            f"{MAX_NODE_RUNS}. Merge nodes, remove edges, or mark nodes `keep`.",
        )
