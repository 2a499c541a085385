"""The order in which a run trains on its prompts."""

import numpy as np

from shamrun.engine.tasks import Item


def prompt_order(items: list[Item], count: int, seed: int) -> list[int]:
    """The indices of the ``count`` items to train on, from as many shuffled epochs as that takes.

    The items of a cluster stay together, so that a step sees, for example, a story with all its questions.
    """
    indices_by_cluster: dict[tuple[str, str], list[int]] = {}
    for index, item in enumerate(items):
        indices_by_cluster.setdefault(item.unit, []).append(index)
    clusters = list(indices_by_cluster.values())
    rng = np.random.default_rng([seed, *b"order"])
    order: list[int] = []
    while len(order) < count:
        for cluster in rng.permutation(len(clusters)):
            order += clusters[cluster]
    return order[:count]
