"""Predicts how often the comparison of main with a comparator is settled."""

from dataclasses import dataclass, replace

import numpy as np

from shamrun.engine.core import TARGET
from shamrun.engine.power.advice import DESIRED_POWER, format_chance
from shamrun.engine.power.comparison_draws import EXPERIMENTS, FINAL_WEIGHTS, OutcomeDesign, draw_comparisons
from shamrun.engine.power.prediction import PlannedDesign, lower_limit
from shamrun.engine.verdict import MIN_SEEDS, ContrastResult, contrast_conditions, contrast_level

_LEADS_TO_TRY = (0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.08, 0.1, 0.12, 0.15, 0.2, 0.25, 0.3, 0.4)


@dataclass(frozen=True)
class ContrastPower:
    """The chances of one comparison, after the correction for the number of comparators."""

    lead: float
    better: float
    """The chance of "better", if main's true lead is ``lead``."""
    smallest_lead: float | None
    """The smallest lead that is found with the recommended power, if there is one."""
    margin: float
    equivalent: float
    """The chance of "equivalent", if the two methods are equally good."""

    @property
    def sentences(self) -> list[str]:
        """The chances in words."""
        found = f"If main leads a comparator by {100 * self.lead:.3g} points, the chance to show it is "
        found += f"{format_chance(self.better)}."
        if self.smallest_lead:
            found += f" A lead of {100 * self.smallest_lead:.3g} points or more has {DESIRED_POWER:.0%}."
        equal = (
            f"If the two are equally good, the chance to show that they are within {100 * self.margin:.3g} "
            f"points is {format_chance(self.equivalent)}."
        )
        if self.equivalent < DESIRED_POWER:
            equal += " More seeds, more target items or a wider decision.margin would raise it."
        return [found, equal]


def estimate_contrast_power(
    design: PlannedDesign, comparators: int, lead: float, margin: float
) -> ContrastPower:
    """Predict the chances of a comparison. A comparator is taken to vary between seeds as main does."""

    def chance(result: ContrastResult, true_lead: float) -> float:
        return predict_contrast(design, comparators, true_lead, margin)[result]

    headroom = 1 - design.outcome_specs[TARGET].baseline
    enough = (each for each in _LEADS_TO_TRY if each < headroom and chance("better", each) >= DESIRED_POWER)
    return ContrastPower(lead, chance("better", lead), next(enough, None), margin, chance("equivalent", 0.0))


def predict_contrast(
    design: PlannedDesign, comparators: int, lead: float, margin: float
) -> dict[ContrastResult, float]:
    """The chance of each result that settles a comparison, if main's true lead is ``lead``."""
    chances: dict[ContrastResult, float] = {"better": 0.0, "worse": 0.0, "equivalent": 0.0}
    if design.seeds < MIN_SEEDS:
        return chances
    spec = replace(design.outcome_specs[TARGET], placebo_seed_sd=None)
    outcome = OutcomeDesign(spec, TARGET, lead, design.seeds, design.steps, placebos=1)
    level = contrast_level(comparators, design.seeds if design.stop_early else None)
    is_open = np.ones(EXPERIMENTS, dtype=bool)
    for seeds in range(MIN_SEEDS if design.stop_early else design.seeds, design.seeds + 1):
        _, difference = draw_comparisons(outcome, seeds, FINAL_WEIGHTS)
        low = lower_limit(level, (1, difference))
        for result, holds in contrast_conditions(low, 2 * difference.estimate - low, margin).items():
            chances[result] += float((is_open & holds).mean())
            is_open &= ~holds
    return chances
