"""An estimate with its confidence interval, and how it is printed."""

from typing import NamedTuple


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        digits = 1 if (size := max(map(abs, self))) >= 10 else 3 if 0 < size < 0.02 else 2
        value, low, high = (f"{round(number, digits) + 0.0:+.{digits}f}" for number in self)
        return f"{value} [{low}, {high}]"

    @property
    def is_clear(self) -> bool:
        return self.low > 0 or self.high < 0
