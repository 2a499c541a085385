"""The share of the gain that needs the reward: one minus the ratio of a placebo's gain to main's."""

import math
from dataclasses import dataclass

from scipy.optimize import brentq

from shamrun.engine.core import MAIN
from shamrun.engine.verdict.intervals import arm_change, contrast, first_to_last_weights
from shamrun.engine.verdict.levels import DESCRIPTIVE_LEVEL
from shamrun.engine.verdict.placebos import PlaceboScreening
from shamrun.engine.verdict.scores import Outcome

_SEARCH_RADIUS = 1000.0
"""A confidence limit that is further than this from the estimated ratio counts as infinite."""


@dataclass(frozen=True)
class RewardShare:
    """The reward's share against one placebo, with Fieller's 90% limits. It may be outside 0..1."""

    estimate: float
    low: float
    high: float
    placebo: str

    def __str__(self) -> str:
        estimate, low, high = (round(100 * value) for value in (self.estimate, self.low, self.high))
        return f"{estimate}% [{low}, {high}]"


def reward_share(screening: PlaceboScreening) -> RewardShare | None:
    """The share against the placebo with the lowest lower limit. ``None`` if main's gain is not clear."""
    shares = [_share_against(screening.scores.target, placebo) for placebo in screening.placebos]
    return min((share for share in shares if share), key=lambda share: share.low, default=None)


def _share_against(target: Outcome, placebo: str) -> RewardShare | None:
    """The share against one placebo.

    Its limits come from the ratios r at which the interval of ``placebo - r·main`` just touches zero.
    """
    main_change = arm_change(target, MAIN, first_to_last_weights(target))
    placebo_change = arm_change(target, placebo, first_to_last_weights(target))
    gain = contrast(target, [(1, main_change)], DESCRIPTIVE_LEVEL)
    if gain.low <= 0:
        return None

    def distance_from_zero(ratio: float) -> float:
        """How far that interval is from zero. It is negative if the interval contains zero."""
        terms = [(1, placebo_change), (-ratio, main_change)]
        interval = contrast(target, terms, DESCRIPTIVE_LEVEL, scale=math.hypot(1, ratio) / 2**0.5)
        return max(interval.low, -interval.high)

    ratio = float(placebo_change.by_item.mean()) / gain.estimate
    if min(distance_from_zero(ratio - _SEARCH_RADIUS), distance_from_zero(ratio + _SEARCH_RADIUS)) <= 0:
        return None
    low_ratio = brentq(distance_from_zero, ratio, ratio - _SEARCH_RADIUS, xtol=1e-6)
    high_ratio = brentq(distance_from_zero, ratio, ratio + _SEARCH_RADIUS, xtol=1e-6)
    return RewardShare(estimate=1 - ratio, low=1 - high_ratio, high=1 - low_ratio, placebo=placebo)
