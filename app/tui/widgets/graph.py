"""Draws the graph of a causal scrubbing hypothesis as a tree of text."""

from collections.abc import Iterator

from rich.text import Text

from shamrun.app.text import safe_text
from shamrun.engine.circuits import ALL_POSITIONS, OUTPUT_NODE, Hypothesis, HypothesisNode


def draw_hypothesis_tree(hypothesis: Hypothesis) -> Iterator[Text]:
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
                safe_text(source, "bold"),
                _describe_node(source, hypothesis.nodes[source]),
            )
            yield from draw_inputs(source, indent + ("   " if is_last else "│  "))
        if repeated_sources:
            yield Text.assemble(indent, "└─ ", safe_text(", ".join(repeated_sources), "italic"))

    yield Text(OUTPUT_NODE, "bold")
    yield from draw_inputs(OUTPUT_NODE, "")


def _describe_node(name: str, node: HypothesisNode) -> Text:
    """The settings of a node that differ from the defaults."""
    details = []
    if node.components != (name,):
        details.append(" ".join(node.components))
    if node.at != (ALL_POSITIONS,):
        details.append(f"at {', '.join(node.at)}")
    if node.keep:
        details.append("kept")
    if node.features is not None:
        details.append(f"depends on {', '.join(node.features) or 'nothing'}")
    return safe_text("  " + "; ".join(details))
