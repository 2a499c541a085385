"""Finds a study's stale results, and has them made again once the user agrees."""

from contextlib import suppress
from typing import TYPE_CHECKING

from shamrun.engine.errors import UserError
from shamrun.engine.protocol.task import is_function
from shamrun.engine.queue.client import Queue
from shamrun.engine.study.folder import Study
from shamrun.engine.study.invariants import grading_mismatch
from shamrun.engine.study.inventory import Inventory, take_inventory
from shamrun.engine.study.plan import plan
from shamrun.engine.study.records import set_aside
from shamrun.engine.study.staleness import Stale, stale_results

if TYPE_CHECKING:
    from shamrun.engine.grading.consistency import Grading


def find_stale(study: Study) -> list[Stale]:
    """The runs and evals to redo, for the study to end with no mismatch.

    If work is left, the user's own graders are tried now, so that a change shows before time is spent.
    They are not tried beside a running job, since a grader may need the GPU.
    """
    inventory = take_inventory(study.path, study.pinned)
    found = [*stale_results(inventory)]
    for outcome, task in study.protocol.tasks.items():
        if grading_mismatch(inventory, outcome):
            found += _graded_otherwise(study, inventory, outcome)
        elif is_function(task.grader) and inventory.evals(outcome) and plan(inventory) and _is_idle(study):
            with suppress(UserError):  # a grader that fails will say so in its job
                found += _graded_otherwise(study, inventory, outcome)
    return found


def redo(study: Study, outdated: list[Stale]) -> None:
    """Regrade what only needs that, and set the rest aside for the jobs. Nothing is deleted."""
    if any(entry.remedy == "regrade" for entry in outdated):
        from shamrun.engine.grading.evals import regrade_stale  # it needs pandas, which is slow to import

        regrade_stale(study)
    for entry in outdated:
        if entry.remedy != "regrade":
            set_aside(entry.path, entry.reason, until_it_matches=entry.remedy != "retrain")


def _is_idle(study: Study) -> bool:
    jobs, name = Queue().listing(None).jobs, str(study.path.resolve())
    return not any(job.state == "running" or (job.study == name and job.is_active) for job in jobs)


def _graded_otherwise(study: Study, inventory: Inventory, outcome: str) -> list[Stale]:
    from shamrun.engine.grading.consistency import identify_grader
    from shamrun.engine.grading.marker import Marker

    with Marker(study) as marker:
        today = identify_grader(study, marker, outcome)
    others = (each for each in inventory.evals(outcome) if not each.record.diverged)
    return [
        Stale(each.name, each.path, _why(today), "regrade") for each in others if each.grading != today.name
    ]


def _why(today: "Grading") -> str:
    reason = "today's grader gives other scores, and regrading needs no model"
    if today.change and today.change.is_users:
        return (
            f"{reason} ({today.change.description}). Regrading marks the verdict as not pre-registered. To "
            "avoid that, first restore the variable, file or package that your grader reads."
        )
    return reason
