"""E-values (VanderWeele and Ding, 2017): how strong a hidden confounder would have to be."""

import math
from dataclasses import dataclass

from scipy.special import ndtri

from shamrun.engine.core import UserError
from shamrun.engine.verdict.levels import DESCRIPTIVE_LEVEL


@dataclass(frozen=True)
class EValues:
    ratio: float
    point: float
    limit: float | None
    """At the confidence limit nearest the null, where one was given."""


def e_value(ratio: float) -> float:
    """The E-value of a gain. A ratio below 1 is no gain, and needs no confounder."""
    return ratio + math.sqrt(ratio * (ratio - 1)) if ratio > 1 else 1.0


def from_ratio(ratio: float, low: float | None = None, high: float | None = None) -> EValues:
    """E-values of a risk ratio on either side of 1. An interval that crosses 1 gives 1."""
    if not 1e-100 < ratio < 1e100:
        raise UserError(f"A risk ratio is a number above 0, and of a real size, but this one is {ratio:g}.")
    if not (low is None or 0 <= low <= ratio) or not (high is None or ratio <= high):
        raise UserError(
            "The interval must hold the estimate, with no limit below 0. Give the lower limit first."
        )
    if ratio >= 1:
        return EValues(ratio, e_value(ratio), None if low is None else e_value(low))
    return EValues(ratio, e_value(1 / ratio), None if high is None else e_value(1 / high))


def from_rates(pre: float, post: float, low: float | None = None, high: float | None = None) -> EValues:
    """E-values of the plain ratio ``post / pre``, where ``low`` and ``high`` bound ``post``."""
    for rate in (pre, post, low, high):
        if rate is not None and not 0 <= rate <= 1:
            raise UserError(f"A rate lies between 0 and 1, but one is {rate:g}. Write 52% as 0.52.")
    if pre == 0 or post == 0:
        raise UserError("A rate of zero has no risk ratio, and so no E-value. Report the difference instead.")
    return from_ratio(post / pre, None if low is None else low / pre, None if high is None else high / pre)


@dataclass(frozen=True)
class RatioScale:
    """Turns a difference of rates into a cautious risk ratio, for gate (d)."""

    comparator: float
    """The rate that main is compared with."""
    units: float

    def ratio(self, difference: float) -> float:
        if self.comparator > 0.5:
            failures = self._upper(1 - self.comparator)
            return failures / max(failures - difference, 1 / self.units)
        return 1 + difference / self._upper(self.comparator)

    def difference_for(self, e: float) -> float:
        """The difference whose E-value is ``e``: where the threshold lies on the interval's own axis."""
        ratio = e**2 / (2 * e - 1)
        if self.comparator > 0.5:
            return self._upper(1 - self.comparator) * (1 - 1 / ratio)
        return self._upper(self.comparator) * (ratio - 1)

    def _upper(self, rate: float) -> float:
        """The one-sided 95% Wilson upper limit."""
        rate, n, z = min(max(rate, 0.0), 1.0), self.units, float(ndtri((1 + DESCRIPTIVE_LEVEL) / 2))
        half = z * math.sqrt(rate * (1 - rate) / n + (z / (2 * n)) ** 2)
        return (rate + z**2 / (2 * n) + half) / (1 + z**2 / n)
