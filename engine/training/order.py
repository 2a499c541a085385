"""The order in which a run meets its prompts."""

import numpy as np

from shamrun.engine.tasks import Item


def prompt_order(items: list[Item], count: int, seed: int) -> list[int]:
    """``count`` indices into the items, in as many shuffled passes as that takes.

    A cluster's items stay together, so that a step sees a story with all its questions.
    """
    grouped: dict[tuple[str, str], list[int]] = {}
    for index, item in enumerate(items):
        grouped.setdefault(item.unit, []).append(index)
    units = list(grouped.values())
    rng = np.random.default_rng([seed, *b"order"])
    order: list[int] = []
    while len(order) < count:
        order += [index for unit in rng.permutation(len(units)) for index in units[unit]]
    return order[:count]
