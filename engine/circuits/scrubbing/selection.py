"""Building a hypothesis by selecting components, and giving each group of them its features."""

from itertools import count

from shamrun.engine.circuits.scrubbing.hypothesis import OUTPUT, Hypothesis, Node


def owner(hypothesis: Hypothesis, component: str) -> str | None:
    wanted = component.lower()
    return next(
        (name for name, node in hypothesis.nodes.items() if wanted in map(str.lower, node.components)), None
    )


def toggled(hypothesis: Hypothesis, component: str) -> Hypothesis:
    """Take a component out of its node, or add it to the one that has no features yet."""
    if name := owner(hypothesis, component):
        rest = tuple(
            other for other in hypothesis.nodes[name].components if other.lower() != component.lower()
        )
    else:
        free = (f"group{number}" for number in count(1))
        name = next(n for n in free if n not in hypothesis.nodes or hypothesis.nodes[n].features is None)
        rest = (*(hypothesis.nodes[name].components if name in hypothesis.nodes else ()), component)
    nodes = dict(hypothesis.nodes)
    if rest:
        nodes[name] = nodes.get(name, Node(components=rest)).model_copy(update={"components": rest})
    else:
        del nodes[name]
    edges = [edge for edge in hypothesis.edges if name not in edge or (rest and not name.startswith("group"))]
    if rest and name.startswith("group"):
        edges += _wiring(nodes, name)
    edges += [(other, OUTPUT) for other in nodes if other not in {source for source, _ in edges}]
    return hypothesis.model_copy(update={"nodes": nodes, "edges": tuple(edges)})


def with_features(hypothesis: Hypothesis, name: str, features: tuple[str, ...] | None) -> Hypothesis:
    node = hypothesis.nodes[name].model_copy(update={"features": features, "keep": False})
    return hypothesis.model_copy(update={"nodes": hypothesis.nodes | {name: node}})


def _wiring(nodes: dict[str, Node], name: str) -> list[tuple[str, str]]:
    """A group feeds the output and every node that starts after it, and is fed by those that start before."""
    edges = [(name, OUTPUT)]
    for other in nodes.keys() - {name}:
        source, target = sorted((name, other), key=lambda each: (nodes[each].depths()[0], each))
        if nodes[source].depths()[0] < nodes[target].depths()[-1] and not nodes[target].keep:
            edges.append((source, target))
    return sorted(edges)
