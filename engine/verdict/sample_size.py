"""What would settle an inconclusive gate: a larger study, and its chance of passing.

An inconclusive estimate is noisy, so the chance is averaged over every true effect that it allows.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from scipy.special import ndtr

from shamrun.engine.core import join_names
from shamrun.engine.verdict.gates import Check
from shamrun.engine.verdict.intervals import Part, satterthwaite

WANTED = 0.8
_SEEDS = (3, 4, 5, 6, 8, 10)
_ITEM_FACTORS = (1, 2, 3, 4, 6, 8)


def what_would_settle(checks: Sequence[Check]) -> str:
    """The cheapest larger study that would probably pass, or else the chance of the largest."""
    parts = [part for check in checks if not check.passed for part in check.interval.parts]
    now = int(min(part.count for part in parts if part.source == "seeds"))
    outcomes = join_names(dict.fromkeys(part.of for part in parts if part.source == "items"))
    seeds = sorted({count for count in (now, *_SEEDS) if count >= max(now, _SEEDS[0])})
    # An eval costs less than a run, so items count for less than seeds.
    designs = sorted(itertools.product(seeds, _ITEM_FACTORS), key=lambda d: d[0] * (1 + d[1] / 4))
    design = next((each for each in designs if chance_of_passing(checks, *each) >= WANTED), designs[-1])
    chance = chance_of_passing(checks, *design)
    size = f"{design[0]} seeds" + (f" and {design[1]} times the items in {outcomes}" if design[1] > 1 else "")
    if chance < 0.2:
        return f"A larger study would hardly pass: with {size}, the chance is about {chance:.0%}."
    return f"A new study with {size} would pass this gate with a chance of about {chance:.0%}."


def chance_of_passing(checks: Sequence[Check], seeds: int, item_factor: float) -> float:
    """That of the weakest check, in a new study with the same spreads."""

    def grown(part: Part) -> Part:
        count = part.count * item_factor if part.source == "items" else max(part.count, seeds)
        ratio = part.count / count
        # Some of the measured spread between seeds is the items' noise, which more items reduce.
        measured = part.variance + max(part.measured - part.variance, 0) / item_factor
        return replace(part, variance=part.variance * ratio, count=count, measured=measured * ratio)

    chances = []
    for check in checks:
        now = check.interval
        new = satterthwaite(now.estimate, map(grown, now.parts), now.level)
        chances.append(
            ndtr((new.low - check.passes_above) / math.hypot(now.standard_error, new.standard_error))
        )
    return float(min(chances))
