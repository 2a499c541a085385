"""Telling an amplified circuit from a changed one, on made-up patching results."""

import numpy as np
import pytest

from shamrun.engine.circuits.patching.change import compare_circuits, subtract_maps
from shamrun.engine.circuits.patching.result import PatchResult

SITES = [f"L{layer}H{head}" for layer in range(10) for head in range(10)]
CIRCUIT = {"L3H1": 0.5, "L7H2": 0.4}


def result(gap, shares, seed, noise=0.05):
    rng = np.random.default_rng(seed)
    gaps = gap * rng.normal(1, 0.3, 24)
    effects = np.outer([shares.get(site, 0) for site in SITES], gaps) + abs(gap) * rng.normal(
        0, noise, (100, 24)
    )
    return PatchResult.model_construct(clean=gaps, corrupted=np.zeros(24), sites=SITES, effects=effects)


def seeds(gap, shares, first_seed=1):
    return [result(gap * (1 + k / 10), shares, first_seed + k) for k in range(3)]


@pytest.mark.parametrize(
    ("base", "trained", "expected"),
    [
        (result(0.6, CIRCUIT, 0), CIRCUIT, "amplified"),
        (result(0.6, CIRCUIT, 0), {"L3H1": 0.5, "L9H9": 0.4}, "changed"),
        (result(0.6, {}, 0, noise=3), CIRCUIT, "unclear"),
        (result(-3, CIRCUIT, 0), CIRCUIT, "changed"),
        (result(0, CIRCUIT, 0), CIRCUIT, "no reference"),
    ],
)
def test_it_says_which_it_is(base, trained, expected):
    assert compare_circuits(seeds(15, trained), [base], "the base model").change == expected


def test_only_the_shares_single_out_the_change():
    base, trained = [result(0.6, CIRCUIT, 0)], seeds(15, CIRCUIT | {"L9H9": 0.3})
    assert subtract_maps(trained, base, by_position=False, as_shares=True).significant == {"L9H9"}
    assert {*CIRCUIT, "L9H9"} <= subtract_maps(trained, base, by_position=False, as_shares=False).significant


def test_a_larger_gap_is_seldom_called_a_change():
    calls = [
        compare_circuits(
            seeds(15, CIRCUIT, 10 * k + 1), [result(0.6, CIRCUIT, 10 * k, noise=0.3)], "base"
        ).change
        for k in range(100)
    ]
    assert calls.count("changed") <= 15 and calls.count("amplified") >= 75
