"""Summarizes a scrub: its estimates with intervals, whether the hypothesis passes, and sentences about it.

Every KL is from the model's next-token distribution. The share that a hypothesis recovers is 1 minus the
ratio of its KL to that of the empty hypothesis, which is the model on a random prompt. A donor is another
prompt, whose activations replace a prompt's own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from shamrun.engine.circuits import estimates
from shamrun.engine.circuits.effects import RandomBaseline, compare_with_random, to_estimates
from shamrun.engine.circuits.estimate_type import Estimate
from shamrun.engine.circuits.scrubbing.hypothesis import Hypothesis
from shamrun.engine.circuits.scrubbing.result import InterchangeCounts, ScrubResult
from shamrun.engine.core import join_names, pluralize

ScrubDecision = Literal["pass", "fail", "inconclusive"]
MIN_PROMPTS_TO_PASS = 20
_WORST_PROMPT_COUNT = 3


@dataclass(frozen=True)
class WorstPrompt:
    """One of the prompts with the largest KL, and its likeliest next token before and after scrubbing."""

    prompt: str
    kl: float
    model_says: str
    scrubbed_says: str


@dataclass(frozen=True)
class ScrubSummary:
    """A scrub's result, averaged over its prompts."""

    result: ScrubDecision
    reason: str
    prompts: int
    kl: Estimate
    kl_empty: float
    recovered: Estimate
    logit_difference_recovered: Estimate | None
    """``None`` if the logit difference is not clearly different on a random prompt."""
    kept: list[str]
    """The kinds of components and the nodes that the hypothesis leaves unscrubbed."""
    recovered_by_kept: float
    """The share that those recover by themselves."""
    kl_floor: float | None
    """The KL to the whole model on a donor that agrees on all features. ``None`` without features."""
    recovered_at_floor: float | None
    random_baseline: RandomBaseline | None
    """The shares that random hypotheses of the same size recover."""
    without_donor: dict[str, float]
    """By node, the share of its draws that found no donor. The empty name stands for the random prompts."""
    interchanges: dict[str, InterchangeCounts]
    worst: list[WorstPrompt]


def summarize_scrub(result: ScrubResult, hypothesis: Hypothesis) -> ScrubSummary:
    """Compute a scrub's estimates, and decide whether the hypothesis passes."""
    kl_empty = result.kl_empty

    def share_recovered(kl: np.ndarray) -> float:
        return float(1 - kl.mean() / kl_empty.mean())

    (recovered,) = to_estimates(estimates.studentised_ratio(kl_empty - result.kl, kl_empty))
    recovered_by_kept = share_recovered(result.kl_kept)
    recovered_at_floor = None if result.kl_floor is None else share_recovered(result.kl_floor)
    random_shares = [share_recovered(kl) for kl in result.kl_random]
    decision, reason = _decide(result, hypothesis, recovered, recovered_by_kept, recovered_at_floor)
    return ScrubSummary(
        result=decision,
        reason=reason,
        prompts=len(kl_empty),
        kl=to_estimates(estimates.mean(result.kl[None]))[0],
        kl_empty=float(kl_empty.mean()),
        recovered=recovered,
        logit_difference_recovered=_logit_difference_recovered(result),
        kept=[*hypothesis.keep, *(name for name, node in hypothesis.nodes.items() if node.keep)],
        recovered_by_kept=recovered_by_kept,
        kl_floor=None if result.kl_floor is None else float(result.kl_floor.mean()),
        recovered_at_floor=recovered_at_floor,
        random_baseline=compare_with_random(recovered.value, np.array(random_shares))
        if random_shares
        else None,
        without_donor=result.without_donor,
        interchanges=result.interchanges,
        worst=_worst_prompts(result),
    )


def _logit_difference_recovered(result: ScrubResult) -> Estimate | None:
    model, scrubbed, empty = result.logit_differences
    if not estimates.differs_from_zero(model - empty):
        return None
    return to_estimates(estimates.ratio((scrubbed - empty)[None], model - empty))[0]


