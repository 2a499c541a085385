"""The effects that a mediation analysis found, with their intervals and in sentences."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from shamrun.engine.circuits import estimates
from shamrun.engine.circuits.effects import (
    Effect,
    RandomBaseline,
    effects_with_intervals,
    random_baseline,
    random_baseline_sentence,
    to_estimates,
)
from shamrun.engine.circuits.figures import Estimate
from shamrun.engine.circuits.mediation.description import REQUIRED_SHARE
from shamrun.engine.circuits.mediation.result import ChosenSet, MeasureResult, MediationResult
from shamrun.engine.core import pluralize


@dataclass(frozen=True)
class SetSummary:
    members: list[str]
    items: int
    into_base: Effect
    into_donor: Effect
    rivals: RandomBaseline | None


@dataclass(frozen=True)
class MeasureSummary:
    name: str
    base: float
    donor: float
    gap: Estimate
    """Main's, also where the donor is a placebo."""
    is_distinct: bool
    everything: Effect
    into_base: dict[str, Effect]
    into_donor: dict[str, Effect]
    sets: dict[str, SetSummary]


@lru_cache(maxsize=64)
def summarize_mediation(result: MediationResult, main: MediationResult) -> list[MeasureSummary]:
    """For main's own result, give it twice."""
    return [_measure(result, own, whole) for own, whole in zip(result.measures, main.measures, strict=True)]


def _measure(result: MediationResult, own: MeasureResult, main: MeasureResult) -> MeasureSummary:
    gap, units = main.donor - main.base, result.units
    held_out = np.array(units) % 2 == 1

    def of_set(chosen: ChosenSet) -> SetSummary:
        moved = np.stack([chosen.into_base, chosen.into_donor])
        into_base, into_donor = effects_with_intervals(
            moved, gap[held_out], np.array(units)[held_out].tolist()
        )
        rivals = random_baseline(into_base, chosen.random, gap[held_out]) if len(chosen.random) else None
        return SetSummary(chosen.members, int(held_out.sum()), into_base, into_donor, rivals)

    return MeasureSummary(
        own.name,
        float(own.base.mean()),
        float(own.donor.mean()),
        to_estimates(estimates.mean(gap[None], units))[0],
        estimates.is_distinct(gap, units),
        effects_with_intervals(own.everything[None], gap, units)[0],
        dict(zip(result.components, effects_with_intervals(own.into_base, gap, units), strict=True)),
        dict(zip(result.components, effects_with_intervals(own.into_donor, gap, units), strict=True)),
        {name: of_set(chosen) for name, chosen in own.sets.items()},
    )


def gap_sentence(main: MeasureSummary, placebo: MeasureSummary | None) -> str:
    sham = f" Under the placebo it is {placebo.donor:.2f}." if placebo else ""
    return f"The {main.name} goes from {main.base:.2f} to {main.donor:.2f}, a gap of {main.gap}.{sham}"


def set_sentences(main: MeasureSummary, placebo: MeasureSummary | None) -> Iterator[str]:
    if not main.is_distinct:
        return
    if (chosen := main.sets.get("own")) is None:
        yield f"No set was found that carries {REQUIRED_SHARE:.0%} on the half of the items that chooses it."
        return
    size = pluralize(len(chosen.members), "component")
    yield f"The smallest set found for {REQUIRED_SHARE:.0%} has {size}: {' '.join(chosen.members)}."
    what = "share" if chosen.into_base.share else "raw effect, since their gap is not clear,"
    yield (
        f"On {pluralize(chosen.items, 'item')} that did not choose it, its {what} is {chosen.into_base.shown} "
        f"into the base and {chosen.into_donor.shown} out of the trained model."
    )
    if chosen.rivals:
        yield random_baseline_sentence(chosen.rivals)
    if placebo and (same := placebo.sets.get("main's")):
        yield f"The same set from the placebo gives {same.into_base.shown}."
    if placebo and (own := placebo.sets.get("own")):
        yield f"The placebo has a set of its own, of {len(own.members)}, which gives {own.into_base.shown}."
