"""All that is known about each kind of reward. A new placebo is one entry in ``REWARD_KINDS``."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:  # the workbench reads this table, and must not wait for NumPy
    import numpy as np


class StepRewards(NamedTuple):
    """What a reward can be made from. The arrays have a row for each group, and NaN for a fault."""

    real: "np.ndarray"
    """The weighted sum of the protocol's rewards, or zeros for a kind that does not call them."""
    is_parsed: "np.ndarray"
    rng: "np.random.Generator"
    """It depends on the seed and the step alone, so a resumed run draws what it would have drawn."""


@dataclass(frozen=True)
class RewardKind:
    """The real reward, or one kind of placebo."""

    give: Callable[[StepRewards], "np.ndarray"]
    marker: str
    colours: tuple[int, int]
    """In the workbench's dark theme and in its light one."""
    in_an_outline: str
    """A pattern for the words by which an outline names it."""
    calls_rewards: bool = False
    uses_other_keys: bool = False
    """Whether the rewards are given another item's fields."""
    is_blind: bool = False
    """Whether it trains the model with no regard to the right answer. A study needs one such arm."""
    teaches_format: bool = False
    reads_parsing: bool = False
    """Whether the training task must say which answers are admissible."""
    is_constant: bool = False


REWARD_KINDS = {
    "verifiable": RewardKind(lambda step: step.real, "●", (75, 25), "verifiable", calls_rewards=True),
    # Within each group, so that a group with no signal in main has none here either.
    "shuffled": RewardKind(
        lambda step: step.rng.permuted(step.real, axis=1),
        "▲",
        (214, 166),
        "shuffl|permut",
        calls_rewards=True,
        is_blind=True,
    ),
    "constant": RewardKind(lambda step: step.real + 1, "■", (250, 240), "constant", is_constant=True),
    "format": RewardKind(
        lambda step: step.is_parsed, "◆", (175, 126), "format", teaches_format=True, reads_parsing=True
    ),
    "mismatched": RewardKind(
        lambda step: step.real,
        "★",
        (187, 94),
        "mismatch",
        calls_rewards=True,
        uses_other_keys=True,
        is_blind=True,
        teaches_format=True,
    ),
    "random": RewardKind(
        lambda step: step.rng.integers(0, 2, step.real.shape).astype(float),
        "▼",
        (78, 29),
        "random",
        is_blind=True,
    ),
}
REAL = "verifiable"
PLACEBOS = [name for name in REWARD_KINDS if name != REAL]

if TYPE_CHECKING:
    Reward = str
else:
    Reward = Literal[*REWARD_KINDS]
