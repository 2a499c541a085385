"""Generated tasks that can serve as a negative control. They differ in subject and in difficulty.

Each function draws one prompt with its answer, which is the first word of a right completion.
"""

import random
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from shamrun.engine.tasks.word_lists import word_list

CONTROL_ITEMS = 1000
"""The default number of items of such a task."""


class ControlTask(NamedTuple):
    """One generated task."""

    subject: str
    """What it asks, so that the user can judge whether it is unrelated to their training."""
    draw: Callable[[random.Random], tuple[str, str]]


@cache
def _categories() -> dict[str, list[str]]:
    lines = (line.partition(": ") for line in word_list("categories"))
    return {name: words.split() for name, _, words in lines}


def _unrelated_words(rng: random.Random, count: int) -> dict[str, str]:
    """One word from each of several categories, by the category."""
    return {name: rng.choice(_categories()[name]) for name in rng.sample(sorted(_categories()), count)}


def _draw_category(rng: random.Random) -> tuple[str, str]:
    words = _unrelated_words(rng, 5)
    category = rng.choice(list(words))
    return f"Words: {', '.join(words.values())}. Of these words, the one that names {category} is", words[
        category
    ]


def _draw_word_order(rng: random.Random) -> tuple[str, str]:
    words = list(_unrelated_words(rng, 7).values())
    place = rng.randrange(1, len(words))
    side, given, answer = rng.choice([("after", place - 1, place), ("before", place, place - 1)])
    return f"List: {', '.join(words)}. In this list, the word just {side} {words[given]} is", words[answer]


def _draw_alphabet(rng: random.Random) -> tuple[str, str]:
    words = [word.lower() for word in _unrelated_words(rng, 4).values()]
    return f"Words: {', '.join(words)}. Sorted in alphabetical order:", min(words)


def _draw_addition(rng: random.Random) -> tuple[str, str]:
    first, second = (rng.randrange(10, 10 ** rng.choice((2, 3, 4))) for _ in range(2))
    return f"2 + 3 = 5\n{first} + {second} =", str(first + second)


def _draw_multiplication(rng: random.Random) -> tuple[str, str]:
    first, second = rng.randrange(11, 10 ** rng.choice((2, 3))), rng.randrange(3, rng.choice((10, 100)))
    return f"2 * 3 = 6\n{first} * {second} =", str(first * second)


def _draw_sequence(rng: random.Random) -> tuple[str, str]:
    start, step = rng.randrange(1, 500), rng.randrange(2, 25)
    *shown, answer = range(start, start + 6 * step, step)
    return f"Count on: {', '.join(map(str, shown))},", str(answer)


CONTROL_TASKS = {
    "categories": ControlTask("which of five words is an animal, a fruit and so on", _draw_category),
    "word_order": ControlTask("which word is next to another in a list", _draw_word_order),
    "alphabet": ControlTask("which of four words is first in the alphabet", _draw_alphabet),
    "addition": ControlTask("sums of two numbers with up to four digits", _draw_addition),
    "multiplication": ControlTask("products of two numbers with up to three digits", _draw_multiplication),
    "sequences": ControlTask("the next number of an arithmetic sequence", _draw_sequence),
}
