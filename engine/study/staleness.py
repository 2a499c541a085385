"""Finds the stale results, which must be made again before a study's results are comparable."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from shamrun.engine.core import MAIN, join_names
from shamrun.engine.study.invariants import eval_mismatches, run_mismatches
from shamrun.engine.study.inventory import Inventory


@dataclass(frozen=True)
class StaleResult:
    """A run or an eval that prevents a verdict until it is made again."""

    name: str
    path: Path
    reason: str
    remedy: Literal["redo unless it matches", "retrain", "regrade"] = "redo unless it matches"
    """What to do. By default it is made again, unless a job finds that it matches the current environment."""


def stale_results(inventory: Inventory) -> Iterator[StaleResult]:
    """The results of each seed that has a mismatch, and the runs whose pruned checkpoints are needed.

    Only a job can probe the current environment. So all results of such a seed are listed, and the jobs
    later restore those that match.
    """
    for seed in inventory.seeds_of(MAIN):
        training_mismatches = run_mismatches(inventory, seed)
        for run, attempt in inventory.attempts.items():
            if run.seed != seed:
                continue
            if inventory.needs_pruned_checkpoint(run):
                reason = "its checkpoints were pruned, and the target must now be evaluated on them"
                yield StaleResult(str(run), attempt.path, reason, remedy="retrain")
            elif training_mismatches and attempt.record.segments:
                yield StaleResult(str(run), attempt.path, reason=str(training_mismatches[0]))
        for outcome in inventory.pinned.outcome_items:
            mismatches = training_mismatches + eval_mismatches(inventory, seed, outcome)
            if not mismatches:
                continue
            for result in inventory.evals_of_seed(seed, outcome):
                if result not in inventory.all_baselines[outcome]:
                    yield StaleResult(result.name, result.path, reason=str(mismatches[0]))


def explain_stale_results(results: list[StaleResult]) -> list[str]:
    """Lines for the user: one for each reason, with the results that it applies to."""
    names_by_reason: dict[str, list[str]] = {}
    for result in results:
        names_by_reason.setdefault(result.reason, []).append(result.name)
    lines = [f"{join_names(names)}: {reason}" for reason, names in names_by_reason.items()]
    if any(result.remedy == "redo unless it matches" for result in results):
        lines.append("Of these, only those that do not match the current environment will be made again.")
    return lines
