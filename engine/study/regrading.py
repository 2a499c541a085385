"""Finds the evals that need no model, since an earlier version of the protocol has their completions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from shamrun.engine.protocol import Pinned, Sources, file_of, is_function
from shamrun.engine.study.evals import EvalSlot, StoredEval, eval_slot, generation_key
from shamrun.engine.study.folder import Study
from shamrun.engine.study.inventory import Inventory, take_inventory
from shamrun.engine.study.runs import Attempt
from shamrun.engine.tasks import GRADER_HASH, Item


@dataclass(frozen=True)
class Regrading:
    """The work that stored completions save."""

    sources: dict[EvalSlot, list[StoredEval]]
    """For each empty slot that has any, the evals whose completions it will grade, newest first."""
    inventory: Inventory
    """What the study will hold afterwards."""


def find_regrading(
    study: Study, pinned: Pinned, outcomes: Mapping[str, list[Item]], code: Mapping[str, Sources]
) -> Regrading:
    """``outcomes`` are the items under ``pinned``, and ``code`` is the source of its functions, by file."""
    inventory, sources = take_inventory(study.path, pinned), dict[EvalSlot, list[StoredEval]]()
    earlier = {
        outcome: _versions_that_asked_the_same(study, pinned, outcome, items)
        for outcome, items in outcomes.items()
    }

    def stored(outcome: str, attempt: Attempt | None, step: int) -> list[StoredEval]:
        place = eval_slot(study.path, pinned, outcome, attempt, step)
        if place not in sources and earlier[outcome] and place.result() is None:
            for version in earlier[outcome]:
                found = eval_slot(study.path, version, outcome, attempt, step).newest_of_each_environment()
                found = [each for each in found if not each.record.diverged]
                if reads_token_ids(outcomes[outcome][0].grader, code):
                    found = [each for each in found if "token_ids" in each.columns()]
                if found:
                    sources[place] = found if place.is_baseline else found[:1]
                    break
        return sources.get(place, [])

    baselines = {name: found or stored(name, None, 0) for name, found in inventory.all_baselines.items()}
    results = dict(inventory.results)
    for run, attempt in inventory.attempts.items():
        for cell in inventory.cells(run):
            is_due = cell not in results and cell.step in attempt.record.weights
            if is_due and (found := stored(cell.outcome, attempt, cell.step)):
                results[cell] = found[0]
    return Regrading(sources, replace(inventory, all_baselines=baselines, results=results))


def reads_token_ids(grader: str, code: Mapping[str, Sources]) -> bool:
    """Whether a grader may need a completion's tokens, which are then stored beside its text."""
    if file := file_of(grader):
        return any("completion_ids" in text for text in code[file].values())
    return is_function(grader)


def has_older_grades(inventory: Inventory) -> bool:
    """Whether an outcome has scores that this release's built-in graders have neither given nor repeated."""
    for outcome in inventory.pinned.outcome_items:
        evals = [each for each in inventory.evals(outcome) if not each.record.diverged]
        known = {each.grading for each in evals if each.record.invariants.get("grader") == GRADER_HASH}
        if any(each.grading not in known for each in evals):
            return True
    return False


def _versions_that_asked_the_same(
    study: Study, pinned: Pinned, outcome: str, items: list[Item]
) -> list[Pinned]:
    """The other versions with this model, decoding and prompts for the outcome, newest first."""
    asked, own = [(item.id, item.prompt) for item in items], eval_slot(study.path, pinned, outcome)
    return [
        old
        for old in (version.pinned for version in reversed(study.versions))
        if outcome in old.outcome_items
        and eval_slot(study.path, old, outcome) != own
        and generation_key(old) == generation_key(pinned)
        and [(item.id, item.prompt) for item in study.items(old.outcome_items[outcome])] == asked
    ]
