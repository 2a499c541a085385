"""Draws the graph of a causal scrubbing hypothesis as a tree of text."""

from collections.abc import Iterator

from rich.text import Text

from shamrun.app.text import plain
from shamrun.engine.circuits import ANYWHERE, OUTPUT, Hypothesis, Node


def draw_graph(hypothesis: Hypothesis) -> Iterator[Text]:
    """The lines of a hypothesis' tree, from the output down. A node that was already drawn is only named."""
    drawn: set[str] = set()

    def draw_inputs(name: str, indent: str) -> Iterator[Text]:
        sources = [source for source in hypothesis.inputs(name) if source in hypothesis.nodes]
        new_sources = [source for source in sources if source not in drawn]
        repeated_sources = [source for source in sources if source in drawn]
        drawn.update(new_sources)
        for source in new_sources:
            is_last = source == new_sources[-1] and not repeated_sources
            yield Text.assemble(
                indent,
                "└─ " if is_last else "├─ ",
                plain(source, "bold"),
                _describe_node(source, hypothesis.nodes[source]),
            )
            yield from draw_inputs(source, indent + ("   " if is_last else "│  "))
        if repeated_sources:
            yield Text.assemble(indent, "└─ ", plain(", ".join(repeated_sources), "italic"))

    yield Text(OUTPUT, "bold")
    yield from draw_inputs(OUTPUT, "")


def _describe_node(name: str, node: Node) -> Text:
    """The settings of a node that differ from the defaults."""
    details = []
    if node.components != (name,):
        details.append(" ".join(node.components))
    if node.at != (ANYWHERE,):
        details.append(f"at {', '.join(node.at)}")
    if node.keep:
        details.append("kept")
    if node.features is not None:
        details.append(f"depends on {', '.join(node.features) or 'nothing'}")
    return plain("  " + "; ".join(details))
