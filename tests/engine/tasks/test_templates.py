"""Variants of a template are found, and ordinary items are left alone."""

import gzip
import json
import random

import pytest

from shamrun.engine.tasks.builtin import generate_items
from shamrun.engine.tasks.items import Item
from shamrun.engine.tasks.templates import find_templates

WORDS = sorted({item.answers[0].lower() for item in generate_items("antonyms", "test", None, 0)})


def items_of(templates, variants):
    rng, items = random.Random(0), []
    for template in range(templates):
        words = rng.sample(WORDS, 24)
        for k in range(variants):
            name, thing = rng.choice(["Ann", "Bob", "Eve"]), rng.choice(WORDS)
            text = f"Solve this. {name} has {rng.randint(1, 999)} {thing} {' '.join(words)}? Show your work."
            items.append(Item(id=f"{template}-{k}", prompt=text, answers=("1",)))
    return items


@pytest.mark.parametrize(("templates", "are_clusters"), [(4, False), (30, True)])
def test_variants_with_other_names_numbers_and_things_are_found(templates, are_clusters):
    detected = find_templates(items_of(templates, 10))
    assert (detected.count, detected.are_clusters) == (templates, are_clusters)
    assert (
        len({(name.split("-")[0], family) for name, family in detected.template_by_item.items()}) == templates
    )


def test_one_template_distinct_items_and_declared_clusters_give_no_templates():
    sums = [Item(id=str(k), prompt=f"What is {k} + {3 * k}?", answers=("1",)) for k in range(200)]
    declared = [item.model_copy(update={"cluster": "one"}) for item in items_of(30, 10)]
    assert [*map(find_templates, (sums, items_of(300, 1), declared))] == [None] * 3


def test_gsm8k_has_no_templates(outside):
    (file,) = outside.glob("reference/outside/datasets/gsm8k_test*")
    rows = map(json.loads, gzip.decompress(file.read_bytes()).splitlines())
    assert (
        find_templates([Item(id=str(k), prompt=row["question"], answers=()) for k, row in enumerate(rows)])
        is None
    )
