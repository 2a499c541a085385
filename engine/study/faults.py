"""The answers of a study that could not be graded, and whether its verdict could hang on them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from shamrun.engine.core import format_points
from shamrun.engine.study.folder import Study
from shamrun.engine.study.inventory import Inventory
from shamrun.engine.verdict import Blocker, Gate


@dataclass(frozen=True)
class Faults:
    in_training: dict[str, int]
    in_evals: dict[str, int]
    """Both by kind."""
    largest_share: float
    """Of one eval's answers."""
    repeated_calls: int = 0
    """How many calls of a function failed and were made again."""


def count_faults(study: Study, inventory: Inventory) -> Faults | None:
    training, evals, largest = Counter[str](), Counter[str](), 0.0
    protocol = study.protocol
    task, repeats = protocol.training.task, 0
    can_fail = protocol.training.calls_functions or task.pattern or task.grader == "boxed"
    for attempt in inventory.attempts.values() if can_fail else ():
        for step in attempt.log():
            training.update(step.faults)
            repeats += step.repeated_calls
    for outcome, items in study.pinned.outcome_items.items():
        repeats += sum(result.record.repeated_calls for result in inventory.evals(outcome))
        for faults in filter(None, (result.record.faults for result in inventory.evals(outcome))):
            evals.update(faults)
            largest = max(
                largest, sum(faults.values()) / (len(study.items(items)) * protocol.decoding.samples)
            )
    return Faults(dict(training), dict(evals), largest, repeats) if training or evals or repeats else None


def fault_blockers(faults: Faults | None, gates: Iterable[Gate]) -> list[Blocker]:
    """Two evals enter a comparison, and each could be wrong by its share of faults."""
    margins = [check.margin for gate in gates for check in gate.checks]
    if faults is None or 2 * faults.largest_share < min(margins):
        return []
    reason = (
        f"Up to {faults.largest_share:.1%} of an eval's answers could not be graded, and the closest gate "
        f"passes by only {format_points(min(margins))} points."
    )
    return [Blocker("faults", reason, "Fix the grader, and record that as an amendment.")]
