"""Finds the blockers that follow from a protocol's design, before anything has run."""

from shamrun.engine.core import join_names
from shamrun.engine.protocol import REWARD_KINDS, Protocol
from shamrun.engine.verdict import Blocker, control_and_checkpoint_blockers, no_placebo_blocker, seed_blockers

BLIND_ARM_PHRASE = (
    join_names((name for name, kind in REWARD_KINDS.items() if kind.is_blind), 9, "or") + " arm"
)
"""Names, for messages, the placebos that train without regard to the right answer. A study needs one."""


def protocol_blockers(protocol: Protocol) -> list[Blocker]:
    """The reasons why a protocol could never be promoted, whatever its results."""
    seeds_per_arm = {arm: len(protocol.seeds) for arm in protocol.rewards if not protocol.runs_once(arm)}
    controls = len(protocol.outcomes) - 1
    blockers = seed_blockers(seeds_per_arm) + control_and_checkpoint_blockers(
        controls, len(protocol.checkpoints)
    )
    if not any(REWARD_KINDS[reward].is_blind for reward in protocol.rewards.values()):
        blockers.append(no_placebo_blocker(f"the protocol has no {BLIND_ARM_PHRASE}"))
    return blockers
