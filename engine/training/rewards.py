"""Gives one step's completions the reward of their arm."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from shamrun.engine.protocol import REWARD_KINDS, Reward, StepRewards
from shamrun.engine.tasks import Grade


def give(
    reward: Reward,
    real: Float[np.ndarray, " completions"],
    grades: Sequence[Grade],
    group_size: int,
    seed: int,
    step: int,
) -> Float[np.ndarray, "groups group_size"]:
    """The rewards for one step's completions, which come in contiguous groups.

    A placebo replaces the whole of the real reward. NaN leaves a completion out of the update.
    """
    kind = REWARD_KINDS[reward]
    real = (real if kind.calls_rewards else np.zeros_like(real)).reshape(-1, group_size)
    is_parsed = np.array([np.nan if grade.status == "fault" else float(grade.parsed) for grade in grades])
    rng = np.random.default_rng([seed, step, *b"reward"])
    return kind.give(StepRewards(real, is_parsed.reshape(-1, group_size), rng))
