"""Decides whether a hypothesis passes, from the result of its scrub."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from shamrun.engine.circuits.estimate_type import Estimate
from shamrun.engine.circuits.scrubbing.figures import NodeTest, ScrubFigures, compute_figures
from shamrun.engine.circuits.scrubbing.hypothesis import Hypothesis, ScrubMeasure
from shamrun.engine.circuits.scrubbing.result import InterchangeCounts, ScrubResult
from shamrun.engine.core import join_names

ScrubDecision = Literal["pass", "fail", "inconclusive"]
MIN_PROMPTS_TO_PASS = 20
MEASURE_NAMES: dict[ScrubMeasure, str] = {"behaviour": "the logit difference", "kl": "the KL"}
_WITHOUT_A_NODE = {
    "no difference": "makes no difference",
    "better without": "is closer to the model",
    "unclear": "makes no clear difference",
}
_ROUNDING = 1e-4


@dataclass(frozen=True)
class ScrubSummary:
    """A scrub's result, averaged over its prompts."""

    result: ScrubDecision
    reason: str
    measure: ScrubMeasure
    """The measure that decides. ``explained`` and ``node_tests`` are on it."""
    explained: Estimate | None
    node_tests: list[NodeTest]
    rung: int
    """3 if some feature was shown to make a difference, and otherwise 2."""
    prompts: int
    left_out: int
    """The number of further prompts, which had no donor for some draw."""
    kept: list[str]
    """The kinds of components and the nodes that the hypothesis leaves unscrubbed."""
    without_donor: dict[str, float]
    """By node, the share of prompts that had no donor. The empty name stands for the random prompts."""
    interchanges: dict[str, InterchangeCounts]
    figures: ScrubFigures | None
    """``None`` if too few prompts had donors."""


def summarize_scrub(result: ScrubResult, hypothesis: Hypothesis) -> ScrubSummary:
    """Compute a scrub's estimates, and decide whether the hypothesis passes."""
    figures = _cached_figures(result)
    has_only_kl = result.node_tests is None
    # The two baselines check the instrument, which does not need a model that does the task.
    measure: ScrubMeasure = "kl" if hypothesis.is_baseline or has_only_kl else hypothesis.measure
    deciding = figures.measures[measure] if figures else None
    node_tests = deciding.node_tests if deciding else []
    left_out = (result.has_donors or []).count(False)
    prompts = len(result.kl) - left_out
    decision: ScrubDecision
    if has_only_kl:
        decision = "inconclusive"
        reason = "Release 0.1 made this result, and did not test the nodes. Scrub it again."
    elif figures is None or left_out > prompts:
        decision = "inconclusive"
        names = [name or "the random prompt" for name in result.without_donor]
        reason = (
            f"Most prompts have no other prompt to swap with for {join_names(names)}. Name fewer features, "
            "or use more prompts."
        )
    else:
        decision, reason = _decide(figures, measure, hypothesis.threshold, prompts)
    return ScrubSummary(
        result=decision,
        reason=reason,
        measure=measure,
        explained=deciding.explained if deciding else None,
        node_tests=node_tests,
        rung=3 if any(test.feature and test.status == "needed" for test in node_tests) else 2,
        prompts=prompts,
        left_out=left_out,
        kept=[*hypothesis.keep, *(name for name, node in hypothesis.nodes.items() if node.keep)],
        without_donor=result.without_donor,
        interchanges=result.interchanges,
        figures=figures,
    )


_cached_figures = lru_cache(maxsize=256)(compute_figures)


def _decide(
    figures: ScrubFigures, measure: ScrubMeasure, threshold: float, prompts: int
) -> tuple[ScrubDecision, str]:
    """Whether the hypothesis passes, and why."""
    deciding = figures.measures[measure]
    explained = deciding.explained
    limit = f"{threshold:.0%} of {MEASURE_NAMES[measure]}"
    if deciding.kept_alone is None:
        return "inconclusive", (
            "The model does not clearly prefer the answers to the distractors, so there is no behaviour to "
            "explain. Set `measure: kl` to explain whatever it predicts."
        )
    if deciding.kept_alone >= threshold:
        return "inconclusive", f"The kept components give {limit} without any node, so keep less."
    if explained is None:
        return "inconclusive", "The kept components leave no clear gap to explain. Keep less, or add prompts."

    names = {status: _name_tests(deciding.node_tests, status) for status in _WITHOUT_A_NODE}
    about_nodes = [
        f"Scrubbing without {name} {_WITHOUT_A_NODE[status]}." for status, name in names.items() if name
    ]
    if shortfall := _shortfall(figures, measure, explained, threshold):
        return "fail", " ".join([shortfall, *about_nodes])
    if names["no difference"] or names["better without"]:
        return "fail", " ".join([*about_nodes, "Remove or correct what is not needed, or keep less."])
    if prompts < MIN_PROMPTS_TO_PASS:
        needed = f"A pass needs {MIN_PROMPTS_TO_PASS} prompts, since fewer can miss the cases where it fails."
        return "inconclusive", " ".join([needed, *about_nodes])
    doubts = about_nodes
    if explained.low < threshold - _ROUNDING:
        doubts = [f"Its interval includes {limit}.", *doubts]
    elif explained.high > 2 - threshold + _ROUNDING:
        doubts = [f"Its interval reaches above {2 - threshold:.0%}, so it may overshoot the model.", *doubts]
    if doubts:
        return "inconclusive", " ".join([*doubts, "More prompts may decide it."])
    return "pass", f"It explains at least {limit}, and each node and feature makes a difference."


def _shortfall(figures: ScrubFigures, measure: ScrubMeasure, explained: Estimate, threshold: float) -> str:
    """Why the scrubbed model is clearly not like the model, or an empty text if it may be."""
    if explained.high < threshold:
        floor = figures.recovered_at_floor
        floor_fails_too = measure == "kl" and floor is not None and floor < threshold
        cause = (
            "it has too few features" if floor_fails_too else "a component, an edge or a feature is missing"
        )
        return f"It explains less than {threshold:.0%} of {MEASURE_NAMES[measure]}: {cause}."
    if explained.low > 2 - threshold:
        return (
            f"It gives more than {2 - threshold:.0%} of the logit difference, so it leaves out something "
            "that works against the answer."
        )
    answers = figures.answers_explained
    if measure == "behaviour" and answers and answers.high < threshold:
        return "Its mean is near the model's, but on too many prompts it prefers the wrong answer."
    return ""


def _name_tests(tests: list[NodeTest], status: str) -> str:
    """The nodes and features with this status. A node that is named stands for its features too."""
    failed_nodes = {test.node for test in tests if test.feature is None and test.status != "needed"}
    named = [
        test for test in tests if test.status == status and not (test.feature and test.node in failed_nodes)
    ]
    return join_names(named, 8, "or")
