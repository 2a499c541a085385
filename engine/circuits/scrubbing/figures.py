"""The estimates of a scrub, from the prompts that had a donor for every draw.

A hypothesis explains a share of what the kept components do not give by themselves. For behaviour, that is
the logit difference between theirs and the model's. For KL, it is their divergence from the model.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from shamrun.engine.circuits import estimates
from shamrun.engine.circuits.effects import RandomBaseline, compare_with_random, to_estimates
from shamrun.engine.circuits.estimate_type import Estimate
from shamrun.engine.circuits.scrubbing.hypothesis import ScrubMeasure
from shamrun.engine.circuits.scrubbing.result import NodeTestScores, ScrubResult

MIN_NODE_SHARE = 0.02
"""A node or a feature makes a difference only if removing it moves the explained share by this much."""
NEGLIGIBLE_SHARE = 0.05
"""Otherwise it makes no difference, if its interval lies within this distance of zero."""
NodeStatus = Literal["needed", "no difference", "better without", "unclear"]
_WORST_PROMPT_COUNT = 3
_NEGLIGIBLE_KL = 1e-5


class NodeTest(NamedTuple):
    """What happens to the explained share without one node, or without one feature of a node."""

    node: str
    feature: str | None
    loss: Estimate
    status: NodeStatus

    def __str__(self) -> str:
        return f"the feature {self.feature} of {self.node}" if self.feature else f"the node {self.node}"


@dataclass(frozen=True)
class MeasureFigures:
    """A scrub's estimates on one measure."""

    explained: Estimate | None
    """``None`` if the kept components leave nothing to explain."""
    kept_alone: float | None
    """The kept components' share of what a random prompt loses. ``None`` if it loses nothing."""
    random_baseline: RandomBaseline | None
    """The shares that random hypotheses of the same size explain."""
    node_tests: list[NodeTest]


@dataclass(frozen=True)
class WorstPrompt:
    """One of the prompts with the largest KL, and its likeliest next token before and after scrubbing."""

    prompt: str
    kl: float
    model_says: str
    scrubbed_says: str


@dataclass(frozen=True)
class ScrubFigures:
    """A scrub's estimates. A share that is ``recovered`` is measured from a random prompt."""

    kl: Estimate
    kl_empty: float
    recovered: Estimate
    logit_difference_recovered: Estimate | None
    """``None`` if the logit difference is not clearly different on a random prompt."""
    recovered_by_kept: float
    kl_floor: float | None
    """The KL to the whole model on a donor that agrees on all features. ``None`` without features."""
    recovered_at_floor: float | None
    random_baseline: RandomBaseline | None
    """The shares of the KL that random hypotheses of the same size recover."""
    answers_explained: Estimate | None
    """The explained share of the prompts on which the answer is preferred to the distractor."""
    measures: dict[ScrubMeasure, MeasureFigures]
    worst: list[WorstPrompt]


def compute_figures(result: ScrubResult) -> ScrubFigures | None:
    """A scrub's estimates, or ``None`` if too few of its prompts had donors."""
    scored = np.array(result.has_donors or [True] * len(result.kl))
    if scored.sum() < 2 or result.kl_empty[scored].mean() < _NEGLIGIBLE_KL:
        return None
    kl, kl_empty = result.kl[scored], result.kl_empty[scored]
    model, scrubbed, empty = result.logit_differences[:3, scored]
    recovered = _kl_share(kl, kl_empty)
    kl_floor = recovered_at_floor = None
    if result.kl_floor is not None and (has_floor := scored & np.isfinite(result.kl_floor)).any():
        kl_floor = float(result.kl_floor[has_floor].mean())
        recovered_at_floor = 1 - kl_floor / float(result.kl_empty[has_floor].mean())
    measures: dict[ScrubMeasure, MeasureFigures] = {"kl": _kl_figures(result, scored)}
    answers_explained = None
    if result.random_logit_differences is not None:
        kept = result.logit_differences[3, scored]
        random_hypotheses = result.random_logit_differences[:, scored]
        tests = [(test, scrubbed - test.logit_difference[scored]) for test in result.node_tests or []]
        explained = _share(scrubbed - kept, model - kept)
        kept_alone = _share(kept - empty, model - empty)
        measures["behaviour"] = MeasureFigures(
            explained=explained,
            kept_alone=kept_alone.value if kept_alone else None,
            random_baseline=_compare(explained, random_hypotheses - kept, model - kept),
            node_tests=_node_tests(tests, model - kept, explained),
        )
        prefers = (result.logit_differences[:, scored] > 0).astype(float)
        answers_explained = _share(prefers[1] - prefers[3], prefers[0] - prefers[3])
    return ScrubFigures(
        kl=to_estimates(estimates.mean(kl[None]))[0],
        kl_empty=float(kl_empty.mean()),
        recovered=recovered,
        logit_difference_recovered=_share(scrubbed - empty, model - empty),
        recovered_by_kept=float(1 - result.kl_kept[scored].mean() / kl_empty.mean()),
        kl_floor=kl_floor,
        recovered_at_floor=recovered_at_floor,
        random_baseline=_compare(recovered, kl_empty - result.kl_random[:, scored], kl_empty),
        answers_explained=answers_explained,
        measures=measures,
        worst=_worst_prompts(result, scored),
    )


