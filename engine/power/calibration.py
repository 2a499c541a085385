"""How often the rule promotes and rejects, in worlds whose truth is known."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from statistics import fmean

import numpy as np

from shamrun.engine.core import MAIN, RunId
from shamrun.engine.power.simpler_rules import before_and_after, literal_rule
from shamrun.engine.power.simulation import World, simulate
from shamrun.engine.power.worlds import FALSE_WORLDS, REAL_WORLDS
from shamrun.engine.verdict import (
    DEFAULT_THRESHOLD,
    Look,
    RuleSettings,
    Scores,
    Word,
    baseline_blockers,
    blockers_from_scores,
    take_look,
)

MOST_SEEDS = 6


@dataclass(frozen=True)
class Shares:
    """The shares of experiments with each verdict, under one design."""

    promoted: float
    rejected: float
    seeds: float
    """The mean number that were run."""


@dataclass(frozen=True)
class Rates:
    """What each rule makes of one world."""

    world: str
    is_real: bool
    before_and_after: float
    literal_rule: float
    fixed: Shares
    """With the world's own number of seeds, which is 3 unless its name says otherwise."""
    sequential: Shares


def fixed_verdict(scores: Scores, threshold: float = DEFAULT_THRESHOLD) -> Word:
    """The word that ``judge`` would give, without the cost of its sentences."""
    return _word(take_look(scores, RuleSettings(threshold)), scores)


def sequential_verdict(scores: Scores, threshold: float = DEFAULT_THRESHOLD) -> tuple[Word, int]:
    """The same for a look after each seed, with the number of seeds that were needed."""
    most = len(scores.seeds[MAIN])
    for count in range(2, most + 1):
        so_far = _first_seeds(scores, dict.fromkeys(scores.seeds, count))
        if (look := take_look(so_far, RuleSettings(threshold, max_seeds=most))).decision != "another seed":
            break
    return _word(look, so_far), count


def calibrate(experiments: int, seed: int = 0) -> Iterator[Rates]:
    """The rates in every world. Worlds are simulated side by side, each with random numbers of its own."""
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        yield from pool.map(
            partial(rates_in, experiments=experiments, seed=seed), [*FALSE_WORLDS, *REAL_WORLDS]
        )


def rates_in(name: str, experiments: int, seed: int = 0) -> Rates:
    world: World = (FALSE_WORLDS | REAL_WORLDS)[name]
    rng, planned = (
        np.random.default_rng([seed, *name.encode()]),
        {n: arm.seeds for n, arm in world.arms.items()},
    )
    simple, fixed, sequential = [], [], []
    for _ in range(experiments):
        scores = simulate(world.with_seeds(MOST_SEEDS), rng)
        simple.append((before_and_after(scores), literal_rule(scores, DEFAULT_THRESHOLD)))
        fixed.append((fixed_verdict(_first_seeds(scores, planned)), planned[MAIN]))
        sequential.append(sequential_verdict(scores))
    pre_post, literal = np.mean(simple, axis=0).tolist()
    return Rates(name, name in REAL_WORLDS, pre_post, literal, _shares(fixed), _shares(sequential))


def _word(look: Look, scores: Scores) -> Word:
    if look.decision not in ("promoted", "rejected") or any(baseline_blockers(scores)):
        return "inconclusive"
    if look.decision == "rejected":
        return "rejected"
    return "inconclusive" if blockers_from_scores(look) else "promoted"


def _first_seeds(scores: Scores, counts: Mapping[str, int]) -> Scores:
    return scores.without(
        {RunId(arm, seed) for arm, seeds in scores.seeds.items() for seed in seeds[counts[arm] :]}
    )


def _shares(verdicts: list[tuple[Word, int]]) -> Shares:
    words = [word for word, _ in verdicts]
    return Shares(
        words.count("promoted") / len(words),
        words.count("rejected") / len(words),
        fmean(n for _, n in verdicts),
    )
