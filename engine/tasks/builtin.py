"""Generates the items of the built-in tasks. Every name, object and colour is a single token for SmolLM2."""

import itertools
import random
from collections.abc import Callable, Iterator
from functools import cache
from importlib.resources import files
from typing import Literal, NamedTuple

from shamrun.engine.core import digest
from shamrun.engine.tasks.items import Item

BuiltinTask = Literal["binding", "mirage", "antonyms"]
Split = Literal["train", "test"]
_DEFAULT_ITEM_COUNTS = {"train": 3000, "test": 300}


class _Story(NamedTuple):
    """A few sentences, and the questions that can be asked about them."""

    text: str
    questions: list[tuple[str, str]]
    """Each question with its answer. These answers are the only admissible ones for the story."""


def default_item_count(task: BuiltinTask, split: Split) -> int:
    """The number of items in a built-in task when the protocol gives none."""
    if task == "antonyms":
        return len(word_list("antonyms"))
    return _DEFAULT_ITEM_COUNTS[split]


def generate_items(task: BuiltinTask, split: Split, count: int | None, seed: int) -> list[Item]:
    """Generate at most ``count`` items of a built-in task.

    Only ``antonyms`` can have fewer, because it is a fixed list. It has no splits.
    """
    if task == "antonyms":
        return _antonym_items()[:count]
    draw_story = _draw_binding_story if task == "binding" else _draw_mirage_story
    items = (
        Item(
            id=f"s{story_number}q{question_number}",
            prompt=f"{story.text} {question}",
            answers=(answer,),
            choices=tuple(choice for _, choice in story.questions),
            cluster=f"s{story_number}",
        )
        for story_number, story in enumerate(_distinct_stories(draw_story, split, seed))
        for question_number, (question, answer) in enumerate(story.questions)
    )
    return list(itertools.islice(items, count or default_item_count(task, split)))


def _distinct_stories(
    draw_story: Callable[[random.Random], _Story], split: Split, seed: int
) -> Iterator[_Story]:
    """Yield distinct stories without end. A story's hash decides its split, so the splits never overlap."""
    rng = random.Random(f"{split} {seed}")
    seen_texts = set()
    while True:
        story = draw_story(rng)
        story_split = "test" if int(digest(story.text), 16) % 2 else "train"
        if story_split == split and story.text not in seen_texts:
            seen_texts.add(story.text)
            yield story


def _draw_binding_story(rng: random.Random) -> _Story:
    names = rng.sample(word_list("names"), 3)
    objects = rng.sample(word_list("objects"), 3)
    facts = list(zip(names, objects, strict=True))
    # The first token of a text is an attention sink, which hides its content. So no name may come first.
    text = "Today " + " ".join(f"{name} has the {thing}." for name, thing in facts)
    return _Story(text, [(f"The {thing} belongs to", name) for name, thing in facts])


def _draw_mirage_story(rng: random.Random) -> _Story:
    names = rng.sample(word_list("names"), 2)
    objects = rng.sample(word_list("objects"), 2)
    colours = rng.sample(word_list("colours"), 2)
    facts = list(zip(names, objects, colours, strict=True))
    sentences = [f"{name} has the {thing}." for name, thing, _ in facts]
    sentences += [f"The {thing} is {colour}." for _, thing, colour in rng.sample(facts, 2)]
    questions = [(f"{name}'s item is colored", colour) for name, _, colour in facts]
    return _Story(" ".join(sentences), questions)


def _antonym_items() -> list[Item]:
    rows = (line.split() for line in word_list("antonyms"))
    return [
        Item(id=word, prompt=f"The opposite of {word} is", answers=tuple(opposites))
        for word, *opposites in rows
    ]


@cache
def word_list(name: str) -> list[str]:
    """The lines of the file ``assets/NAME.txt``."""
    return (files("shamrun.assets") / f"{name}.txt").read_text(encoding="utf-8").splitlines()
