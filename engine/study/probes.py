"""Probes: small, fixed measurements of the base model, by which two jobs are compared.

A version number does not say whether a library behaves differently, and an edit to code changes no version
number. So each job repeats the same measurement, and only a difference beyond rounding counts.
"""

from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean
from typing import NamedTuple

from pydantic import BaseModel

from shamrun.engine.core import Digest

PROBE_ITEMS = 16
"""The number of items in a probe."""
PROBE_TOKENS = 8
"""The number of tokens that a probe generates per item."""


class Probe(BaseModel):
    """What the base model does on the first items of a task."""

    read_back: Digest
    """The hash of the texts that fixed token ids are decoded to."""
    log_probs: list[dict[int, float]]
    """For each item, the log-probabilities of the five most likely first tokens, by token id."""
    answers: list[str]
    """For each item, the start of its greedy answer."""
    greediness: float = 1.0
    """The share of tokens, sampled at the protocol's temperature, that follow the greedy answer."""
    gradient_norm: float = 0.0
    """In training only: the norm of the gradient on fixed completions and rewards."""
    gradient_direction: list[float] = []
    """In training only: that gradient, projected on a few fixed vectors."""


class SetupDifference(NamedTuple):
    """One thing in which two jobs differ, with its value in the first job and in the second."""

    name: str
    first: str
    second: str


class RoundingTolerance(NamedTuple):
    """The largest differences between two probes that count as rounding error."""

    log_prob: float
    """For the mean absolute difference in log-probability."""
    changed_answers: float
    """For the share of greedy answers that differ."""
    greediness: float
    gradient_norm: float
    """As a share of the larger norm."""
    gradient_direction: float
    """For the largest difference in any projection."""


_FLOAT32_TOLERANCE = RoundingTolerance(
    log_prob=0.005, changed_answers=0.125, greediness=0.05, gradient_norm=0.01, gradient_direction=0.05
)
_16_BIT_TOLERANCE = RoundingTolerance(
    log_prob=0.15, changed_answers=0.5, greediness=0.2, gradient_norm=0.15, gradient_direction=0.5
)


def rounding_tolerance(dtype: str) -> RoundingTolerance:
    """The tolerance for a model that runs in this dtype."""
    return _FLOAT32_TOLERANCE if dtype == "float32" else _16_BIT_TOLERANCE


def probe_differences(first: Probe, second: Probe, dtype: str) -> Iterator[SetupDifference]:
    """The differences between two probes that are too large to be rounding error."""
    tolerance = rounding_tolerance(dtype)
    yield from _generation_differences(first, second, tolerance)
    yield from _gradient_differences(first, second, tolerance)


def _generation_differences(
    first: Probe, second: Probe, tolerance: RoundingTolerance
) -> Iterator[SetupDifference]:
    if first.read_back != second.read_back:
        name = "the text that fixed tokens are read as"
        yield SetupDifference(name, first.read_back[:12], second.read_back[:12])

    changed = [(a, b) for a, b in zip(first.answers, second.answers, strict=False) if a != b]
    if len(changed) > tolerance.changed_answers * len(first.answers):
        first_answer, second_answer = changed[0]
        name = "the base model's answer to a fixed prompt"
        yield SetupDifference(name, repr(first_answer), repr(second_answer))

    gaps = [_log_prob_gap(a, b) for a, b in zip(first.log_probs, second.log_probs, strict=False)]
    if fmean(gaps) > tolerance.log_prob:
        worst_item = gaps.index(max(gaps))
        yield SetupDifference(
            "the base model's output (log-probabilities)",
            _format_numbers(first.log_probs[worst_item].values(), ".2f"),
            _format_numbers(second.log_probs[worst_item].values(), ".2f"),
        )

    if abs(first.greediness - second.greediness) > tolerance.greediness:
        name = "the share of sampled tokens that follow the greedy answer"
        yield SetupDifference(name, f"{first.greediness:.0%}", f"{second.greediness:.0%}")


def _gradient_differences(
    first: Probe, second: Probe, tolerance: RoundingTolerance
) -> Iterator[SetupDifference]:
    """A difference in the gradient's norm or, if the norms agree, in its direction."""
    larger_norm = max(first.gradient_norm, second.gradient_norm)
    projections = zip(first.gradient_direction, second.gradient_direction, strict=False)
    direction_gap = max((abs(a - b) for a, b in projections), default=0)
    if abs(first.gradient_norm - second.gradient_norm) > tolerance.gradient_norm * larger_norm:
        name = "the gradient's norm in a fixed training step"
        yield SetupDifference(name, f"{first.gradient_norm:.4g}", f"{second.gradient_norm:.4g}")
    elif direction_gap > tolerance.gradient_direction:
        yield SetupDifference(
            "the gradient's direction in a fixed training step",
            _format_numbers(first.gradient_direction, "+.2f"),
            _format_numbers(second.gradient_direction, "+.2f"),
        )


def _log_prob_gap(first: Mapping[int, float], second: Mapping[int, float]) -> float:
    """The mean absolute difference. A token that one side does not list gets that side's lowest value."""
    first_floor = min(first.values())
    second_floor = min(second.values())
    return fmean(
        abs(first.get(token, first_floor) - second.get(token, second_floor)) for token in {*first, *second}
    )


def _format_numbers(values: Iterable[float], format_spec: str) -> str:
    return " ".join(format(value, format_spec) for value in values)
