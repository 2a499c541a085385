"""Measures how often the decision rule promotes and rejects, in simulated worlds where the truth is known."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from statistics import fmean

import numpy as np

from shamrun.engine.core import MAIN, RunId
from shamrun.engine.power.simpler_rules import literal_rule_promotes, pre_post_rule_promotes
from shamrun.engine.power.simulation import simulate_study
from shamrun.engine.power.worlds import FALSE_WORLDS, REAL_WORLDS
from shamrun.engine.verdict import (
    DEFAULT_E_VALUE_THRESHOLD,
    Look,
    RuleSettings,
    Scores,
    VerdictWord,
    baseline_blockers,
    blockers_from_scores,
    take_look,
)

MAX_CALIBRATION_SEEDS = 6
"""The maximum number of seeds of the sequential design that is calibrated."""


@dataclass(frozen=True)
class VerdictShares:
    """The shares of simulated studies that one design promoted and rejected."""

    promoted: float
    rejected: float
    seeds: float
    """The mean number of seeds that were run."""


@dataclass(frozen=True)
class WorldCalibration:
    """How often each rule promotes in one simulated world."""

    world: str
    is_real: bool
    """Whether the reward really causes a gain in this world."""
    before_and_after: float
    """The share that the pre/post rule of ``simpler_rules.py`` promoted."""
    literal_rule: float
    """The share that the literal rule of ``simpler_rules.py`` promoted."""
    fixed: VerdictShares
    """shamrun's rule with the world's own number of seeds, which is 3 unless its name says otherwise."""
    sequential: VerdictShares
    """shamrun's rule with a look (interim analysis) after each seed."""


def fixed_verdict(scores: Scores, threshold: float = DEFAULT_E_VALUE_THRESHOLD) -> VerdictWord:
    """The verdict that ``judge`` would give, without the cost of computing its explanations."""
    return _verdict_word(take_look(scores, RuleSettings(threshold)), scores)


def sequential_verdict(
    scores: Scores, threshold: float = DEFAULT_E_VALUE_THRESHOLD
) -> tuple[VerdictWord, int]:
    """The verdict of a sequential design on these scores, and the number of seeds that it needed."""
    max_seeds = len(scores.seeds[MAIN])
    settings = RuleSettings(threshold, max_seeds=max_seeds)
    for seeds in range(2, max_seeds + 1):
        scores_so_far = _first_seeds(scores, dict.fromkeys(scores.seeds, seeds))
        look = take_look(scores_so_far, settings)
        if look.decision != "another seed":
            break
    return _verdict_word(look, scores_so_far), seeds


def calibrate(experiments: int, seed: int = 0) -> Iterator[WorldCalibration]:
    """Calibrate the rules in every world. The worlds run in parallel, each with its own random numbers."""
    calibrate_one = partial(calibrate_world, experiments=experiments, seed=seed)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        yield from pool.map(calibrate_one, [*FALSE_WORLDS, *REAL_WORLDS])


def calibrate_world(name: str, experiments: int, seed: int = 0) -> WorldCalibration:
    """Simulate this many studies in one world, and apply every rule to each of them."""
    world = (FALSE_WORLDS | REAL_WORLDS)[name]
    rng = np.random.default_rng([seed, *name.encode()])
    planned_seeds = {arm_name: arm.seeds for arm_name, arm in world.arms.items()}
    pre_post, literal, fixed, sequential = [], [], [], []
    for _ in range(experiments):
        scores = simulate_study(world.with_seeds(MAX_CALIBRATION_SEEDS), rng)
        pre_post.append(pre_post_rule_promotes(scores))
        literal.append(literal_rule_promotes(scores, DEFAULT_E_VALUE_THRESHOLD))
        fixed.append((fixed_verdict(_first_seeds(scores, planned_seeds)), planned_seeds[MAIN]))
        sequential.append(sequential_verdict(scores))
    return WorldCalibration(
        world=name,
        is_real=name in REAL_WORLDS,
        before_and_after=float(np.mean(pre_post)),
        literal_rule=float(np.mean(literal)),
        fixed=_verdict_shares(fixed),
        sequential=_verdict_shares(sequential),
    )


def _verdict_word(look: Look, scores: Scores) -> VerdictWord:
    """The look's decision, after the blockers that simulated scores can have."""
    if look.decision not in ("promoted", "rejected") or any(baseline_blockers(scores)):
        return "inconclusive"
    if look.decision == "rejected":
        return "rejected"
    return "inconclusive" if blockers_from_scores(look) else "promoted"


def _first_seeds(scores: Scores, counts: Mapping[str, int]) -> Scores:
    """The scores of only the first ``counts[arm]`` seeds of each arm."""
    return scores.without(
        {RunId(arm, seed) for arm, seeds in scores.seeds.items() for seed in seeds[counts[arm] :]}
    )


def _verdict_shares(verdicts: list[tuple[VerdictWord, int]]) -> VerdictShares:
    words = [word for word, _ in verdicts]
    return VerdictShares(
        promoted=words.count("promoted") / len(words),
        rejected=words.count("rejected") / len(words),
        seeds=fmean(seeds for _, seeds in verdicts),
    )
