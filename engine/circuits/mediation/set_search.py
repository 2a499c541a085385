"""Searches for a small set of components that carries most of the gap between two models."""

from collections.abc import Callable

import numpy as np

from shamrun.engine.circuits.components import Component, PatchSet
from shamrun.engine.circuits.mediation.description import REQUIRED_SHARE

MeasureShares = Callable[[list[PatchSet]], np.ndarray]
"""Gives the share of the gap that each of several sets carries."""
_MAX_PRUNING_ROUNDS = 3


def find_smallest_set(ranked: list[Component], measure_shares: MeasureShares) -> PatchSet | None:
    """Find a small set that carries the required share, or ``None``. A smaller one may exist.

    The search takes the shortest prefix of the ranking that is enough, then drops unneeded members.
    """
    chosen = _shortest_sufficient_prefix(ranked, measure_shares) if ranked else None
    if chosen is None:
        return None
    for _ in range(_MAX_PRUNING_ROUNDS):
        if len(chosen) == 1:
            break
        shares_without = measure_shares([frozenset(chosen) - {component} for component in chosen])
        can_drop_one = shares_without.max() >= REQUIRED_SHARE
        if not can_drop_one:
            break
        most_needed_first = [chosen[index] for index in np.argsort(shares_without, kind="stable")]
        pruned = _shortest_sufficient_prefix(most_needed_first, measure_shares)
        if pruned is None:
            break
        chosen = pruned
    return frozenset(chosen)


def _shortest_sufficient_prefix(
    ranked: list[Component], measure_shares: MeasureShares
) -> list[Component] | None:
    """The shortest prefix that was found to carry the required share, or ``None``.

    One round tries sizes on a coarse grid. A second tries sizes between the last failure and first success.
    """
    too_small = 0
    large_enough: int | None = None
    grid = np.geomspace(1, len(ranked), 10)
    for _ in range(2):
        sizes = sorted({round(size) for size in grid})
        shares = measure_shares([frozenset(ranked[:size]) for size in sizes])
        for size, is_enough in zip(sizes, shares >= REQUIRED_SHARE, strict=True):
            if is_enough:
                large_enough = size
                break
            too_small = size
        if large_enough is None or large_enough == too_small + 1:
            break
        grid = np.linspace(too_small + 1, large_enough - 1, 6)
    return ranked[:large_enough] if large_enough else None
