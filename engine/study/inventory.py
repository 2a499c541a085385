"""What a study holds of all that its protocol plans."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from shamrun.engine.core import MAIN, RunId
from shamrun.engine.protocol import Pinned
from shamrun.engine.study.evals import EvalSlot, StoredEval, eval_slot, is_planned
from shamrun.engine.study.records import BASE
from shamrun.engine.study.runs import Attempt, current_attempt
from shamrun.engine.study.stopping import seeds_to_run


class Cell(NamedTuple):
    run: RunId
    step: int
    outcome: str


@dataclass(frozen=True)
class Inventory:
    pinned: Pinned
    attempts: dict[RunId, Attempt]
    all_baselines: dict[str, list[StoredEval]]
    """For each outcome, the baseline of each environment, newest first."""
    results: dict[Cell, StoredEval]
    """Step 0 of a run is the baseline from the environment of its seed's evals."""
    seeds: tuple[int, ...]
    """The protocol's, or those after which a sequential study has stopped."""

    @cached_property
    def run_ids(self) -> list[RunId]:
        """The runs that are needed, or have been made, in their order."""
        protocol, unchanged = self.pinned.protocol, self.unchanged_arms()

        def is_needed(run: RunId) -> bool:
            first = RunId(run.arm, protocol.seeds[0])
            could_differ = not protocol.runs_once(run.arm) or (
                self.is_trained(first) and run.arm not in unchanged
            )
            return run == first or could_differ or self.is_whole(run)

        return [run for run in protocol.run_ids if run.seed in self.seeds and is_needed(run)]

    def of_seeds(self, seeds: tuple[int, ...]) -> "Inventory":
        attempts = {run: each for run, each in self.attempts.items() if run.seed in seeds}
        results = {cell: each for cell, each in self.results.items() if cell.run.seed in seeds}
        return replace(self, attempts=attempts, results=results, seeds=seeds)

    def unchanged_arms(self) -> list[str]:
        """The placebos whose weights have not changed in any run."""
        moved = {
            run.arm for run, each in self.attempts.items() if set(each.record.weights.values()) != {BASE}
        }
        return [arm for arm in self.pinned.protocol.rewards if arm != MAIN and arm not in moved]

    @property
    def baselines(self) -> dict[str, StoredEval]:
        """The newest baseline of each outcome that has one."""
        return {outcome: found[0] for outcome, found in self.all_baselines.items() if found}

    def is_trained(self, run: RunId) -> bool:
        return run in self.attempts and self.attempts[run].record.finished is not None

    def cells(self, run: RunId) -> list[Cell]:
        steps = self.pinned.protocol.checkpoints
        return [Cell(run, step, outcome) for step in steps for outcome in self.pinned.outcome_items]

    def lacking(self, run: RunId) -> list[Cell]:
        absent = (cell for cell in self.cells(run) if cell not in self.results)
        return [
            cell
            for cell in absent
            if is_planned(self.pinned, cell.outcome, self.attempts.get(run), cell.step)
        ]

    def needs_pruned_checkpoint(self, run: RunId) -> bool:
        return run in self.attempts and any(self.attempts[run].is_pruned(c.step) for c in self.lacking(run))

    def is_whole(self, run: RunId) -> bool:
        return self.is_trained(run) and not self.lacking(run)

    def whole(self) -> list[RunId]:
        return [run for run in self.run_ids if self.is_whole(run)]

    def is_complete(self) -> bool:
        return all(map(self.is_whole, self.run_ids))

    def diverged(self) -> dict[RunId, int]:
        """The runs whose numbers stopped being finite, with the first step at which they were not."""
        found = {
            run: each.record.diverged_at for run, each in self.attempts.items() if each.record.diverged_at
        }
        for cell, result in self.results.items():
            if result.record.diverged:
                found[cell.run] = min(cell.step, found.get(cell.run, cell.step))
        return found

    def evals(self, outcome: str) -> list[StoredEval]:
        """The evals of an outcome that were really run, each once."""
        found = [*reversed(self.all_baselines[outcome])]
        found += [result for cell, result in self.results.items() if cell.outcome == outcome]
        return list({result.path: result for result in found}.values())

    def evals_of_seed(self, seed: int, outcome: str) -> list[StoredEval]:
        """Those that a model answered for the arms of one seed, starting with their baseline."""
        runs = (run for run in self.attempts if run.seed == seed)
        cells = (Cell(run, step, outcome) for run in runs for step in self.pinned.protocol.checkpoints)
        found = (self.results[cell] for cell in cells if cell in self.results)
        return list({result.path: result for result in found if not result.record.diverged}.values())


def take_inventory(study: Path, pinned: Pinned) -> Inventory:
    attempts = {run: a for run in pinned.protocol.run_ids if (a := current_attempt(study, pinned, run))}
    slots = {
        Cell(run, step, outcome): eval_slot(study, pinned, outcome, attempt, step)
        for run, attempt in attempts.items()
        for step in pinned.protocol.checkpoints
        for outcome in pinned.outcome_items
        if step in attempt.record.weights
    }
    baselines = {
        name: eval_slot(study, pinned, name).newest_of_each_environment() for name in pinned.outcome_items
    }
    results = _fill_cells(slots, baselines)
    return Inventory(pinned, attempts, baselines, results, seeds_to_run(study, pinned, results))


def _fill_cells(
    slots: Mapping[Cell, EvalSlot], baselines: Mapping[str, list[StoredEval]]
) -> dict[Cell, StoredEval]:
    """The eval of each cell that has one. A seed gets the baseline of the environment of its own evals."""
    result_in = cache(EvalSlot.result)
    own = {
        cell: found for cell, place in slots.items() if not place.is_baseline and (found := result_in(place))
    }
    environments = {
        (cell.run.seed, cell.outcome): each.environment
        for cell, each in own.items()
        if not each.record.diverged
    }
    results = {}
    for cell, place in slots.items():
        if cell in own:
            results[cell] = own[cell]
        elif place.is_baseline and baselines[cell.outcome]:
            results[cell] = baseline_in(
                environments.get((cell.run.seed, cell.outcome)), baselines[cell.outcome]
            )
    return results


def baseline_in(environment: str | None, baselines: list[StoredEval]) -> StoredEval:
    """The baseline of this environment or, if it has none, the newest."""
    return next((each for each in baselines if each.environment == environment), baselines[0])
