"""What would settle an inconclusive gate: the seeds or items that would narrow its interval enough."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from shamrun.engine.verdict.intervals import Interval, Part, welch
from shamrun.engine.words import listed

_MOST_SEEDS = 20
_ITEM_FACTORS = (1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32)


@dataclass(frozen=True)
class Check:
    """One interval that a gate holds against its thresholds."""

    label: str
    interval: Interval
    passes_above: float = 0.0
    fails_below: float | None = None

    @property
    def passed(self) -> bool:
        return self.interval.low > self.passes_above

    @property
    def failed(self) -> bool:
        return not self.passed and self.fails_below is not None and self.interval.high < self.fails_below

    @property
    def margin(self) -> float:
        return self.interval.low - self.passes_above


def what_would_settle(checks: Sequence[Check]) -> str:
    """Project the checks onto larger designs, keeping their estimates and their spread."""
    parts = [part for check in checks if not check.passed for part in check.interval.parts]
    fewest = int(min(_MOST_SEEDS, *(part.count for part in parts if part.source == "seeds")))
    sizes = {part.of: part.count for part in parts if part.source == "items"}
    more_seeds = range(max(fewest + 1, 3), _MOST_SEEDS + 1)

    def settles(seeds: int, factor: float) -> bool:
        grown = [_grown(check, seeds, factor) for check in checks]
        return all(check.passed for check in grown) or any(check.failed for check in grown)

    def items(factor: float) -> str:
        return f"{factor:g} times the items in {listed(sizes)}"

    ways = [
        next((f"{seeds} seeds" for seeds in more_seeds if settles(seeds, 1)), None),
        next((items(factor) for factor in _ITEM_FACTORS if settles(0, factor)), None),
    ]
    if not any(ways):
        both = sorted(((s, f) for s in more_seeds for f in _ITEM_FACTORS), key=math.prod)
        ways = [next((f"{s} seeds with {items(f)}" for s, f in both if settles(s, f)), None)]
    if any(ways):
        return f"If the estimates hold, about {' or '.join(filter(None, ways))} would settle it."
    return (
        "The estimate is too near the bar, or short of it, for more seeds or items to settle it. "
        "It would take a larger effect, such as from longer training."
    )


def _grown(check: Check, seeds: int, factor: float) -> Check:
    def grow(part: Part) -> Part:
        count = part.count * factor if part.source == "items" else max(part.count, seeds)
        return replace(part, variance=part.variance * part.count / count, count=count)

    return replace(check, interval=welch(check.interval.estimate, map(grow, check.interval.parts)))
