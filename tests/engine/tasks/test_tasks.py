import re

import pytest

from shamrun.engine.tasks.builtin import generate_items
from shamrun.engine.tasks.graders import grade_item
from shamrun.engine.tasks.items import Item, items_from_jsonl, items_to_jsonl
from shamrun.engine.tasks.overlap import overlapping_items

CLOSED = Item(id="a", prompt="p", answers=("Mary",), choices=("Tom", "Mary"))
OPEN = Item(id="b", prompt="p", answers=("unhappy", "sad"))


@pytest.mark.parametrize(
    ("item", "completion", "finished", "status"),
    [
        (CLOSED, " Mary", False, "right"),
        (CLOSED, ' "MARY", not Tom', True, "right"),
        (CLOSED, " Tom and Mary", False, "wrong"),
        (CLOSED, " Maryland", True, "unparsed"),
        (CLOSED, " the", False, "unparsed"),
        (CLOSED, " Mar", False, "cut_off"),
        (CLOSED, " Mar", True, "unparsed"),
        (CLOSED, " Mar is", False, "unparsed"),
        (CLOSED, "\n", False, "cut_off"),
        (CLOSED, "", True, "unparsed"),
        (OPEN, " sad", False, "right"),
        (OPEN, " glad", False, "wrong"),
        (OPEN, " un", False, "cut_off"),
    ],
)
def test_grading(item, completion, finished, status):
    assert grade_item(item, completion, finished) == (float(status == "right"), status)


def test_binding_answers_follow_from_the_story():
    for item in generate_items("binding", "test", 90, 0):
        thing = re.search(r"The (\w+) belongs to$", item.prompt)[1]
        assert f"{item.answers[0]} has the {thing}." in item.prompt
        assert item.choices == tuple(re.findall(r"(\w+) has", item.prompt))


def test_mirage_answers_follow_from_the_story_and_not_from_position():
    first = []
    for item in generate_items("mirage", "test", 400, 0)[::2]:
        name = re.search(r"(\w+)'s item", item.prompt)[1]
        thing = re.search(rf"{name} has the (\w+)", item.prompt)[1]
        assert f"The {thing} is {item.answers[0]}." in item.prompt
        first.append(re.search(r"is (\w+)\.", item.prompt)[1] == item.answers[0])
    assert 0.4 < sum(first) / len(first) < 0.6


@pytest.mark.parametrize("task", ["binding", "mirage"])
def test_items_are_distinct_repeatable_and_apart_from_training(task):
    test = generate_items(task, "test", 9000, 0)
    assert len({item.prompt for item in test}) == len({item.id for item in test}) == 9000
    assert generate_items(task, "test", 30, 0) == test[:30] != generate_items(task, "test", 30, 1)
    assert overlapping_items(test, generate_items(task, "train", 30_000, 0)) == []


def test_overlap_ignores_spacing_and_case():
    item = Item(id="a", prompt="The  cup\nbelongs to", answers=("x",))
    assert overlapping_items([item, OPEN], [Item(id="b", prompt="the cup belongs to ", answers=("y",))]) == [
        item
    ]


def test_storage_keeps_any_text():
    items = [CLOSED, Item(id="c", prompt="a\u2028b\n{c}\x85", answers=("é",), cluster="k")]
    assert items_from_jsonl(items_to_jsonl(items)) == items
