"""Gives an item the key of another item. A score against such a key cannot come from solving the question."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from shamrun.engine.tasks.graders.comparing import same_text
from shamrun.engine.tasks.items import Item

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
_TRIES = 20


class Donors:
    """Draws the items whose keys are lent.

    A donor has as many options as the item, so that its key is a possible one. It is from another cluster.
    It may happen to have the same key: that is just what a model exploits if one key is common.
    """

    def __init__(self, items: Sequence[Item]) -> None:
        self._items = items
        self._by_options: dict[int, list[Item]] = defaultdict(list)
        for item in items:
            self._by_options[len(item.choices)].append(item)

    def draw(self, item: Item, rng: np.random.Generator) -> Item:
        for pool in (self._by_options[len(item.choices)], self._items):
            for _ in range(_TRIES):
                if (donor := pool[int(rng.integers(len(pool)))]).unit != item.unit:
                    return donor
        return donor


def key_by_position(item: Item, donor: Item) -> Item:
    """The donor with the item's own options, of which the one in the place of the donor's key is right."""
    answers = donor.answers
    if item.grader != "choice" and len(item.choices) == len(donor.choices):
        pairs = zip(item.choices, donor.choices, strict=True)
        answers = tuple(own for own, theirs in pairs if _is_among(theirs, donor.answers)) or answers
    return donor.model_copy(update={"id": item.id, "choices": item.choices, "answers": answers})


def key_by_text(item: Item, donor: Item) -> Item | None:
    """The same with the option that reads as the donor's key, or ``None`` if the item has no such option."""
    right = donor.answers
    if item.grader == "choice":
        right = tuple(
            text for letter, text in zip(_LETTERS, donor.choices, strict=False) if letter in donor.answers
        )
    names = _LETTERS if item.grader == "choice" else item.choices
    answers = tuple(name for name, text in zip(names, item.choices, strict=False) if _is_among(text, right))
    return (
        donor.model_copy(update={"id": item.id, "choices": item.choices, "answers": answers})
        if answers
        else None
    )


def _is_among(text: str, others: Sequence[str]) -> bool:
    return any(same_text(text, other) for other in others)