def _kl_figures(result: ScrubResult, scored: np.ndarray) -> MeasureFigures:
    kl, kept = result.kl[scored], result.kl_kept[scored]
    explained = _kl_share(kl, kept) if kept.mean() > _NEGLIGIBLE_KL else None
    tests = [(test, test.kl[scored] - kl) for test in result.node_tests or []]
    return MeasureFigures(
        explained=explained,
        kept_alone=float(1 - kept.mean() / result.kl_empty[scored].mean()),
        random_baseline=_compare(explained, kept - result.kl_random[:, scored], kept),
        node_tests=_node_tests(tests, kept, explained),
    )


def _kl_share(kl: np.ndarray, baseline: np.ndarray) -> Estimate:
    return to_estimates(estimates.studentised_ratio(baseline - kl, baseline))[0]


def _share(effects: np.ndarray, gap: np.ndarray) -> Estimate | None:
    return to_estimates(estimates.ratio(effects[None], gap))[0] if estimates.differs_from_zero(gap) else None


def _compare(share: Estimate | None, random_effects: np.ndarray, gap: np.ndarray) -> RandomBaseline | None:
    if share is None or not len(random_effects):
        return None
    return compare_with_random(share.value, random_effects.mean(axis=1) / gap.mean())


def _node_tests(
    losses: list[tuple[NodeTestScores, np.ndarray]], gap: np.ndarray, explained: Estimate | None
) -> list[NodeTest]:
    """Judge each test by its loss on each prompt. A feature that is needed settles a doubt about its node."""
    if explained is None:
        return []
    tests = [_node_test(test, loss, gap, explained) for test, loss in losses]
    needed = {test.node for test in tests if test.status == "needed"}
    return [
        test._replace(status="needed")
        if test.node in needed and not test.feature and test.status == "unclear"
        else test
        for test in tests
    ]


def _node_test(test: NodeTestScores, losses: np.ndarray, gap: np.ndarray, explained: Estimate) -> NodeTest:
    """Judge one test. A node is needed unless the share is clearly nearer to the model's without it."""
    (loss,) = to_estimates(estimates.ratio(losses[None], gap))
    further_without = abs(explained.value - loss.value - 1) - abs(explained.value - 1)
    status: NodeStatus
    if abs(loss.value) < MIN_NODE_SHARE or not estimates.differs_from_zero(losses):
        status = "no difference" if max(-loss.low, loss.high) < NEGLIGIBLE_SHARE else "unclear"
    elif further_without > (-NEGLIGIBLE_SHARE if loss.value > 0 else MIN_NODE_SHARE):
        status = "needed"
    else:
        status = "better without"
    return NodeTest(test.node, test.feature, loss, status)


def _worst_prompts(result: ScrubResult, scored: np.ndarray) -> list[WorstPrompt]:
    worst_first = [index for index in np.argsort(-result.kl) if scored[index]]
    return [
        WorstPrompt(result.prompts[index], float(result.kl[index]), *result.top_tokens[index])
        for index in worst_first[:_WORST_PROMPT_COUNT]
    ]
