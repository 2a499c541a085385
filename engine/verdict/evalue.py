"""E-values (VanderWeele and Ding, 2017): how strong a hidden confounder must be to explain a gain away."""

import math
from dataclasses import dataclass

from scipy.special import ndtri

from shamrun.engine.core import UserError
from shamrun.engine.verdict.levels import DESCRIPTIVE_LEVEL


@dataclass(frozen=True)
class EValues:
    """A risk ratio with its E-values."""

    ratio: float
    point: float
    """The E-value at the point estimate."""
    limit: float | None
    """The E-value at the confidence limit nearest the null, if that limit was given."""


def e_value(ratio: float) -> float:
    """The E-value of a gain with this risk ratio. A ratio below 1 is no gain, and gives 1."""
    return ratio + math.sqrt(ratio * (ratio - 1)) if ratio > 1 else 1.0


def e_values_from_ratio(ratio: float, low: float | None = None, high: float | None = None) -> EValues:
    """The E-values of a risk ratio above or below 1. An interval that contains 1 gives 1 at its limit."""
    if not 1e-100 < ratio < 1e100:
        raise UserError(f"A risk ratio must be above 0 and of a realistic size, but this one is {ratio:g}.")
    is_low_valid = low is None or 0 <= low <= ratio
    is_high_valid = high is None or ratio <= high
    if not (is_low_valid and is_high_valid):
        raise UserError(
            "The interval must contain the estimate, with no limit below 0. Give the lower limit first."
        )
    if ratio >= 1:
        return EValues(ratio, point=e_value(ratio), limit=None if low is None else e_value(low))
    return EValues(ratio, point=e_value(1 / ratio), limit=None if high is None else e_value(1 / high))


def e_values_from_rates(
    pre: float, post: float, low: float | None = None, high: float | None = None
) -> EValues:
    """The E-values of the ratio ``post / pre``. ``low`` and ``high`` are the limits of ``post``."""
    for rate in (pre, post, low, high):
        if rate is not None and not 0 <= rate <= 1:
            raise UserError(f"A rate must be between 0 and 1, but one is {rate:g}. Write 52% as 0.52.")
    if pre == 0 or post == 0:
        raise UserError("A rate of zero has no risk ratio, and so no E-value. Report the difference instead.")
    return e_values_from_ratio(
        post / pre, low=None if low is None else low / pre, high=None if high is None else high / pre
    )


@dataclass(frozen=True)
class RatioScale:
    """Converts between a difference of rates and a conservative risk ratio, for gate (d)."""

    comparator: float
    """The rate that main is compared with."""
    units: float
    """n, the effective number of independent items or clusters."""

    def ratio(self, difference: float) -> float:
        """The risk ratio of a lead over the comparator. Above a rate of 50%, it is a ratio of failures."""
        if self.comparator > 0.5:
            failure_rate = self._wilson_upper(1 - self.comparator)
            return failure_rate / max(failure_rate - difference, 1 / self.units)
        return 1 + difference / self._wilson_upper(self.comparator)

    def difference_for(self, threshold: float) -> float:
        """The difference of rates whose E-value equals the threshold."""
        ratio = threshold**2 / (2 * threshold - 1)  # the inverse of e_value()
        if self.comparator > 0.5:
            return self._wilson_upper(1 - self.comparator) * (1 - 1 / ratio)
        return self._wilson_upper(self.comparator) * (ratio - 1)

    def _wilson_upper(self, rate: float) -> float:
        """The one-sided 95% Wilson upper limit of a rate."""
        rate = min(max(rate, 0.0), 1.0)
        n = self.units
        z = float(ndtri((1 + DESCRIPTIVE_LEVEL) / 2))
        half_width = z * math.sqrt(rate * (1 - rate) / n + (z / (2 * n)) ** 2)
        return (rate + z**2 / (2 * n) + half_width) / (1 + z**2 / n)
