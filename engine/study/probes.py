"""Probes: small, fixed measurements of the base model, by which two jobs are compared.

A version number does not say whether a library behaves differently, and an edit to code changes no version
number. So each job repeats the same measurement, and only a difference beyond rounding counts.
"""

from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import NamedTuple

from pydantic import BaseModel

from shamrun.engine.core import Digest

PROBE_ITEMS, PROBE_TOKENS = 16, 8


class Probe(BaseModel):
    """What the base model does on the first items of a task."""

    read_back: Digest
    """The hash of the texts that fixed tokens are turned into."""
    log_probs: list[dict[int, float]]
    """For each item, those of the five likeliest first tokens."""
    answers: list[str]
    """For each item, the start of its greedy answer."""
    greediness: float = 1.0
    """The share of tokens, sampled at the protocol's temperature, that follow the greedy answer."""
    gradient_norm: float = 0.0
    gradient_direction: list[float] = []
    """In training only: the gradient on fixed completions and rewards, projected on a few fixed vectors."""


class Difference(NamedTuple):
    """One thing in which two jobs differ, with its value in each."""

    name: str
    first: str
    second: str


class Rounding(NamedTuple):
    """The largest differences that count as rounding."""

    log_prob: float
    changed_answers: float
    greediness: float
    gradient_norm: float
    gradient_direction: float


_IN_FLOAT32 = Rounding(0.005, 0.125, 0.05, 0.01, 0.05)
_IN_16_BITS = Rounding(0.15, 0.5, 0.2, 0.15, 0.5)


def rounding_in(dtype: str) -> Rounding:
    return _IN_FLOAT32 if dtype == "float32" else _IN_16_BITS


def probe_differences(one: Probe, other: Probe, dtype: str) -> Iterator[Difference]:
    """The differences beyond rounding."""
    allowed = rounding_in(dtype)
    if one.read_back != other.read_back:
        yield Difference("the text that fixed tokens are read as", one.read_back[:12], other.read_back[:12])
    changed = [(a, b) for a, b in zip(one.answers, other.answers, strict=False) if a != b]
    if len(changed) > allowed.changed_answers * len(one.answers):
        yield Difference("the base model's answer to a fixed prompt", *map(repr, changed[0]))
    pairs = [*zip(one.log_probs, other.log_probs, strict=False)]
    if fmean(_gap(*pair) for pair in pairs) > allowed.log_prob:
        worst = max(pairs, key=lambda pair: _gap(*pair))
        shown = (" ".join(f"{value:.2f}" for value in each.values()) for each in worst)
        yield Difference("the base model's output (log-probabilities)", *shown)
    if abs(one.greediness - other.greediness) > allowed.greediness:
        name = "the share of sampled tokens that follow the greedy answer"
        yield Difference(name, f"{one.greediness:.0%}", f"{other.greediness:.0%}")
    norms = one.gradient_norm, other.gradient_norm
    turns = [abs(a - b) for a, b in zip(one.gradient_direction, other.gradient_direction, strict=False)]
    if abs(norms[0] - norms[1]) > allowed.gradient_norm * max(norms):
        yield Difference("the gradient's norm in a fixed training step", *(f"{norm:.4g}" for norm in norms))
    elif max(turns, default=0) > allowed.gradient_direction:
        shown = (" ".join(f"{value:+.2f}" for value in each.gradient_direction) for each in (one, other))
        yield Difference("the gradient's direction in a fixed training step", *shown)


def _gap(one: Mapping[int, float], other: Mapping[int, float]) -> float:
    """The mean difference. A token that one side does not list counts as its least likely listed token."""
    floors = min(one.values()), min(other.values())
    return fmean(abs(one.get(token, floors[0]) - other.get(token, floors[1])) for token in {*one, *other})
