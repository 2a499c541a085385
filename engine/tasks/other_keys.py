"""Gives an item the answer key of another item, which is called its donor.

A score against such a key cannot come from solving the question.
"""

import string
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from shamrun.engine.tasks.graders.comparing import same_text
from shamrun.engine.tasks.items import Item

_MAX_DRAWS = 20
"""How many times a pool of items is sampled in search of a donor from another cluster."""


class KeyDonorSampler:
    """Draws donors: the items whose answer keys are given to other items.

    A donor has as many options as the item, so that its key is a possible answer. It is from another cluster.
    It may have the same key by chance. That is intended: it is what a model exploits when one key is common.
    """

    def __init__(self, items: Sequence[Item]) -> None:
        self._items = items
        self._items_by_option_count: dict[int, list[Item]] = defaultdict(list)
        for item in items:
            self._items_by_option_count[len(item.choices)].append(item)

    def draw(self, item: Item, rng: np.random.Generator) -> Item:
        """Draw a donor for an item. If no suitable one turns up, any item of the task may be returned."""
        for pool in (self._items_by_option_count[len(item.choices)], self._items):
            for _ in range(_MAX_DRAWS):
                donor = pool[int(rng.integers(len(pool)))]
                if donor.unit != item.unit:
                    return donor
        return donor


def borrow_key_by_position(item: Item, donor: Item) -> Item:
    """Give an item the donor's answer key: the right option is the one at the same position as the donor's.

    The result is a copy of the donor with the item's id and options.
    """
    answers = donor.answers
    if item.grader != "choice" and len(item.choices) == len(donor.choices):
        at_same_positions = tuple(
            option
            for option, donor_option in zip(item.choices, donor.choices, strict=True)
            if _is_among(donor_option, donor.answers)
        )
        answers = at_same_positions or donor.answers
    return donor.model_copy(update={"id": item.id, "choices": item.choices, "answers": answers})


def borrow_key_by_text(item: Item, donor: Item) -> Item | None:
    """Give an item the donor's answer key: the right option is the one with the same text as the donor's.

    The result is a copy of the donor with the item's id and options, or ``None`` if no option has that text.
    """
    labels: Sequence[str]
    if item.grader == "choice":  # its answers are letters
        labels = string.ascii_uppercase
        donor_options = zip(labels, donor.choices, strict=False)
        right_texts = tuple(text for letter, text in donor_options if letter in donor.answers)
    else:
        labels = item.choices
        right_texts = donor.answers
    options = zip(labels, item.choices, strict=False)
    answers = tuple(label for label, text in options if _is_among(text, right_texts))
    if not answers:
        return None
    return donor.model_copy(update={"id": item.id, "choices": item.choices, "answers": answers})


def _is_among(text: str, others: Sequence[str]) -> bool:
    return any(same_text(text, other) for other in others)
