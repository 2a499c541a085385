"""What a protocol alone says about its chances."""

from shamrun.engine.core import join_names
from shamrun.engine.protocol import REWARD_KINDS, Protocol
from shamrun.engine.verdict import Blocker, no_placebo, seed_blockers, shape_blockers

BLIND_ARM = join_names((name for name, kind in REWARD_KINDS.items() if kind.is_blind), 9, "or") + " arm"


def protocol_blockers(protocol: Protocol) -> list[Blocker]:
    """Why a protocol could never be promoted, whatever its results."""
    found = seed_blockers(
        {arm: len(protocol.seeds) for arm in protocol.rewards if not protocol.runs_once(arm)}
    )
    found += shape_blockers(len(protocol.outcomes) - 1, len(protocol.checkpoints))
    if not any(REWARD_KINDS[reward].is_blind for reward in protocol.rewards.values()):
        found.append(no_placebo(f"the protocol has no {BLIND_ARM}"))
    return found
