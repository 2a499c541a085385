"""How much of the gain needs the reward: one minus a placebo's gain over main's."""

import math
from dataclasses import dataclass

from scipy.optimize import brentq

from shamrun.engine.core import MAIN
from shamrun.engine.verdict.intervals import arm_change, contrast, over_training
from shamrun.engine.verdict.levels import DESCRIPTIVE_LEVEL
from shamrun.engine.verdict.placebos import Screening
from shamrun.engine.verdict.scores import Outcome

_FAR = 1000.0


@dataclass(frozen=True)
class RewardShare:
    """The share against one placebo, with Fieller's 90% limits. It is not clipped to 0..1."""

    estimate: float
    low: float
    high: float
    placebo: str

    def __str__(self) -> str:
        estimate, low, high = (round(100 * value) for value in (self.estimate, self.low, self.high))
        return f"{estimate}% [{low}, {high}]"


def reward_share(screening: Screening) -> RewardShare | None:
    """Against the placebo that gives the lowest lower limit. ``None`` if main's gain is not clear."""
    shares = (_against(screening.scores.target, placebo) for placebo in screening.placebos)
    return min(filter(None, shares), key=lambda share: share.low, default=None)


def _against(target: Outcome, placebo: str) -> RewardShare | None:
    """The limits are the ratios r at which the interval of placebo - r·main just touches zero."""
    main, other = (arm_change(target, arm, over_training(target)) for arm in (MAIN, placebo))
    if (gain := contrast(target, [(1, main)], DESCRIPTIVE_LEVEL)).low <= 0:
        return None

    def excess(ratio: float) -> float:
        found = contrast(
            target, [(1, other), (-ratio, main)], DESCRIPTIVE_LEVEL, math.hypot(1, ratio) / 2**0.5
        )
        return max(found.low, -found.high)

    ratio = float(other.by_item.mean()) / gain.estimate
    if min(excess(ratio - _FAR), excess(ratio + _FAR)) <= 0:
        return None
    low, high = (brentq(excess, ratio, ratio + reach, xtol=1e-6) for reach in (-_FAR, _FAR))
    return RewardShare(1 - ratio, 1 - high, 1 - low, placebo)
