"""Selects the items of a study's outcome that an instrument runs on."""

from itertools import groupby

from shamrun.engine.core import UserError, join_names
from shamrun.engine.study import Study
from shamrun.engine.tasks import Item


def outcome_items(study: Study, outcome: str) -> list[Item]:
    """All items of an outcome. Raises ``UserError`` if the study has no such outcome."""
    if outcome not in study.pinned.outcome_items:
        raise UserError(
            f"The study has no outcome {outcome}. It has {join_names(study.pinned.outcome_items, 9)}."
        )
    return study.items(study.pinned.outcome_items[outcome])


def first_items(study: Study, outcome: str, count: int) -> list[Item]:
    """The first ``count`` items of an outcome, rounded up to complete clusters. Their order is random."""
    items: list[Item] = []
    for _, cluster in groupby(outcome_items(study, outcome), lambda item: item.unit):
        if len(items) >= count:
            break
        items += cluster
    return items
