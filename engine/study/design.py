"""What a protocol alone says about its chances."""

from shamrun.engine.protocol.arms import KINDS
from shamrun.engine.protocol.schema import Protocol
from shamrun.engine.verdict.blockers import Blocker, no_placebo, seed_blockers, shape_blockers
from shamrun.engine.words import listed

BLIND_ARM = listed((name for name, kind in KINDS.items() if kind.is_blind), 9, "or") + " arm"


def protocol_blockers(protocol: Protocol) -> list[Blocker]:
    """Why a protocol could never be promoted, whatever its results."""
    found = seed_blockers(
        {arm: len(protocol.seeds) for arm in protocol.rewards if not protocol.runs_once(arm)}
    )
    found += shape_blockers(len(protocol.outcomes) - 1, len(protocol.checkpoints))
    if not any(KINDS[reward].is_blind for reward in protocol.rewards.values()):
        found.append(no_placebo(f"the protocol has no {BLIND_ARM}"))
    return found
