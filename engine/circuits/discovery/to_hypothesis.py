"""Turns a discovered circuit into a hypothesis that causal scrubbing can test."""

from functools import cache

from shamrun.engine.circuits.components import LOGITS, Component, Receiver
from shamrun.engine.circuits.discovery.request import DiscoveryRequest
from shamrun.engine.circuits.discovery.result import DiscoveryResult
from shamrun.engine.circuits.scrubbing.hypothesis import MAX_NODES, OUTPUT_NODE, Hypothesis, HypothesisNode
from shamrun.engine.core import UserError


def discovered_heads(result: DiscoveryResult) -> list[str]:
    """The names of the heads in a discovered circuit, ordered by layer."""
    senders = sorted({Component.parse(edge.sender) for edge in result.edges})
    return [str(sender) for sender in senders if sender.kind == "head"]


def circuit_to_hypothesis(request: DiscoveryRequest, result: DiscoveryResult) -> Hypothesis:
    """A hypothesis with a node for each head of the circuit. A path through MLPs becomes one edge.

    The MLPs are kept, which means that they are not scrubbed. They also carry what both prompts of a pair
    have in common. Pruning cannot detect that, and a scrub's random prompt would remove it.
    """
    targets: dict[str, set[str]] = {}
    for edge in result.edges:
        receiver = Receiver.parse(edge.receiver)
        targets.setdefault(edge.sender, set()).add(
            OUTPUT_NODE if receiver == LOGITS else str(receiver.component)
        )

    @cache
    def nodes_fed_by(sender: str) -> frozenset[str]:
        nodes: set[str] = set()
        for target in targets[sender]:
            nodes |= nodes_fed_by(target) if target.endswith("MLP") else {target}
        return frozenset(nodes)

    heads = discovered_heads(result)
    if len(heads) > MAX_NODES:
        raise UserError(
            f"The circuit has {len(heads)} heads, and a hypothesis can have at most {MAX_NODES} nodes. "
            "Raise --threshold."
        )
    is_from_file = request.prompts.keep is None
    return Hypothesis(
        task=None if is_from_file else request.prompts.name,
        nodes={head: HypothesisNode(components=(head,)) for head in heads},
        edges=tuple((head, target) for head in heads for target in sorted(nodes_fed_by(head))),
        selected_on=result.prompts,
    )
