"""Generates the items of the built-in tasks. The stories' words are single tokens for SmolLM2."""

import itertools
import random
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from shamrun.engine.core import digest
from shamrun.engine.tasks.control_tasks import CONTROL_ITEMS, CONTROL_TASKS
from shamrun.engine.tasks.items import Item
from shamrun.engine.tasks.word_lists import word_list

# pydantic validates against the names, but mypy cannot read a computed Literal.
if TYPE_CHECKING:
    BuiltinTask = str
else:
    BuiltinTask = Literal["binding", "mirage", "antonyms", *CONTROL_TASKS]
Split = Literal["train", "test"]
_DEFAULT_ITEM_COUNTS = {"train": 3000, "test": 300}
_MAX_MISSES = 1000
"""A task counts as used up after this many draws in a row that give nothing new."""


class _Story(NamedTuple):
    """A few sentences, and the questions that can be asked about them."""

    text: str
    questions: list[tuple[str, str]]
    """Each question with its answer. These answers are the only admissible ones for the story."""


def default_item_count(task: BuiltinTask, split: Split) -> int:
    """The number of items in a built-in task when the protocol gives none."""
    if task == "antonyms":
        return len(word_list("antonyms"))
    return CONTROL_ITEMS if task in CONTROL_TASKS and split == "test" else _DEFAULT_ITEM_COUNTS[split]


def generate_items(task: BuiltinTask, split: Split, count: int | None, seed: int) -> list[Item]:
    """Generate at most ``count`` items of a built-in task.

    A task with few possible items gives fewer. ``antonyms`` is a fixed list, and has no splits.
    """
    if task == "antonyms":
        return _antonym_items()[:count]
    if task in CONTROL_TASKS:
        return list(
            itertools.islice(_control_items(task, split, seed), count or default_item_count(task, split))
        )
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


def _control_items(task: str, split: Split, seed: int) -> Iterator[Item]:
    def draw(rng: random.Random) -> _Story:
        prompt, answer = CONTROL_TASKS[task].draw(rng)
        return _Story(prompt, [("", answer)])

    for number, story in enumerate(_distinct_stories(draw, split, seed)):
        yield Item(id=f"q{number}", prompt=story.text, answers=(story.questions[0][1],))


def _distinct_stories(
    draw_story: Callable[[random.Random], _Story], split: Split, seed: int
) -> Iterator[_Story]:
    """Yield distinct stories while any are left. A story's hash decides its split, so none is in both."""
    rng = random.Random(f"{split} {seed}")
    seen_texts = set()
    misses = 0
    while misses < _MAX_MISSES:
        story = draw_story(rng)
        misses += 1
        story_split = "test" if int(digest(story.text), 16) % 2 else "train"
        if story_split == split and story.text not in seen_texts:
            seen_texts.add(story.text)
            misses = 0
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
