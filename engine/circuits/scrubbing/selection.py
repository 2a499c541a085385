"""Edits a hypothesis as the workbench does: by selecting components, and giving their nodes features.

Selected components go into nodes named ``group1``, ``group2`` and so on, whose edges are set automatically.
"""

from shamrun.engine.circuits.scrubbing.hypothesis import OUTPUT_NODE, Hypothesis, HypothesisNode

_GROUP_PREFIX = "group"


def find_node_of_component(hypothesis: Hypothesis, component: str) -> str | None:
    """The name of the first node that lists this component, or ``None``."""
    for name, node in hypothesis.nodes.items():
        if component.lower() in map(str.lower, node.components):
            return name
    return None


def toggle_component(hypothesis: Hypothesis, component: str) -> Hypothesis:
    """Return a copy with a component removed from its node, or else added to a group without features."""
    nodes = dict(hypothesis.nodes)
    name = find_node_of_component(hypothesis, component)
    if name:
        components = tuple(other for other in nodes[name].components if other.lower() != component.lower())
    else:
        name = _first_group_without_features(nodes)
        components = (*nodes[name].components, component) if name in nodes else (component,)

    other_edges = [edge for edge in hypothesis.edges if name not in edge]
    if not components:
        del nodes[name]
        edges = other_edges
    else:
        nodes[name] = nodes.get(name, HypothesisNode(components=components)).model_copy(
            update={"components": components}
        )
        is_group = name.startswith(_GROUP_PREFIX)
        edges = other_edges + _group_edges(nodes, name) if is_group else list(hypothesis.edges)

    # A node that feeds nothing would not be tested.
    sources = {source for source, _ in edges}
    edges += [(other, OUTPUT_NODE) for other in nodes if other not in sources]
    return hypothesis.model_copy(update={"nodes": nodes, "edges": tuple(edges)})


def set_node_features(hypothesis: Hypothesis, name: str, features: tuple[str, ...] | None) -> Hypothesis:
    """Return a copy in which a node depends on these features, and does not have ``keep``."""
    node = hypothesis.nodes[name].model_copy(update={"features": features, "keep": False})
    return hypothesis.model_copy(update={"nodes": hypothesis.nodes | {name: node}})


def _first_group_without_features(nodes: dict[str, HypothesisNode]) -> str:
    """The name of the first group that has no features, or that does not exist yet."""
    number = 1
    while True:
        name = f"{_GROUP_PREFIX}{number}"
        if name not in nodes or nodes[name].features is None:
            return name
        number += 1


def _group_edges(nodes: dict[str, HypothesisNode], name: str) -> list[tuple[str, str]]:
    """A group's edges: to the output, to the nodes that start after it, and from those that start before."""
    edges = [(name, OUTPUT_NODE)]
    for other in nodes.keys() - {name}:
        source, target = sorted(
            (name, other), key=lambda node_name: (nodes[node_name].depths()[0], node_name)
        )
        if nodes[source].depths()[0] < nodes[target].depths()[-1] and not nodes[target].keep:
            edges.append((source, target))
    return sorted(edges)
