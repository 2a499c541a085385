"""An estimate with its confidence interval, and how it is printed."""

from typing import NamedTuple


class Estimate(NamedTuple):
    """A value with the limits of its confidence interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        magnitude = max(map(abs, self))
        if magnitude >= 10:
            digits = 1
        elif 0 < magnitude < 0.02:
            digits = 3
        else:
            digits = 2
        # Adding 0.0 turns -0.0 into 0.0.
        value, low, high = (f"{round(number, digits) + 0.0:+.{digits}f}" for number in self)
        return f"{value} [{low}, {high}]"

    @property
    def excludes_zero(self) -> bool:
        """Whether the interval excludes zero."""
        return self.low > 0 or self.high < 0


def format_percent_estimate(estimate: Estimate) -> str:
    """Format a share and its interval as percentages, such as ``84% [81, 87]``."""
    value, low, high = (round(100 * number) for number in estimate)
    return f"{value}% [{low}, {high}]"
