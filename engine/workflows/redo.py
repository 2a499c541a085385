"""Finds a study's stale results, and has them made again once the user agrees."""

from contextlib import suppress
from typing import TYPE_CHECKING

from shamrun import engine
from shamrun.engine.core import UserError
from shamrun.engine.jobs import get_executor
from shamrun.engine.protocol import is_function
from shamrun.engine.study import (
    Inventory,
    StaleResult,
    Study,
    grading_mismatch,
    plan_jobs,
    set_aside,
    stale_results,
    take_inventory,
)

if TYPE_CHECKING:
    from shamrun.engine.grading import Grading


def find_stale(study: Study) -> list[StaleResult]:
    """The runs and evals to redo, for the study to end with no mismatch.

    If work is left, the user's own graders are tried now, so that a change shows before time is spent.
    They are not tried beside a running job, since a grader may need the GPU.
    """
    inventory = take_inventory(study.path, study.pinned)
    found = [*stale_results(inventory)]
    for outcome, task in study.protocol.tasks.items():
        if grading_mismatch(inventory, outcome):
            found += _graded_otherwise(study, inventory, outcome)
        elif (
            is_function(task.grader) and inventory.evals(outcome) and plan_jobs(inventory) and _is_idle(study)
        ):
            with suppress(UserError):  # a grader that fails will say so in its job
                found += _graded_otherwise(study, inventory, outcome)
    return found


def redo_stale(study: Study, outdated: list[StaleResult]) -> None:
    """Regrade what only needs that, and set the rest aside for the jobs. Nothing is deleted."""
    if any(entry.remedy == "regrade" for entry in outdated):
        engine.grading.regrade_stale(study)
    for entry in outdated:
        if entry.remedy != "regrade":
            set_aside(entry.path, entry.reason, until_it_matches=entry.remedy != "retrain")


def _is_idle(study: Study) -> bool:
    jobs, name = get_executor().listing(None).jobs, str(study.path.resolve())
    return not any(job.state == "running" or (job.study == name and job.is_active) for job in jobs)


def _graded_otherwise(study: Study, inventory: Inventory, outcome: str) -> list[StaleResult]:

    with engine.grading.Scorer(study) as scorer:
        today = engine.grading.identify_grader(study, scorer, outcome)
    others = (each for each in inventory.evals(outcome) if not each.record.diverged)
    return [
        StaleResult(each.name, each.path, _why(today), "regrade")
        for each in others
        if each.grading != today.name
    ]


def _why(today: "Grading") -> str:
    reason = "today's grader gives other scores, and regrading needs no model"
    if today.change and today.change.is_users:
        return (
            f"{reason} ({today.change.description}). Regrading marks the verdict as not pre-registered. To "
            "avoid that, first restore the variable, file or package that your grader reads."
        )
    return reason
