"""The built-in tasks. Every name, object and colour is a single token for SmolLM2."""

import itertools
import random
from collections.abc import Callable, Iterator
from functools import cache
from importlib.resources import files
from typing import Literal, NamedTuple

from shamrun.engine.core import digest
from shamrun.engine.tasks.items import Item

Builtin = Literal["binding", "mirage", "antonyms"]
Split = Literal["train", "test"]


class _Story(NamedTuple):
    text: str
    questions: list[tuple[str, str]]
    """Each question with its answer. A story's answers are all that is admissible for it."""


def default_size(task: Builtin, split: Split) -> int:
    return len(word_list("antonyms")) if task == "antonyms" else {"train": 3000, "test": 300}[split]


def generate(task: Builtin, split: Split, count: int | None, seed: int) -> list[Item]:
    """Up to ``count`` items. Only ``antonyms``, a fixed list with no splits, can run short."""
    if task == "antonyms":
        return _antonyms()[:count]
    stories = _stories(_binding() if task == "binding" else _mirage(), split, seed)
    items = (
        Item(
            id=f"s{number}q{k}",
            prompt=f"{story.text} {question}",
            answers=(answer,),
            choices=tuple(choice for _, choice in story.questions),
            cluster=f"s{number}",
        )
        for number, story in enumerate(stories)
        for k, (question, answer) in enumerate(story.questions)
    )
    return list(itertools.islice(items, count or default_size(task, split)))


def _stories(draw: Callable[[random.Random], _Story], split: Split, seed: int) -> Iterator[_Story]:
    """Distinct stories. A story's hash puts it in one split for good, so the splits never meet."""
    rng = random.Random(f"{split} {seed}")
    seen = set()
    while True:
        story = draw(rng)
        if int(digest(story.text), 16) % 2 == (split == "test") and story.text not in seen:
            seen.add(story.text)
            yield story


def _binding() -> Callable[[random.Random], _Story]:
    names, objects = word_list("names"), word_list("objects")

    def draw(rng: random.Random) -> _Story:
        owned = list(zip(rng.sample(names, 3), rng.sample(objects, 3), strict=True))
        # The first token of a text draws attention that hides it, so "Today" goes before the first name.
        text = "Today " + " ".join(f"{name} has the {thing}." for name, thing in owned)
        return _Story(text, [(f"The {thing} belongs to", name) for name, thing in owned])

    return draw


def _mirage() -> Callable[[random.Random], _Story]:
    names, objects, colours = word_list("names"), word_list("objects"), word_list("colours")

    def draw(rng: random.Random) -> _Story:
        owned = list(zip(rng.sample(names, 2), rng.sample(objects, 2), rng.sample(colours, 2), strict=True))
        sentences = [f"{name} has the {thing}." for name, thing, _ in owned]
        sentences += [f"The {thing} is {colour}." for _, thing, colour in rng.sample(owned, 2)]
        return _Story(
            " ".join(sentences), [(f"{name}'s item is colored", colour) for name, _, colour in owned]
        )

    return draw


def _antonyms() -> list[Item]:
    rows = (line.split() for line in word_list("antonyms"))
    return [Item(id=word, prompt=f"The opposite of {word} is", answers=tuple(rest)) for word, *rest in rows]


@cache
def word_list(name: str) -> list[str]:
    return (files("shamrun.assets") / f"{name}.txt").read_text(encoding="utf-8").splitlines()
