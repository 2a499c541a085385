"""Frees disk space by removing weights that the study no longer needs. Every score and record stays."""

from dataclasses import dataclass
from pathlib import Path

from shamrun.engine.core import (
    file_lock,
    format_gigabytes,
    join_names,
    pluralize,
    remove_partial_files,
    utc_now,
    write_text,
)
from shamrun.engine.study import layout
from shamrun.engine.study.folder import Study
from shamrun.engine.study.inventory import Inventory, take_inventory
from shamrun.engine.study.runs import RunAttempt, all_attempts
from shamrun.engine.study.staleness import stale_results


@dataclass(frozen=True)
class PruningPlan:
    """The checkpoints that ``prune`` removes."""

    paths: list[Path]
    size: int
    """Their total size, in bytes."""
    unfinished_seeds: list[int]
    """The seeds that are left alone, because they still have work or a mismatch."""

    @property
    def amount(self) -> str:
        """A phrase such as "15 saved checkpoints (2.1 GB)"."""
        size = format_gigabytes(self.size) if self.size >= 1024**3 else f"{self.size / 1024**2:.1f} MB"
        return f"{pluralize(len(self.paths), 'saved checkpoint')} ({size})"

    @property
    def remarks(self) -> list[str]:
        """Sentences for the user to read before agreeing."""
        sentences = []
        if self.paths:
            sentences.append(
                "All scores stay, and so does each run's last checkpoint. A removed checkpoint can no longer "
                "be analysed, or evaluated on a changed target."
            )
        if self.unfinished_seeds:
            sentences.append(
                f"Seeds that are not finished are left alone: {join_names(self.unfinished_seeds, 9)}."
            )
        return sentences


def plan_pruning(path: Path) -> PruningPlan:
    """Work out which of a study's checkpoints can be removed. Nothing is written."""
    study = Study.open(path)
    inventory = take_inventory(study.path, study.pinned)
    unfinished = _unfinished_seeds(inventory)
    current_attempts = {attempt.path for attempt in inventory.attempts.values()}
    checkpoints = []
    for attempt in all_attempts(study.path):
        if attempt.record.seed not in unfinished:
            checkpoints += _unneeded_checkpoints(study, attempt, is_current=attempt.path in current_attempts)
    files = (file for checkpoint in checkpoints for file in checkpoint.rglob("*") if file.is_file())
    size = sum(file.lstat().st_size for file in files)
    return PruningPlan(paths=checkpoints, size=size, unfinished_seeds=sorted(unfinished))


def prune(path: Path) -> PruningPlan:
    """Remove the checkpoints that a study no longer needs, and return what was removed."""
    with file_lock(Study.open(path).path / layout.LOCK_FILE):  # no amendment between planning and removing
        plan = plan_pruning(path)
        for checkpoint in plan.paths:
            write_text(
                checkpoint.parent / layout.PRUNED_FILE,
                f"{utc_now().isoformat()} Weights were removed by `shamrun prune`.\n",
            )
            # Rename it first. A half-deleted checkpoint would count as damaged, and be trained again.
            checkpoint.rename(checkpoint.with_name(f".{checkpoint.name}.partial"))
            remove_partial_files(checkpoint.parent)
    return plan


def _unfinished_seeds(inventory: Inventory) -> set[int]:
    """The seeds that have an unfinished run, or a stale run or eval."""
    seeds = {run.seed for run in inventory.run_ids if not inventory.is_run_finished(run)}
    stale_paths = {stale.path for stale in stale_results(inventory)}
    seeds |= {run.seed for run, attempt in inventory.attempts.items() if attempt.path in stale_paths}
    seeds |= {cell.run.seed for cell, result in inventory.results.items() if result.path in stale_paths}
    return seeds


def _unneeded_checkpoints(study: Study, attempt: RunAttempt, is_current: bool) -> list[Path]:
    """The checkpoints of an attempt that can be removed.

    Every attempt keeps its last checkpoint. A current attempt also keeps those that the protocol's circuit
    analyses name.
    """
    record = attempt.record
    if not record.finished:
        return []  # it can still be resumed, if an amendment is undone
    needed_steps = {record.checkpoints[-1]}
    if is_current:
        needed_steps |= {step for plan in study.protocol.circuits.plans.values() for step in plan.steps}
    paths = (attempt.checkpoint_path(step) for step in record.weights if step not in needed_steps)
    return [path for path in paths if path.exists()]
