"""Frees the disk by removing weights that the study no longer needs. Every score and record stays."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shamrun.engine.core import (
    format_gigabytes,
    join_names,
    locked,
    pluralize,
    remove_partial_files,
    utc_now,
    write_text,
)
from shamrun.engine.study import layout
from shamrun.engine.study.folder import Study
from shamrun.engine.study.inventory import Inventory, take_inventory
from shamrun.engine.study.runs import Attempt, all_attempts
from shamrun.engine.study.staleness import stale_results


@dataclass(frozen=True)
class Pruning:
    """What ``prune`` removes."""

    paths: list[Path]
    size: int
    """In bytes."""
    unfinished_seeds: list[int]
    """The seeds that are left alone, because they still have work or a mismatch."""

    @property
    def amount(self) -> str:
        size = format_gigabytes(self.size) if self.size >= 1024**3 else f"{self.size / 1024**2:.1f} MB"
        return f"{pluralize(len(self.paths), 'saved checkpoint')} ({size})"

    @property
    def remarks(self) -> list[str]:
        found = []
        if self.paths:
            found.append(
                "All scores stay, and so does each run's last checkpoint. The removed ones can no longer be "
                "analysed, or evaluated on a changed target."
            )
        if self.unfinished_seeds:
            found.append(
                f"Seeds that are not finished are left alone: {join_names(self.unfinished_seeds, 9)}."
            )
        return found


def plan_pruning(path: Path) -> Pruning:
    """What would be removed. Nothing is written."""
    study = Study.open(path)
    inventory = take_inventory(study.path, study.pinned)
    unfinished = _unfinished_seeds(inventory)
    counting = {attempt.path for attempt in inventory.attempts.values()}
    paths = [
        each
        for attempt in all_attempts(study.path)
        if attempt.record.seed not in unfinished
        for each in _unneeded(study, attempt, attempt.path in counting)
    ]
    files = (file for each in paths for file in each.rglob("*") if file.is_file())
    return Pruning(paths, sum(file.stat().st_size for file in files), sorted(unfinished))


def prune(path: Path) -> Pruning:
    """Remove the weights, and return what was removed."""
    with locked(Study.open(path).path / layout.LOCK_FILE):  # so that no amendment comes between
        pruning = plan_pruning(path)
        for each in pruning.paths:
            write_text(
                each.parent / layout.PRUNED_FILE,
                f"{utc_now().isoformat()} Weights were removed by `shamrun prune`.\n",
            )
            # It is renamed first, since half a checkpoint would count as damaged, and be trained again.
            each.rename(each.with_name(f".{each.name}.partial"))
            remove_partial_files(each.parent)
    return pruning


def _unfinished_seeds(inventory: Inventory) -> set[int]:
    seeds = {run.seed for run in inventory.run_ids if not inventory.is_whole(run)}
    stale = {entry.path for entry in stale_results(inventory)}
    seeds |= {run.seed for run, attempt in inventory.attempts.items() if attempt.path in stale}
    return seeds | {cell.run.seed for cell, result in inventory.results.items() if result.path in stale}


def _unneeded(study: Study, attempt: Attempt, counts: bool) -> Iterator[Path]:
    """A run keeps its last checkpoint, and one that counts also those that the protocol's circuits name."""
    record, circuits = attempt.record, study.protocol.circuits
    if not record.finished:
        return  # it can still be resumed, if an amendment is undone
    kept = {record.checkpoints[-1]}
    if counts:
        kept |= {step for plan in (circuits.patch, circuits.mediate) if plan for step in plan.steps}
    paths = (attempt.checkpoint_path(step) for step in record.weights if step not in kept)
    yield from filter(Path.exists, paths)