def _worst_prompts(result: ScrubResult) -> list[WorstPrompt]:
    worst = []
    for index in np.argsort(-result.kl)[:_WORST_PROMPT_COUNT]:
        model_token, scrubbed_token = result.top_tokens[index]
        worst.append(
            WorstPrompt(
                prompt=result.prompts[index],
                kl=float(result.kl[index]),
                model_says=model_token,
                scrubbed_says=scrubbed_token,
            )
        )
    return worst


def _decide(
    result: ScrubResult,
    hypothesis: Hypothesis,
    recovered: Estimate,
    recovered_by_kept: float,
    recovered_at_floor: float | None,
) -> tuple[ScrubDecision, str]:
    """Whether the hypothesis passes, and why."""
    threshold = hypothesis.threshold
    the_threshold = f"the threshold of {threshold:.0%}"
    if recovered.high < threshold:
        floor_fails_too = recovered_at_floor is not None and recovered_at_floor < threshold
        missing = "features" if floor_fails_too else "components or edges"
        return "fail", f"It recovers less than {the_threshold}: it has too few {missing}."
    untested = [
        name or "the random prompt"
        for name, share in result.without_donor.items()
        if share > 0.5 and name in ("", *hypothesis.nodes)
    ]
    if untested:
        return (
            "inconclusive",
            f"Nothing was tested for {join_names(untested)}: most prompts have no other prompt to swap with.",
        )
    if recovered_by_kept >= threshold:
        return "inconclusive", f"The kept components reach {the_threshold} without any node, so keep less."
    if len(result.kl) < MIN_PROMPTS_TO_PASS:
        return (
            "inconclusive",
            f"A pass needs {MIN_PROMPTS_TO_PASS} prompts, since fewer can miss the cases where it fails.",
        )
    if recovered.low < threshold - 1e-5:
        return "inconclusive", f"Its interval includes {the_threshold}. More prompts would decide it."
    return "pass", f"It recovers at least {the_threshold}."


def format_percent_estimate(estimate: Estimate) -> str:
    """Format a share and its interval as percentages, such as ``84% [81, 87]``."""
    value, low, high = (round(100 * number) for number in estimate)
    return f"{value}% [{low}, {high}]"


def scrub_sentences(summary: ScrubSummary) -> Iterator[str]:
    """Sentences about a scrub: what it recovers, its baselines, and its results per node and prompt."""
    yield (
        f"KL {summary.kl.value:.3f} [{max(summary.kl.low, 0):.3f}, {summary.kl.high:.3f}] on "
        f"{pluralize(summary.prompts, 'prompt')}, against {summary.kl_empty:.3f} for the empty hypothesis: "
        f"{format_percent_estimate(summary.recovered)} recovered."
    )
    if summary.logit_difference_recovered:
        percentage = format_percent_estimate(summary.logit_difference_recovered)
        yield f"Of the logit difference, {percentage} is recovered."
    yield from _baseline_sentences(summary)
    for name, share in summary.without_donor.items():
        yield (
            f"For {name or 'the random prompt'}, {share:.0%} of prompts had no other prompt to swap with, "
            "so they test nothing."
        )
    for name, counts in summary.interchanges.items():
        sentence = f"Interchange accuracy of {name}: {counts.right} of {counts.trials}"
        if counts.changing:
            sentence += (
                f", and {counts.right_changing} of the {counts.changing} that should change the answer"
            )
        yield f"{sentence}."
    if summary.kl.value > 1e-4:
        for worst in summary.worst:
            yield (
                f"Among the worst, at KL {worst.kl:.2f}: {worst.prompt[-200:]!r} gives {worst.model_says!r}, "
                f"and {worst.scrubbed_says!r} once scrubbed."
            )


def _baseline_sentences(summary: ScrubSummary) -> Iterator[str]:
    if summary.kept:
        yield (
            f"Kept: {join_names(summary.kept, 9)}. With no other node, that recovers "
            f"{summary.recovered_by_kept:.0%}."
        )
    else:
        yield "Nothing is kept."
    if summary.kl_floor is not None:
        yield (
            f"The floor (the whole model on another prompt with the same features) is KL "
            f"{summary.kl_floor:.3f}, which recovers {summary.recovered_at_floor:.0%}."
        )
    if baseline := summary.random_baseline:
        yield (
            f"{baseline.count} random hypotheses of the same size recover {baseline.mean:.0%} on average, "
            f"and {baseline.best:.0%} at best."
        )
