"""The four gates, as numbers. ``findings.py`` puts them into words.

The small formulas also take arrays, so that the prediction of power uses the very same ones.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.special import expit, logit

from shamrun.engine.core import NOTHING
from shamrun.engine.verdict.evalue import RatioScale, e_value
from shamrun.engine.verdict.evidence import Control, Evidence
from shamrun.engine.verdict.gate_names import BASELINE_LABEL, GateName
from shamrun.engine.verdict.intervals import Interval, combine
from shamrun.engine.verdict.levels import DESCRIPTIVE_LEVEL, FEWEST_SEEDS

GateResult = Literal["pass", "fail", "inconclusive"]
MOVABLE = (0.15, 0.85)
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Check:
    """One interval that a gate holds against its thresholds."""

    label: str
    """What main is compared with."""
    interval: Interval
    passes_above: float = 0.0
    fails_below: float | None = None
    measure: str = ""
    """The control that it is about, in gate (b)."""

    @property
    def passed(self) -> bool:
        return self.interval.low > self.passes_above

    @property
    def failed(self) -> bool:
        return self.fails_below is not None and self.interval.high < self.fails_below

    @property
    def margin(self) -> float:
        return self.interval.low - self.passes_above


@dataclass(frozen=True)
class Gate:
    """A gate's result. Only gate (a) can fail."""

    result: GateResult
    finding: str = ""
    would_settle: str | None = None
    checks: tuple[Check, ...] = ()


def all_gates(evidence: Evidence, threshold: float) -> dict[GateName, Gate]:
    return {
        "placebo": placebo_gate(evidence),
        "negative_control": control_gate(evidence),
        "trajectory": trajectory_gate(evidence),
        "e_value": e_value_gate(evidence, threshold),
    }


def placebo_gate(evidence: Evidence) -> Gate:
    """(a) At the last checkpoint, main is ahead of its baseline and of every placebo."""
    bound, flat = float(rejection_bound(evidence.gain.estimate)), flat_comparisons(evidence)
    checks = tuple(
        Check(label_of(name), interval, fails_below=bound if name in flat else None)
        for name, interval in evidence.final.items()
    )
    if any(check.failed for check in checks):
        return Gate("fail", checks=checks)
    return _passes_if_all_do(checks, len(checks) > 1)


def rejection_bound(gain: Any) -> Any:
    """B. A reward that is shown to add less than this is rejected."""
    return np.clip(gain / 2, 0.02, 0.05)


def is_flat(estimate: Any, standard_error: Any, seeds: int) -> Any:
    return estimate < (1.0 if seeds >= FEWEST_SEEDS else 0.5) * standard_error


def flat_comparisons(evidence: Evidence) -> list[str]:
    """Those that show no sign of a lead, and have enough runs to say so."""
    needed = max(2, min(evidence.seeds, FEWEST_SEEDS))
    return [
        name
        for name, interval in evidence.final.items()
        if min(evidence.runs[name], evidence.seeds) >= needed
        and is_flat(interval.estimate, interval.standard_error, evidence.seeds)
    ]


def control_gate(evidence: Evidence) -> Gate:
    """(b) Every negative control could have moved, and rose clearly less than the target."""
    checks = tuple(check for control in evidence.controls for check in control_checks(evidence, control))
    could_move = all(can_move(control.baseline, evidence.gain.estimate) for control in evidence.controls)
    return _passes_if_all_do(checks, could_move)


def control_checks(evidence: Evidence, control: Control) -> list[Check]:
    """s·g - c in each comparison, with g its value on the target and c on the control."""
    share = odds_share(control.baseline, evidence.baseline, evidence.baseline + evidence.gain.estimate)
    return [
        Check(
            label_of(name),
            combine((float(capped_share(share, name != NOTHING)), lead), (-1, control.final[name])),
            measure=control.name,
        )
        for name, lead in evidence.final.items()
    ]


def can_move(baseline: Any, gain: Any) -> Any:
    """Whether a control could show a shift."""
    is_inside = (MOVABLE[0] - _ROUNDING <= baseline) & (baseline <= MOVABLE[1] + _ROUNDING)
    return is_inside & (1 - baseline > gain / 2)


def odds_share(baseline: Any, before: Any, after: Any) -> Any:
    """How far the target's odds ratio would move a control, as a share of the target's gain."""
    baseline, before, after = (np.clip(rate, _ROUNDING, 1 - _ROUNDING) for rate in (baseline, before, after))
    shift = expit(logit(baseline) + logit(after) - logit(before)) - baseline
    return np.where(after > before + _ROUNDING, shift / np.maximum(after - before, _ROUNDING), 0.5)


def capped_share(share: Any, is_against_placebo: bool) -> Any:
    """s. Whatever any training does to a control cancels against a placebo, so the cap is lower there."""
    return np.minimum(share, 0.5 if is_against_placebo else 1.0)


def has_moved_too(evidence: Evidence, control: Control) -> bool:
    """Whether the control clearly rose by more than half as much as the target, in every comparison."""
    return all(
        combine((0.5, lead), (-1, control.final[name])).high < 0 for name, lead in evidence.final.items()
    )


def trajectory_gate(evidence: Evidence) -> Gate:
    """(c) Main was already ahead over the late checkpoints, so the gain is no fluke of the last eval."""
    return _passes_if_all_do(tuple(Check(label_of(name), lead) for name, lead in evidence.lasting.items()))


def e_value_gate(evidence: Evidence, threshold: float) -> Gate:
    """(d) Only a confounder stronger than the threshold could explain the gain away."""
    checks = tuple(
        Check(label_of(name), lead.at(DESCRIPTIVE_LEVEL), _scale(evidence, name).difference_for(threshold))
        for name, lead in evidence.final.items()
    )
    return _passes_if_all_do(checks, smallest_e_value(evidence) > threshold)


def smallest_e_value(evidence: Evidence) -> float:
    """Over the comparisons' lower limits."""
    lows = {name: lead.at(DESCRIPTIVE_LEVEL).low for name, lead in evidence.final.items()}
    return min(e_value(_scale(evidence, name).ratio(low)) for name, low in lows.items())


def label_of(comparison: str) -> str:
    return BASELINE_LABEL if comparison == NOTHING else comparison


def _scale(evidence: Evidence, name: str) -> RatioScale:
    comparator = evidence.baseline + evidence.gain.estimate - evidence.final[name].estimate
    return RatioScale(round(comparator, 12), evidence.units)


def _passes_if_all_do(checks: tuple[Check, ...], is_possible: bool = True) -> Gate:
    passes = is_possible and bool(checks) and all(check.passed for check in checks)
    return Gate("pass" if passes else "inconclusive", checks=checks)
