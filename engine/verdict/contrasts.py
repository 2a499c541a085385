"""Compares main with a comparator, which is another real method. This has no part in the four gates."""

from dataclasses import dataclass
from typing import Any, Literal

from shamrun.engine.verdict.intervals import Interval, compare_main, first_to_last_weights
from shamrun.engine.verdict.levels import MIN_SEEDS, confidence_level
from shamrun.engine.verdict.scores import Outcome

ContrastResult = Literal["better", "worse", "equivalent", "inconclusive"]
"""What main is, compared with the comparator."""


@dataclass(frozen=True)
class Contrast:
    """The comparison of main with one comparator."""

    arm: str
    """The comparator."""
    result: ContrastResult
    finding: str
    """The result in a sentence."""
    differences: tuple[str, ...]
    """How the comparator's training differs from that of main."""
    margin: float
    final: bool
    """False while results are missing, or while a sequential design needs another seed."""
    seeds: int = 0
    interval: Interval | None = None
    """Main's change on the target minus the comparator's. ``None`` until both have a finished run."""
    pre_registered: bool = True
    """False if the comparators or the margin were set or changed after results existed."""


def contrast_level(comparisons: int, max_seeds: int | None) -> float:
    """The confidence level of each of several comparisons, with Bonferroni's correction."""
    return 1 - (1 - confidence_level(max_seeds)) / comparisons


def compare_methods(
    target: Outcome, comparator: str, level: float, margin: float
) -> tuple[ContrastResult, Interval]:
    """The result and the interval of main minus a comparator. No run is left out, even if it collapsed."""
    interval = compare_main(target, first_to_last_weights(target), comparator, level)
    if len(target.arms[comparator]) >= MIN_SEEDS:
        for result, holds in contrast_conditions(interval.low, interval.high, margin).items():
            if holds:
                return result, interval
    return "inconclusive", interval


def contrast_conditions(low: Any, high: Any, margin: float) -> dict[ContrastResult, Any]:
    """Whether an interval gives each result that settles a comparison. It also takes arrays."""
    spans_zero = (low <= 0) & (high >= 0)
    return {
        "better": low > 0,
        "worse": high < 0,
        "equivalent": spans_zero & (low > -margin) & (high < margin),
    }


def describe_contrast(comparator: str, result: ContrastResult, interval: Interval, margin: float) -> str:
    """A sentence that gives a comparison's result."""
    within = f"within the margin of {100 * margin:g} points"
    if result == "equivalent":
        return f"Main and {comparator} are equivalent: main's lead of {interval} is {within}."
    if result == "inconclusive":
        return f"Neither main nor {comparator} is shown to be better: main's lead is {interval}."
    size = f", which is {within}" if max(-interval.low, interval.high) < margin else ""
    return f"Main is {result} than {comparator}: its lead is {interval}{size}."
