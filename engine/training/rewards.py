"""Turns one step's real rewards into those of an arm, which may be a placebo."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from shamrun.engine.protocol import REWARD_KINDS, RewardInputs, RewardKindName
from shamrun.engine.tasks import Grade


def arm_rewards(
    kind_name: RewardKindName,
    real: Float[np.ndarray, " completions"],
    grades: Sequence[Grade],
    group_size: int,
    seed: int,
    step: int,
) -> Float[np.ndarray, "groups group_size"]:
    """The rewards that an arm of this kind gives to one step's completions, which are in order of group.

    A placebo replaces all of the real reward. NaN leaves a completion out of the update.
    """
    kind = REWARD_KINDS[kind_name]
    if not kind.calls_rewards:
        real = np.zeros_like(real)
    is_parsed = np.array([np.nan if grade.status == "fault" else float(grade.parsed) for grade in grades])
    rng = np.random.default_rng([seed, step, *b"reward"])
    return kind.compute(RewardInputs(real.reshape(-1, group_size), is_parsed.reshape(-1, group_size), rng))
