"""The check for a gain that needs no key: stored answers are graded against the keys of other items.

A model that learns the commonest key, or an answer that the grader accepts for any key, scores better there
too. Shuffled and random rewards cannot learn that, so they would not show it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from statistics import fmean

import numpy as np
from pydantic import BaseModel, ValidationError

from shamrun.engine.core import MAIN, NOTHING, TARGET, format_points, write_text
from shamrun.engine.protocol import is_function
from shamrun.engine.study import layout
from shamrun.engine.study.answers import Answer, stored_answers
from shamrun.engine.study.evals import StoredEval
from shamrun.engine.study.folder import Study
from shamrun.engine.study.inventory import Cell, Inventory
from shamrun.engine.tasks import Donors, Item, can_hang, grade_item, key_by_position, key_by_text
from shamrun.engine.verdict import Blocker, Evidence

_QUICK_GRADES, _SLOW_GRADES, _MOST_DONORS = 4000, 1000, 8


class KeylessScores(BaseModel):
    """An eval's mean score against other items' keys."""

    by_position: float
    by_text: float = 0.0
    """Where items have options: against the option that reads as the other item's key."""


def is_quick_to_grade(item: Item) -> bool:
    """Whether grading runs no code of the user's, and cannot hang."""
    return not (is_function(item.grader) or can_hang(item))


def evals_to_check(inventory: Inventory) -> Iterator[StoredEval]:
    """The baselines and the last checkpoints, on the target."""
    steps = (0, inventory.pinned.protocol.training.steps)
    cells = (cell for cell in inventory.results if cell.outcome == TARGET and cell.step in steps)
    return iter({inventory.results[cell].path: inventory.results[cell] for cell in cells}.values())


def measure(
    study: Study, result: StoredEval, score: Callable[[list[Answer]], Sequence[float]]
) -> KeylessScores:
    """Every eval of an outcome gets the same donors, so an answer that stays the same adds no noise."""
    answers = stored_answers(study, result, result.samples())
    budget = _QUICK_GRADES if is_quick_to_grade(answers[0].item) else _SLOW_GRADES
    answers = answers[:: -(-len(answers) // budget)] * min(_MOST_DONORS, max(1, budget // len(answers)))
    donors, rng = Donors(study.items(study.pinned.outcome_items[TARGET])), np.random.default_rng(0)
    lent = [(answer, donors.draw(answer.item, rng)) for answer in answers]

    def mean(with_key: Callable[[Item, Item], Item | None]) -> float:
        others = [
            answer._replace(item=item) for answer, donor in lent if (item := with_key(answer.item, donor))
        ]
        return float(np.nansum(score(others))) / len(lent)

    has_options = bool(answers[0].item.choices) and not is_function(answers[0].item.grader)
    return KeylessScores(by_position=mean(key_by_position), by_text=mean(key_by_text) if has_options else 0.0)


def store(result: StoredEval, scores: KeylessScores) -> None:
    write_text(result.path / layout.OTHER_KEYS_FILE, scores.model_dump_json())


def stored(result: StoredEval) -> KeylessScores | None:
    if result.record.diverged:
        return KeylessScores(by_position=0.0)
    with suppress(FileNotFoundError, ValidationError):
        return KeylessScores.model_validate_json((result.path / layout.OTHER_KEYS_FILE).read_bytes())
    return None


def keyless_gains(study: Study, inventory: Inventory) -> dict[str, list[float]] | None:
    """Each arm's mean rise against other keys, in each way of lending them. ``None`` if any is not known."""
    is_quick = is_quick_to_grade(study.items(study.pinned.outcome_items[TARGET])[0])
    rises: dict[str, list[list[float]]] = {}
    for run in (run for run in inventory.whole() if run.arm == MAIN or run not in inventory.diverged()):
        ends = (inventory.results[Cell(run, step, TARGET)] for step in (0, study.protocol.training.steps))
        first, last = (stored(each) or (_measured_now(study, each) if is_quick else None) for each in ends)
        if first is None or last is None:
            return None
        rises.setdefault(run.arm, []).append(
            [last.by_position - first.by_position, last.by_text - first.by_text]
        )
    return {arm: [*map(fmean, zip(*runs, strict=True))] for arm, runs in rises.items()}


def keyless_blockers(
    gains: Mapping[str, list[float]] | None, evidence: Evidence, has_placebo: bool
) -> list[Blocker]:
    """``has_placebo`` is whether a mismatched arm tests the same by training.

    A gain is not blocked if a placebo has learned the part that needs no key, and main's clear lead over that
    placebo does need the key.
    """
    if evidence.gain.low <= 0 or (gains is None and has_placebo):
        return []
    if gains is None:
        reason = (
            "The answers have not been graded against other items' keys, so the gain may not "
            "need the question."
        )
        fix = (
            "`shamrun run` does that, with no model. If your grader fails on them, add an arm with "
            "`reward: mismatched`."
        )
        return [Blocker("no_key", reason, fix)]

    def needs_key(name: str) -> bool:
        leads = np.subtract(gains[MAIN], 0 if name == NOTHING else gains[name])
        return bool(evidence.final[name].low > 0 and leads.max() <= evidence.final[name].estimate / 2)

    if any(map(needs_key, evidence.final)):
        return []
    reason = (
        f"The gain does not depend on the question: against other items' keys, main's answers gain "
        f"{format_points(max(gains[MAIN]))} points too. The model may have learned a common key, or an answer that "
        "fools the grader."
    )
    return [
        Blocker(
            "no_key",
            reason,
            "Read main's answers. Then balance the keys or fix the grader, or add an arm with "
            "`reward: mismatched`.",
        )
    ]


@lru_cache(maxsize=256)
def _measured_now(study: Study, result: StoredEval) -> KeylessScores:
    """For an eval that an earlier release stored. Nothing is written."""
    return measure(
        study,
        result,
        lambda answers: [grade_item(a.item, a.text, a.finished, a.starts_thinking).score for a in answers],
    )
