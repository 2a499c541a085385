"""What the gates decide at one look, and whether another seed should run.

This is section 5 of docs/decision-rule.md. A look is an analysis of the seeds that have run so far.
"""

from typing import Any, Literal

from shamrun.engine.verdict.evidence import Evidence
from shamrun.engine.verdict.gate_names import GateName
from shamrun.engine.verdict.gates import (
    Gate,
    control_can_move,
    control_rose_too,
    flat_comparisons,
    rejection_bound,
)
from shamrun.engine.verdict.levels import MIN_SEEDS

Decision = Literal["promoted", "rejected", "not specific", "unsettled", "another seed"]
"""The five lines of section 5, in their order. The last three give the verdict "inconclusive"."""


def decide_from_gates(evidence: Evidence, gates: dict[GateName, Gate], seeds_left: int) -> Decision:
    """The decision at one look, before any blocker. ``seeds_left`` is how many seeds may still run."""
    has_enough_runs = min(evidence.runs.values()) >= MIN_SEEDS
    passes_other_gates = has_enough_runs and all(
        gates[name].result == "pass" for name in ("placebo", "trajectory", "e_value")
    )
    if passes_other_gates and gates["negative_control"].result == "pass":
        return "promoted"
    if gates["placebo"].result == "fail":
        return "rejected"
    if passes_other_gates and (seeds_left == 0 or _control_gate_cannot_pass(evidence)):
        return "not specific"
    if seeds_left == 0 or _is_futile(evidence, seeds_left):
        return "unsettled"
    return "another seed"


def is_rejection_out_of_reach(
    estimate: Any, standard_error: Any, bound: Any, seeds: int, seeds_left: int
) -> Any:
    """Whether a flat comparison is unlikely to be rejected even with all the seeds. It also takes arrays."""
    return estimate + 2.5 * standard_error * (seeds / (seeds + seeds_left)) ** 0.5 >= bound


def _control_gate_cannot_pass(evidence: Evidence) -> bool:
    """Whether more seeds cannot help gate (b): there is no control, or one cannot move or rose too."""
    return not evidence.controls or any(
        not control_can_move(control.baseline, evidence.gain.estimate) or control_rose_too(evidence, control)
        for control in evidence.controls
    )


def _is_futile(evidence: Evidence, seeds_left: int) -> bool:
    """Whether further seeds are unlikely to lead to either a promotion or a rejection."""
    no_placebo_has_trained = len(evidence.runs) == 1 and evidence.seeds >= MIN_SEEDS
    cannot_get_enough_runs = min(evidence.runs.values()) + seeds_left < MIN_SEEDS
    if no_placebo_has_trained or cannot_get_enough_runs:
        return True
    flat = [evidence.final[name] for name in flat_comparisons(evidence)]
    bound = rejection_bound(evidence.gain.estimate)
    return bool(flat) and all(
        is_rejection_out_of_reach(lead.estimate, lead.standard_error, bound, evidence.seeds, seeds_left)
        for lead in flat
    )
