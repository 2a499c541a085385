"""One look at the gates: what they decide, and whether another seed should run."""

from typing import Any, Literal

from shamrun.engine.verdict.evidence import Evidence
from shamrun.engine.verdict.gate_names import GateName
from shamrun.engine.verdict.gates import Gate, can_move, flat_comparisons, has_moved_too, rejection_bound
from shamrun.engine.verdict.levels import FEWEST_SEEDS

Decision = Literal["promoted", "rejected", "not specific", "unsettled", "another seed"]


def look(evidence: Evidence, gates: dict[GateName, Gate], to_come: int) -> Decision:
    """``to_come`` is the number of seeds that may still run."""
    has_enough_runs = min(evidence.runs.values()) >= FEWEST_SEEDS
    is_caused = has_enough_runs and all(
        gates[name].result == "pass" for name in ("placebo", "trajectory", "e_value")
    )
    if is_caused and gates["negative_control"].result == "pass":
        return "promoted"
    if gates["placebo"].result == "fail":
        return "rejected"
    if is_caused and (to_come == 0 or _no_control_can_pass(evidence)):
        return "not specific"
    if to_come == 0 or _is_futile(evidence, to_come):
        return "unsettled"
    return "another seed"


def is_out_of_reach(estimate: Any, standard_error: Any, bound: Any, seeds: int, to_come: int) -> Any:
    """Whether a flat comparison would hardly come to be rejected, even with all the seeds."""
    return estimate + 2.5 * standard_error * (seeds / (seeds + to_come)) ** 0.5 >= bound


def _no_control_can_pass(evidence: Evidence) -> bool:
    """Whether gate (b) is lost: there is no control, or one of them cannot move or has moved too."""
    return not evidence.controls or any(
        not can_move(control.baseline, evidence.gain.estimate) or has_moved_too(evidence, control)
        for control in evidence.controls
    )


def _is_futile(evidence: Evidence, to_come: int) -> bool:
    """Whether no further seed is likely to settle it, either way."""
    has_no_placebo = len(evidence.runs) == 1 and evidence.seeds >= FEWEST_SEEDS
    if has_no_placebo or min(evidence.runs.values()) + to_come < FEWEST_SEEDS:
        return True
    flat, bound = (
        [evidence.final[name] for name in flat_comparisons(evidence)],
        rejection_bound(evidence.gain.estimate),
    )
    return bool(flat) and all(
        is_out_of_reach(each.estimate, each.standard_error, bound, evidence.seeds, to_come) for each in flat
    )
