"""What each gate found, in words, and what would settle one that is open. Nothing here decides."""

from dataclasses import replace

from shamrun.engine.core import NOTHING, join_names
from shamrun.engine.verdict.evidence import Control, Evidence
from shamrun.engine.verdict.gate_names import BASELINE_LABEL, GateName
from shamrun.engine.verdict.gates import (
    MOVABLE,
    Check,
    Gate,
    can_move,
    control_checks,
    has_moved_too,
    smallest_e_value,
)
from shamrun.engine.verdict.sample_size import what_would_settle

_Words = tuple[str, str | None]
"""A finding, and what to do if a larger study would not help."""


def with_findings(gates: dict[GateName, Gate], evidence: Evidence, threshold: float) -> dict[GateName, Gate]:
    words: dict[GateName, _Words] = {
        "placebo": _placebo(gates["placebo"]),
        "negative_control": _controls(evidence),
        "trajectory": _trajectory(gates["trajectory"], evidence),
        "e_value": _e_value(gates["e_value"], evidence, threshold),
    }
    found = {}
    for name, gate in gates.items():
        finding, advice = words[name]
        if gates["placebo"].result == "fail":
            advice = None
        elif gate.result == "inconclusive" and advice is None:
            advice = what_would_settle(gate.checks)
        found[name] = replace(gate, finding=finding, would_settle=advice)
    return found


def _placebo(gate: Gate) -> _Words:
    if failed := [check for check in gate.checks if check.failed]:
        worst = min(failed, key=lambda check: check.interval.high)
        bound = f"{100 * (worst.fails_below or 0):.2g}"
        if worst.label == BASELINE_LABEL:
            return f"The reward adds less than {bound} points: main changed by {worst.interval}.", None
        return (
            f"The reward adds less than {bound} points: against {worst.label}, main is {worst.interval}.",
            None,
        )
    weakest = _weakest(gate.checks)
    if not weakest.passed:
        return (
            f"Main is not clearly ahead of {weakest.label} at the last checkpoint: {weakest.interval}.",
            None,
        )
    if len(gate.checks) == 1:
        return "There is no working placebo to compare main with.", "Add a placebo that trains."
    return (
        f"Main beat its baseline and every placebo. The closest is {weakest.label}, at {weakest.interval}.",
        None,
    )


def _controls(evidence: Evidence) -> _Words:
    if not evidence.controls:
        return "There is no negative control.", "Add an outcome that the training should not affect."
    found = [_control(evidence, control) for control in evidence.controls]
    shown = [words for passes, words in found if not passes] or [words for _, words in found]
    return " ".join(finding for finding, _ in shown), next((advice for _, advice in shown if advice), None)


def _control(evidence: Evidence, control: Control) -> tuple[bool, _Words]:
    """Whether it passes, and the words."""
    moved, checks = control.final[NOTHING], control_checks(evidence, control)
    if evidence.gain.low > 0 and has_moved_too(evidence, control):
        finding = (
            f"{control.name} rose too, by {moved}, which is more than half of the target's gain. A change in "
            "the evaluation does that, and so does real transfer."
        )
        advice = (
            "Read main's answers on that control. If it is transfer, plan a new study with a "
            "less related control."
        )
        return False, (finding, advice)
    if not can_move(control.baseline, evidence.gain.estimate):
        ceiling = min(MOVABLE[1], 1 - evidence.gain.estimate / 2)
        finding = f"{control.name} starts at {control.baseline:.1%}, which leaves it too little room to move."
        return False, (
            finding,
            f"Use a control whose baseline lies between {MOVABLE[0]:.0%} and {ceiling:.0%}.",
        )
    if not (weakest := _weakest(checks)).passed:
        finding = (
            f"{control.name} moved {moved}. Against {weakest.label}, that is not clearly small beside the "
            "target's gain."
        )
        return False, (finding, None)
    if moved.high < 0:
        return True, (f"{control.name} did not rise with the target, but it clearly fell, by {moved}.", None)
    return True, (f"{control.name} moved {moved}, which is small beside the target's gain.", None)


def _trajectory(gate: Gate, evidence: Evidence) -> _Words:
    if not gate.checks:
        return "There is no checkpoint between the first and the last.", "Evaluate at least 4 checkpoints."
    when = f"{'steps' if len(evidence.late_steps) > 1 else 'step'} {join_names(evidence.late_steps)}"
    if (weakest := _weakest(gate.checks)).passed:
        return f"Main was already ahead at {when}, so the gain does not rest on the last eval alone.", None
    advice = None
    if weakest.interval.estimate <= 0:
        advice = "Train for longer, or evaluate more checkpoints in the last third of training."
    return f"At {when}, main was not yet clearly ahead of {weakest.label}.", advice


def _e_value(gate: Gate, evidence: Evidence, threshold: float) -> _Words:
    needed = f"a risk ratio of {smallest_e_value(evidence):.2f} with both training and score"
    if gate.result == "pass":
        return (
            f"To explain the gain away, a hidden confounder would need {needed}. The "
            f"threshold is {threshold:g}.",
            None,
        )
    # With very few items, the floor of 1/n failures caps the ratio however far the limit clears its bar.
    advice = "Add target items." if all(check.passed for check in gate.checks) else None
    return (
        f"A hidden confounder with {needed} could explain the gain away. The threshold is {threshold:g}.",
        advice,
    )


def _weakest(checks: tuple[Check, ...] | list[Check]) -> Check:
    return min(checks, key=lambda check: check.margin)
