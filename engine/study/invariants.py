"""Checks that the results which the verdict compares are comparable.

The seed is the block: its arms must share one environment, and so must their evals and their baseline.
Different seeds may differ. One grader must give all the scores of an outcome.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from shamrun.engine.core import join_names
from shamrun.engine.study.evals import StoredEval
from shamrun.engine.study.inventory import Inventory
from shamrun.engine.study.probes import Difference
from shamrun.engine.study.setups import Invariants, Setup, differences, label_differences, setting_differences


@dataclass(frozen=True)
class Mismatch:
    """A difference between results that must agree."""

    invariant: str
    among: str
    values: dict[str, list[str]]
    """Each value that was seen, with the runs or evals that had it."""
    detail: str = ""

    def __str__(self) -> str:
        seen = "; ".join(f"{value[:48]} in {join_names(names, 2)}" for value, names in self.values.items())
        text = f"{self.invariant} differs between {self.among}: {seen}"
        return f"{text} ({self.detail})" if self.detail else text


class _Found(NamedTuple):
    """How one result differs from the one that it is held against."""

    name: str
    differences: list[Difference]
    labels: list[Difference]


def mismatches(inventory: Inventory) -> list[Mismatch]:
    """All that blocks promotion."""
    outcomes, found = inventory.pinned.outcome_items, []
    for seed in inventory.seeds:
        found += run_mismatches(inventory, seed)
        found += [each for outcome in outcomes for each in eval_mismatches(inventory, seed, outcome)]
    return [*found, *filter(None, (grading_mismatch(inventory, outcome) for outcome in outcomes))]


def run_mismatches(inventory: Inventory, seed: int) -> list[Mismatch]:
    """The differences between the arms of a seed, and between the parts of a run that was resumed."""
    setups = {
        f"{run} from step {segment.from_step}" if k else str(run): setup
        for run, attempt in inventory.attempts.items()
        if run.seed == seed
        for k, (segment, setup) in enumerate(zip(attempt.record.segments, attempt.setups, strict=True))
    }
    if not setups:
        return []
    first_name, first = next(iter(setups.items()))
    found = [
        _Found(name, differences(first, setup), label_differences(first.invariants, setup.invariants))
        for name, setup in setups.items()
    ]
    return _merged(f"the arms of seed {seed}", first_name, found)


def eval_mismatches(inventory: Inventory, seed: int, outcome: str) -> list[Mismatch]:
    """The differences between the evals of a seed, its baseline among them."""
    if not (evals := inventory.evals_of_seed(seed, outcome)):
        return []
    first = evals[0]
    found = [
        _Found(
            each.name,
            _eval_differences(first, each),
            label_differences(first.record.invariants, each.record.invariants),
        )
        for each in evals
    ]
    return _merged(f"the evals of seed {seed}", first.name, found)


def grading_mismatch(inventory: Inventory, outcome: str) -> Mismatch | None:
    """Whether the evals of an outcome were graded by graders that give different scores."""
    evals = [each for each in inventory.evals(outcome) if not each.record.diverged]
    names: dict[str, list[str]] = {}
    for each in evals:
        names.setdefault(each.grading, []).append(each.name)
    if len(names) < 2:
        return None
    change = next((each.record.grader_change for each in evals if each.record.grader_change), None)
    values = {f"grader {number}": group for number, group in enumerate(names.values(), 1)}
    return Mismatch("grading", f"evals of {outcome}", values, change.description if change else "")


def environment_notes(inventory: Inventory) -> list[str]:
    """The differences that block nothing, in sentences."""
    seeds = inventory.seeds
    setups = {seed: found for seed in seeds if (found := _setups_of_seed(inventory, seed))}
    values: dict[str, dict[str, set[int]]] = {}
    for seed, own in setups.items():
        for name, value in (pair for each in own for pair in each.items()):
            values.setdefault(name, {}).setdefault(value, set()).add(seed)
    everything = [each for own in setups.values() for each in own]
    names = {each.name: None for other in everything for each in label_differences(everything[0], other)}
    notes = [
        f"{name} was "
        + ", and ".join(
            f"{value[:48]} in seed {join_names(sorted(of))}" for value, of in values[name].items()
        )
        + "."
        for name in names
    ]
    for outcome in inventory.pinned.outcome_items:
        used = {seed: evals[0] for seed in setups if (evals := inventory.evals_of_seed(seed, outcome))}
        for baseline in [*dict.fromkeys(used.values())][1:]:
            own_seeds = join_names(seed for seed, each in used.items() if each == baseline)
            causes = join_names(each.name for each in _eval_differences(next(iter(used.values())), baseline))
            notes.append(
                f"Seed {own_seeds} has its own baseline on {outcome}, because of a change in {causes}."
            )
    return [*notes, *_training_notes(inventory)]


def agreed(inventory: Inventory) -> dict[str, Invariants]:
    """For the runs, and for the evals of each outcome, the invariants that all of them share."""
    segments = (segment for attempt in inventory.attempts.values() for segment in attempt.record.segments)
    groups = {"runs": [segment.invariants for segment in segments]}
    for outcome in inventory.pinned.outcome_items:
        evals = (each for each in inventory.evals(outcome) if not each.record.diverged)
        groups[f"evals of {outcome}"] = [each.record.invariants for each in evals]
    return {
        among: {
            name: value for name, value in group[0].items() if all(each.get(name) == value for each in group)
        }
        for among, group in groups.items()
        if group
    }


def _eval_differences(one: StoredEval, other: StoredEval) -> list[Difference]:
    if one.environment == other.environment:
        return setting_differences(one.record.invariants, other.record.invariants)
    unnamed = Difference("the base model's answers at full length", one.environment, other.environment)
    return differences(one.setup(), other.setup()) or [unnamed]


def _merged(among: str, first_name: str, results: list[_Found]) -> list[Mismatch]:
    """One mismatch for each thing that differs. A result's first difference stands for its others."""
    found: dict[str, Mismatch] = {}
    for result in results:
        for name, first, second in result.differences[:1]:
            labels = join_names(
                f"{each.name} {each.first} -> {each.second}" for each in result.labels if each.name != name
            )
            mismatch = found.setdefault(name, Mismatch(name, among, {first: [first_name]}, labels))
            mismatch.values.setdefault(second, []).append(result.name)
    return [*found.values()]


def _setups_of_seed(inventory: Inventory, seed: int) -> list[Invariants]:
    attempts = (attempt for run, attempt in inventory.attempts.items() if run.seed == seed)
    found = [segment.invariants for attempt in attempts for segment in attempt.record.segments]
    evals = (each for name in inventory.pinned.outcome_items for each in inventory.evals_of_seed(seed, name))
    return [*found, *(each.record.invariants for each in evals)] if found else []


def _training_notes(inventory: Inventory) -> Iterator[str]:
    firsts: dict[int, Setup] = {}
    for run, attempt in inventory.attempts.items():
        firsts.setdefault(
            run.seed, Setup(attempt.record.segments[0].invariants, attempt.record.segments[0].probe)
        )
    for seed, setup in firsts.items():
        first_seed, first = next(iter(firsts.items()))
        if first.probe and setup.probe and (found := differences(first, setup)):
            yield f"Seed {seed} differs from seed {first_seed} in {join_names(each.name for each in found)}."
