"""A hypothesis as a tree of text, from the output down. A node that was already drawn is only named."""

from collections.abc import Iterator

from rich.text import Text

from shamrun.app.text import plain
from shamrun.engine.circuits import ANYWHERE, OUTPUT, Hypothesis, Node


def draw_graph(hypothesis: Hypothesis) -> Iterator[Text]:
    drawn: set[str] = set()

    def below(name: str, indent: str) -> Iterator[Text]:
        sources = [source for source in hypothesis.inputs(name) if source in hypothesis.nodes]
        fresh, again = ([source for source in sources if (source in drawn) == seen] for seen in (False, True))
        drawn.update(fresh)
        for source in fresh:
            is_last = source == fresh[-1] and not again
            yield Text.assemble(
                indent,
                "└─ " if is_last else "├─ ",
                plain(source, "bold"),
                _about(source, hypothesis.nodes[source]),
            )
            yield from below(source, indent + ("   " if is_last else "│  "))
        if again:
            yield Text.assemble(indent, "└─ ", plain(", ".join(again), "italic"))

    yield Text(OUTPUT, "bold")
    yield from below(OUTPUT, "")


def _about(name: str, node: Node) -> Text:
    parts = [" ".join(node.components)] * (node.components != (name,))
    parts += [f"at {', '.join(node.at)}"] * (node.at != (ANYWHERE,))
    parts += ["kept"] * node.keep
    parts += [] if node.features is None else [f"depends on {', '.join(node.features) or 'nothing'}"]
    return plain("  " + "; ".join(parts))
