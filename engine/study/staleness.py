"""Works out which results must be made again before the study's results are comparable."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from shamrun.engine.core import join_names
from shamrun.engine.study.invariants import eval_mismatches, run_mismatches
from shamrun.engine.study.inventory import Inventory


@dataclass(frozen=True)
class StaleResult:
    """A run or an eval that stands in the way of a verdict."""

    name: str
    path: Path
    reason: str
    remedy: Literal["redo unless it matches", "retrain", "regrade"] = "redo unless it matches"


def stale_results(inventory: Inventory) -> Iterator[StaleResult]:
    """The results of each seed that has a mismatch, and the runs whose pruned checkpoints are needed.

    Only a job can probe today's environment. So all of such a seed's results are listed, and the jobs then
    take back those that match.
    """
    for seed in inventory.seeds:
        of_runs = run_mismatches(inventory, seed)
        for run, attempt in inventory.attempts.items():
            if run.seed == seed and inventory.needs_pruned_checkpoint(run):
                reason = "its checkpoints were pruned, and the target must now be evaluated on them"
                yield StaleResult(str(run), attempt.path, reason, "retrain")
            elif run.seed == seed and of_runs:
                yield StaleResult(str(run), attempt.path, str(of_runs[0]))
        for outcome in inventory.pinned.outcome_items:
            for mismatch in [*of_runs, *eval_mismatches(inventory, seed, outcome)][:1]:
                for each in inventory.evals_of_seed(seed, outcome):
                    if each not in inventory.all_baselines[outcome]:
                        yield StaleResult(each.name, each.path, str(mismatch))


def why_stale(outdated: list[StaleResult]) -> list[str]:
    """A line for each reason, with the results that it applies to."""
    lines = [
        f"{join_names(entry.name for entry in outdated if entry.reason == reason)}: {reason}"
        for reason in dict.fromkeys(entry.reason for entry in outdated)
    ]
    if any(entry.remedy == "redo unless it matches" for entry in outdated):
        lines.append("Of these, only those that do not match today's environment will be made again.")
    return lines
