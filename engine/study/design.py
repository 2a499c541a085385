"""What a protocol alone says about its chances."""

from shamrun.engine.protocol.schema import Protocol
from shamrun.engine.verdict.blockers import Blocker, design_blockers, no_placebo

BLIND = ("shuffled", "random")
"""The rewards that train the model with no regard to its answers."""


def protocol_blockers(protocol: Protocol) -> list[Blocker]:
    """Why a protocol could never be promoted, whatever its results."""
    seeds = dict.fromkeys(protocol.rewards, len(protocol.seeds))
    found = design_blockers(seeds, len(protocol.outcomes) - 1, len(protocol.checkpoints))
    if not set(BLIND) & set(protocol.rewards.values()):
        found.append(no_placebo("the protocol has no shuffled or random arm"))
    return found
