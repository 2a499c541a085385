"""The effects that a mediation analysis found, with their intervals and in sentences.

The donor is the trained model, of main or of a placebo. Activations are moved in both directions:
``into_base`` from the donor into the base model, and ``into_donor`` the other way.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from shamrun.engine.circuits import estimates
from shamrun.engine.circuits.effects import (
    Effect,
    RandomBaseline,
    compare_with_random_sets,
    effects_with_intervals,
    random_baseline_sentence,
    to_estimates,
)
from shamrun.engine.circuits.estimate_type import Estimate
from shamrun.engine.circuits.mediation.description import REQUIRED_SHARE
from shamrun.engine.circuits.mediation.result import (
    MAINS_SET,
    OWN_SET,
    ChosenSet,
    MeasureResult,
    MediationResult,
)
from shamrun.engine.core import pluralize

_MIN_CLEAR_GAIN = 0.05
_MAX_DISTANCE_FROM_SCORE = 0.2


@dataclass(frozen=True)
class SetSummary:
    """The effects of a chosen set of components on the held-out items."""

    members: list[str]
    items: int
    """The number of held-out items."""
    into_base: Effect
    into_donor: Effect
    random_baseline: RandomBaseline | None
    """How random sets of the same size did, if any were scored."""


@dataclass(frozen=True)
class MeasureSummary:
    """The mediation of one measure, averaged over the items."""

    name: str
    base: float
    """The base model's mean score."""
    donor: float
    gap: Estimate
    """Main's score minus the base model's, even if the donor is a placebo."""
    gap_is_distinct: bool
    """Whether the gap is clearly different from zero."""
    everything: Effect
    """The effect of moving all components into the base model at once."""
    into_base: dict[str, Effect]
    into_donor: dict[str, Effect]
    sets: dict[str, SetSummary]


@lru_cache(maxsize=64)
def summarize_mediation(result: MediationResult, main: MediationResult) -> list[MeasureSummary]:
    """Summarize each measure, in shares of main's gap. For main's own result, pass it as both arguments."""
    return [
        _summarize_measure(result, measure, gap=main_measure.donor - main_measure.base)
        for measure, main_measure in zip(result.measures, main.measures, strict=True)
    ]


def _summarize_measure(result: MediationResult, measure: MeasureResult, gap: np.ndarray) -> MeasureSummary:
    units = result.units

    def by_component(effects: np.ndarray) -> dict[str, Effect]:
        return dict(zip(result.components, effects_with_intervals(effects, gap, units), strict=True))

    return MeasureSummary(
        name=measure.name,
        base=float(measure.base.mean()),
        donor=float(measure.donor.mean()),
        gap=to_estimates(estimates.mean(gap[None], units))[0],
        gap_is_distinct=estimates.differs_from_zero(gap, units),
        everything=effects_with_intervals(measure.everything[None], gap, units)[0],
        into_base=by_component(measure.into_base),
        into_donor=by_component(measure.into_donor),
        sets={name: _summarize_set(chosen, gap, np.array(units)) for name, chosen in measure.sets.items()},
    )


def _summarize_set(chosen: ChosenSet, gap: np.ndarray, units: np.ndarray) -> SetSummary:
    held_out = units % 2 == 1
    both_directions = np.stack([chosen.into_base, chosen.into_donor])
    into_base, into_donor = effects_with_intervals(both_directions, gap[held_out], units[held_out].tolist())
    baseline = None
    if len(chosen.random):
        baseline = compare_with_random_sets(into_base, chosen.random, gap[held_out])
    return SetSummary(
        members=chosen.members,
        items=int(held_out.sum()),
        into_base=into_base,
        into_donor=into_donor,
        random_baseline=baseline,
    )


def disagrees_with_accuracy(result: MediationResult) -> bool:
    """Whether the probability of the right answer tells another story than the study's own scores do."""
    if result.stored_accuracy is None:
        return False
    base_score, donor_score = result.stored_accuracy
    base, donor = float(result.measures[0].base.mean()), float(result.measures[0].donor.mean())
    gain = donor_score - base_score
    has_other_sign = abs(gain) > _MIN_CLEAR_GAIN and gain * (donor - base) <= 0
    return has_other_sign or abs(donor - donor_score) > _MAX_DISTANCE_FROM_SCORE


def mediation_accuracy_sentence(result: MediationResult) -> str | None:
    """A sentence that holds the measure against the study's own scores, if these are known."""
    if result.stored_accuracy is None:
        return None
    base_score, donor_score = result.stored_accuracy
    sentence = f"The study's own score on these items goes from {base_score:.0%} to {donor_score:.0%}."
    if disagrees_with_accuracy(result):
        sentence += (
            " The probability does not match that, so its shares may not be shares of the gain. Ablate "
            "measures the score itself."
        )
    return sentence


def mediation_gap_sentence(main: MeasureSummary, placebo: MeasureSummary | None) -> str:
    """A sentence that says how the measure changed under main and under the placebo."""
    sentence = f"The {main.name} goes from {main.base:.2f} to {main.donor:.2f}, a gap of {main.gap}."
    if placebo:
        sentence += f" Under the placebo it is {placebo.donor:.2f}."
    return sentence


def mediation_set_sentences(main: MeasureSummary, placebo: MeasureSummary | None) -> Iterator[str]:
    """Sentences about the smallest set that was found, and how random sets and the placebo compare."""
    if not main.gap_is_distinct:
        return
    chosen = main.sets.get(OWN_SET)
    if chosen is None:
        yield f"No set was found that carries {REQUIRED_SHARE:.0%} on the half of the items used to search."
        return
    size = pluralize(len(chosen.members), "component")
    yield f"The smallest set found for {REQUIRED_SHARE:.0%} has {size}: {' '.join(chosen.members)}."
    quantity = "share" if chosen.into_base.share else "raw effect (the gap on them is not clear)"
    yield (
        f"On {pluralize(chosen.items, 'held-out item')}, its {quantity} is {chosen.into_base.share_or_raw} "
        f"into the base and {chosen.into_donor.share_or_raw} out of the trained model."
    )
    if chosen.random_baseline:
        yield random_baseline_sentence(chosen.random_baseline)
    if placebo is None:
        return
    if same_set := placebo.sets.get(MAINS_SET):
        yield f"The same set from the placebo gives {same_set.into_base.share_or_raw}."
    if placebo_set := placebo.sets.get(OWN_SET):
        size = pluralize(len(placebo_set.members), "component")
        yield f"The placebo has its own set of {size}, which gives {placebo_set.into_base.share_or_raw}."
