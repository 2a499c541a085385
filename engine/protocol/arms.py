"""The kinds of reward that an arm can have: the real reward, and each placebo.

To add a placebo, add one entry to ``REWARD_KINDS``. The schema, the training, the verdict and the charts all
read that table. Then regenerate docs/fields.md, which lists the names.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:  # the workbench reads this table, and must not wait for NumPy
    import numpy as np


class RewardInputs(NamedTuple):
    """The inputs from which an arm computes the rewards of one training step.

    Both arrays have the shape (groups, group_size). A group is the completions of one prompt. NaN marks a
    completion that could not be scored.
    """

    real: "np.ndarray"
    """The weighted sum of the protocol's reward functions. All zeros unless ``calls_rewards`` is set."""
    is_parsed: "np.ndarray"
    """1.0 where the grader found an answer in the required format, right or wrong, and 0.0 elsewhere."""
    rng: "np.random.Generator"
    """Seeded by the run's seed and the step alone, so that a resumed run draws the same numbers."""


@dataclass(frozen=True)
class RewardKind:
    """The real reward or one kind of placebo: how it is computed, how it is drawn, and what it tests."""

    compute: Callable[[RewardInputs], "np.ndarray"]
    """Computes one step's rewards, as floats of the shape (groups, group_size).

    NaN leaves a completion out of the update. Draw all random numbers from the ``rng`` of the argument.
    """
    marker: str
    """The symbol of the arm in the workbench's charts. Choose a narrow character that no other kind has."""
    colours: tuple[int, int]
    """The arm's colour in the workbench's dark theme and in its light theme, as xterm numbers (0 to 255)."""
    outline_pattern: str
    """A regular expression that recognises this kind in the prose of an outline (see ``outline.py``).

    Letter case is ignored, and the first entry that matches wins. The kind's own name is usually enough.
    """
    calls_rewards: bool = False
    """Set this if the rewards are computed from ``real``. Otherwise the reward functions are not called."""
    uses_other_keys: bool = False
    """Set this, with ``calls_rewards``, to have ``real`` scored against another item's answer key and fields.

    The verdict takes such an arm as the test of whether a gain needs the right answer key.
    """
    is_blind: bool = False
    """Set this if the reward is noise: it changes the weights, but says nothing about the right answer.

    A study cannot be promoted without such an arm. Circuit analyses compare main with the first one.
    """
    teaches_format: bool = False
    """Set this if a completion tends to earn more when its answer is in the required format.

    A gain that is mostly format is promoted only if main beats such an arm.
    """
    rewards_parsed_answers: bool = False
    """Set this if the rewards are computed from ``is_parsed``.

    A training task with a user's own grader must then have a ``pattern``, which defines the format.
    """
    is_constant: bool = False
    """Set this if all completions get the same reward.

    The advantages are then zero and the weights do not change, so the arm is trained at the first seed only.
    """


REWARD_KINDS = {
    # The real reward must stay first: the charts of a scores file draw main in the style of the first entry.
    "verifiable": RewardKind(
        compute=lambda step: step.real,
        marker="●",
        colours=(75, 25),
        outline_pattern="verifiable",
        calls_rewards=True,
    ),
    # Rewards are shuffled within each group, so that a group with no signal in main has none here either.
    "shuffled": RewardKind(
        compute=lambda step: step.rng.permuted(step.real, axis=1),
        marker="▲",
        colours=(214, 166),
        outline_pattern="shuffl|permut",
        calls_rewards=True,
        is_blind=True,
    ),
    "constant": RewardKind(
        compute=lambda step: step.real + 1,  # ``real`` is all zeros here, so every reward is 1
        marker="■",
        colours=(250, 240),
        outline_pattern="constant",
        is_constant=True,
    ),
    "format": RewardKind(
        compute=lambda step: step.is_parsed,
        marker="◆",
        colours=(175, 126),
        outline_pattern="format",
        teaches_format=True,
        rewards_parsed_answers=True,
    ),
    "mismatched": RewardKind(
        compute=lambda step: step.real,
        marker="★",
        colours=(187, 94),
        outline_pattern="mismatch",
        calls_rewards=True,
        uses_other_keys=True,
        is_blind=True,
        teaches_format=True,
    ),
    "random": RewardKind(
        compute=lambda step: step.rng.integers(0, 2, step.real.shape).astype(float),
        marker="▼",
        colours=(78, 29),
        outline_pattern="random",
        is_blind=True,
    ),
}
"""Each kind of reward, by the name that a protocol gives as an arm's ``reward``."""
REAL_REWARD = "verifiable"
PLACEBO_REWARDS = [name for name in REWARD_KINDS if name != REAL_REWARD]

# A key of ``REWARD_KINDS``. pydantic validates against the names, but mypy cannot read a computed Literal.
if TYPE_CHECKING:
    RewardKindName = str
else:
    RewardKindName = Literal[*REWARD_KINDS]


class ArmStyle(NamedTuple):
    """How an arm is drawn in the workbench. The fields are those of ``RewardKind``."""

    marker: str
    colours: tuple[int, int]


COMPARATOR_STYLES = {
    "comparator1": ArmStyle("✚", (141, 91)),
    "comparator2": ArmStyle("✖", (203, 124)),
    "comparator3": ArmStyle("◗", (51, 30)),
    "comparator4": ArmStyle("◖", (154, 64)),
}
"""The styles that a study's comparators get in turn."""
ARM_STYLES = {name: ArmStyle(kind.marker, kind.colours) for name, kind in REWARD_KINDS.items()}
"""Every style by its name. Main and the placebos have the style of their kind of reward."""
ARM_STYLES |= COMPARATOR_STYLES
