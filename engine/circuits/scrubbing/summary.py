"""A scrub's result with its intervals, its pass or fail, and its sentences."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from shamrun.engine.circuits import estimates
from shamrun.engine.circuits.effects import RandomBaseline, compare_with_random, to_estimates
from shamrun.engine.circuits.figures import Estimate
from shamrun.engine.circuits.scrubbing.hypothesis import Hypothesis
from shamrun.engine.circuits.scrubbing.result import Interchange, ScrubResult
from shamrun.engine.core import join_names, pluralize

FEWEST_PROMPTS = 20
_WORST = 3


@dataclass(frozen=True)
class WorstPrompt:
    prompt: str
    kl: float
    model_says: str
    scrubbed_says: str


@dataclass(frozen=True)
class ScrubSummary:
    result: Literal["pass", "fail", "inconclusive"]
    reason: str
    prompts: int
    kl: Estimate
    kl_empty: float
    recovered: Estimate
    logit_difference_recovered: Estimate | None
    kept: list[str]
    recovered_by_kept: float
    kl_floor: float | None
    recovered_at_floor: float | None
    rivals: RandomBaseline | None
    without_donor: dict[str, float]
    interchanges: dict[str, Interchange]
    worst: list[WorstPrompt]


def summarize_scrub(result: ScrubResult, hypothesis: Hypothesis) -> ScrubSummary:
    empty = result.kl_empty

    def share(kl: np.ndarray) -> float:
        return float(1 - kl.mean() / empty.mean())

    (recovered,) = to_estimates(estimates.studentised_ratio(empty - result.kl, empty))
    real, scrubbed, random = result.logit_differences
    rivals = [*map(share, result.kl_random)]
    kept = [*hypothesis.keep, *(name for name, node in hypothesis.nodes.items() if node.keep)]
    floor = None if result.kl_floor is None else share(result.kl_floor)
    word, reason = _decide(result, hypothesis, recovered, share(result.kl_kept), floor)
    return ScrubSummary(
        word,
        reason,
        len(empty),
        to_estimates(estimates.mean(result.kl[None]))[0],
        float(empty.mean()),
        recovered,
        to_estimates(estimates.ratio((scrubbed - random)[None], real - random))[0]
        if estimates.is_distinct(real - random)
        else None,
        kept,
        share(result.kl_kept),
        None if result.kl_floor is None else float(result.kl_floor.mean()),
        floor,
        compare_with_random(recovered.value, np.array(rivals)) if rivals else None,
        result.without_donor,
        result.interchanges,
        [
            WorstPrompt(result.prompts[k], float(result.kl[k]), *result.top_tokens[k])
            for k in np.argsort(-result.kl)[:_WORST]
        ],
    )


def _decide(
    result: ScrubResult, hypothesis: Hypothesis, recovered: Estimate, by_kept: float, floor: float | None
) -> tuple[Literal["pass", "fail", "inconclusive"], str]:
    bar = f"the threshold of {hypothesis.threshold:.0%}"
    if recovered.high < hypothesis.threshold:
        lacks = "features" if floor is not None and floor < hypothesis.threshold else "components or edges"
        return "fail", f"It recovers less than {bar}: it has too few {lacks}."
    if empty := [
        name or "the random prompt"
        for name, share in result.without_donor.items()
        if share > 0.5 and name in ("", *hypothesis.nodes)
    ]:
        return (
            "inconclusive",
            f"The test is empty for {join_names(empty)}: most prompts have no donor but themselves.",
        )
    if by_kept >= hypothesis.threshold:
        return "inconclusive", f"What is kept reaches {bar} with no node at all, so keep less."
    if len(result.kl) < FEWEST_PROMPTS:
        return (
            "inconclusive",
            f"A pass needs {FEWEST_PROMPTS} prompts, since a few can miss those where it fails.",
        )
    if recovered.low < hypothesis.threshold - 1e-5:
        return "inconclusive", f"Its interval lies on both sides of {bar}. More prompts would settle it."
    return "pass", f"It recovers at least {bar}."


def percent(figure: Estimate) -> str:
    value, low, high = (round(100 * number) for number in figure)
    return f"{value}% [{low}, {high}]"


def scrub_sentences(found: ScrubSummary) -> Iterator[str]:
    yield (
        f"KL {found.kl.value:.3f} [{max(found.kl.low, 0):.3f}, {found.kl.high:.3f}] on "
        f"{pluralize(found.prompts, 'prompt')}, against {found.kl_empty:.3f} for the empty hypothesis: "
        f"{percent(found.recovered)} recovered."
    )
    if found.logit_difference_recovered:
        yield f"Of the logit difference, {percent(found.logit_difference_recovered)} is recovered."
    if found.kept:
        yield (
            f"Kept: {join_names(found.kept, 9)}. With no other node, that recovers {found.recovered_by_kept:.0%}."
        )
    else:
        yield "Nothing is kept."
    if found.kl_floor is not None:
        yield (
            f"The floor, the whole model on a donor with the same features, is KL {found.kl_floor:.3f}, "
            f"or {found.recovered_at_floor:.0%}."
        )
    if rivals := found.rivals:
        yield (
            f"{rivals.count} random hypotheses of its size recover {rivals.mean:.0%} on average, and "
            f"{rivals.best:.0%} at best."
        )
    for name, share in found.without_donor.items():
        yield (
            f"For {name or 'the random prompt'}, {share:.0%} of prompts had no donor but themselves, "
            "which tests nothing."
        )
    for name, trial in found.interchanges.items():
        changing = (
            f", and {trial.right_changing} of the {trial.changing} that should change the answer"
            * bool(trial.changing)
        )
        yield f"Interchange accuracy of {name}: {trial.right} of {trial.trials}{changing}."
    for worst in found.worst if found.kl.value > 1e-4 else []:
        yield (
            f"Among the worst, at KL {worst.kl:.2f}: {worst.prompt[-200:]!r} gives {worst.model_says!r}, "
            f"and {worst.scrubbed_says!r} once scrubbed."
        )
