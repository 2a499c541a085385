"""Finds the evals that need no model, since an earlier version of the protocol has their completions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from shamrun.engine.protocol.code import Sources
from shamrun.engine.protocol.task import file_of
from shamrun.engine.protocol.versions import Pinned
from shamrun.engine.study.evals import Eval, Slot, generation_key, slot
from shamrun.engine.study.folder import Study
from shamrun.engine.study.inventory import Cell, Inventory, take_inventory
from shamrun.engine.study.runs import Attempt
from shamrun.engine.tasks.graders import GRADER_HASH
from shamrun.engine.tasks.items import Item


@dataclass(frozen=True)
class Regrading:
    """The work that stored completions save."""

    sources: dict[Slot, Eval]
    """For each empty slot that has one, the eval whose completions it will grade."""
    inventory: Inventory
    """What the study will hold afterwards."""


def find_regrading(
    study: Study, pinned: Pinned, outcomes: Mapping[str, list[Item]], code: Mapping[str, Sources]
) -> Regrading:
    """``outcomes`` are the items under ``pinned``, and ``code`` is the source of its functions, by file."""
    inventory, sources = take_inventory(study.path, pinned), {}
    baselines, results = dict(inventory.baselines), dict(inventory.results)
    for outcome, items in outcomes.items():
        if "completion_ids" in "".join(code.get(file_of(items[0].grader) or "", {}).values()):
            continue  # only the text of a completion is stored
        earlier = _versions_that_asked_the_same(study, pinned, outcome, items)

        def stored(
            attempt: Attempt | None, step: int, name: str = outcome, versions: list[Pinned] = earlier
        ) -> Eval | None:
            found = next(
                filter(None, (slot(study.path, v, name, attempt, step).result() for v in versions)), None
            )
            if found:
                sources[slot(study.path, pinned, name, attempt, step)] = found
            return found

        if earlier and outcome not in baselines and (found := stored(None, 0)):
            baselines[outcome] = found
        for run, attempt in inventory.attempts.items() if earlier else ():
            for step in set(pinned.protocol.checkpoints) & attempt.record.weights.keys():
                if Cell(run, step, outcome) not in results and (found := stored(attempt, step)):
                    results[Cell(run, step, outcome)] = found
    return Regrading(sources, replace(inventory, baselines=baselines, results=results))


def has_older_grades(inventory: Inventory) -> bool:
    """Whether any eval was graded by other built-in graders than this release has."""
    evals = (each for outcome in inventory.pinned.outcome_items for each in inventory.evals(outcome))
    return any(each.record.invariants.get("grader") != GRADER_HASH for each in evals)


def _versions_that_asked_the_same(
    study: Study, pinned: Pinned, outcome: str, items: list[Item]
) -> list[Pinned]:
    """The other versions with this model, decoding and prompts for the outcome, newest first."""
    asked, own = [(item.id, item.prompt) for item in items], slot(study.path, pinned, outcome)
    return [
        old
        for old in (version.pinned for version in reversed(study.versions))
        if outcome in old.outcome_items
        and slot(study.path, old, outcome) != own
        and generation_key(old) == generation_key(pinned)
        and [(item.id, item.prompt) for item in study.items(old.outcome_items[outcome])] == asked
    ]
