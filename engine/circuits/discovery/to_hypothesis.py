"""A discovered circuit as a hypothesis."""

from functools import cache

from shamrun.engine.circuits.components import LOGITS, Component, Receiver
from shamrun.engine.circuits.discovery.request import DiscoveryRequest
from shamrun.engine.circuits.discovery.result import DiscoveryResult
from shamrun.engine.circuits.scrubbing.hypothesis import MOST_NODES, OUTPUT, Hypothesis, Node
from shamrun.engine.core import UserError


def heads_of(result: DiscoveryResult) -> list[str]:
    return [
        str(part)
        for part in sorted({Component.named(edge.sender) for edge in result.edges})
        if part.kind == "head"
    ]


def as_hypothesis(request: DiscoveryRequest, result: DiscoveryResult) -> Hypothesis:
    """Each head is a node, and a path through MLPs is an edge.

    MLPs stay kept. They also carry what the two prompts of a pair share, which pruning cannot see, and
    which a scrub's random prompt would take away.
    """
    feeds: dict[str, set[str]] = {}
    for edge in result.edges:
        receiver = Receiver.named(edge.receiver)
        feeds.setdefault(edge.sender, set()).add(OUTPUT if receiver == LOGITS else str(receiver.part))

    @cache
    def reached(sender: str) -> frozenset[str]:
        return frozenset().union(
            *(reached(target) if target.endswith("MLP") else {target} for target in feeds[sender])
        )

    heads, is_file = heads_of(result), request.prompts.keep is None
    if len(heads) > MOST_NODES:
        raise UserError(
            f"{len(heads)} heads are left, and a hypothesis holds {MOST_NODES}. Raise --threshold."
        )
    return Hypothesis(
        task=None if is_file else request.prompts.name,
        nodes={head: Node(components=(head,)) for head in heads},
        edges=tuple((head, target) for head in heads for target in sorted(reached(head))),
        selected_on=result.prompts,
    )
