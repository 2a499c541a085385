"""Generated tasks that can serve as a negative control. They differ in subject and in difficulty.

Each function draws one prompt with its answer, which is the first word of a right completion. A prompt
may start with a solved example, so that a model answers at once.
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
    chance: float = 0.0
    """The score of a guess among the prompt's words. A control needs more, or it measures no skill."""


@cache
def _categories() -> dict[str, list[str]]:
    lines = (line.partition(": ") for line in word_list("categories"))
    return {name: words.split() for name, _, words in lines}


def _unrelated_words(rng: random.Random, count: int) -> dict[str, str]:
    """One word from each of several categories, by the category."""
    return {name: rng.choice(_categories()[name]) for name in rng.sample(sorted(_categories()), count)}


def _draw_category(rng: random.Random) -> tuple[str, str]:
    words = _unrelated_words(rng, 4)
    category = rng.choice(list(words))
    example = "Which is a tree: spoon, oak, cloud, shoe? Answer: oak"
    return f"{example}\nWhich is {category}: {', '.join(words.values())}? Answer:", words[category]


def _draw_word_order(rng: random.Random) -> tuple[str, str]:
    words = list(_unrelated_words(rng, 6).values())
    place = rng.randrange(1, len(words))
    side, given, answer = rng.choice([("After", place - 1, place), ("Before", place, place - 1)])
    example = "spoon oak cloud shoe. After oak comes cloud. Before oak comes spoon."
    return f"{example}\n{' '.join(words)}. {side} {words[given]} comes", words[answer]


def _draw_alphabet(rng: random.Random) -> tuple[str, str]:
    words = [word.lower() for word in _unrelated_words(rng, 4).values()]
    example = "Words: spoon, oak, cloud, shoe. In alphabetical order: cloud, oak, shoe, spoon."
    return f"{example}\nWords: {', '.join(words)}. In alphabetical order:", min(words)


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
    "categories": ControlTask("which of four words is an animal, a fruit and so on", _draw_category, 1 / 4),
    "word_order": ControlTask("which word is next to another in a list", _draw_word_order, 1 / 5),
    "alphabet": ControlTask("which of four words is first in the alphabet", _draw_alphabet, 1 / 4),
    "addition": ControlTask("sums of two numbers with up to four digits", _draw_addition),
    "multiplication": ControlTask("products of two numbers with up to three digits", _draw_multiplication),
    "sequences": ControlTask("the next number of an arithmetic sequence", _draw_sequence),
}
