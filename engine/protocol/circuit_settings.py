"""The ``circuits`` section of a protocol: the analyses that run after the jobs that the verdict needs."""

from typing import Annotated, Literal

from pydantic import Field

from shamrun.engine.core import TARGET
from shamrun.engine.protocol.section import Identifier, OneOrMore, Section, Seed, Steps
from shamrun.engine.tasks import MAX_PAIRS, PairTask

PatchMethod = Literal["denoise", "noise", "zero", "mean", "resample"]
"""How the activation of a patched component is replaced."""
_Seeds = Annotated[tuple[Seed, ...], OneOrMore]


class PatchPlan(Section):
    """Which checkpoints get activation patching, and on which pairs of prompts."""

    task: PairTask | None = Field(
        None,
        description="A built-in task that gives the pairs of prompts. By default they come from the target.",
    )
    pairs: str | None = Field(
        None,
        description="A file of pairs, in place of `task`. The path is absolute or relative to the study.",
    )
    prompts: int = Field(24, ge=2, le=MAX_PAIRS, description="The number of pairs of prompts.")
    method: PatchMethod = Field(
        "denoise", description="How the activation of a patched component is replaced."
    )
    steps: Steps = Field((), description="The checkpoints to patch. By default the first and the last.")
    seeds: _Seeds = Field((), description="The seeds to patch. By default all of them.")


class MediatePlan(Section):
    """Which checkpoints get a mediation analysis, which finds the components that carry the gain."""

    outcome: Identifier = Field(TARGET, description="The outcome whose items are used.")
    items: int = Field(
        48, ge=4, le=MAX_PAIRS, description="The number of items, rounded up to complete clusters."
    )
    steps: Steps = Field((), description="The checkpoints to analyse. By default the last.")
    seeds: _Seeds = Field((), description="The seeds to analyse. By default the first.")


class RegenerationPlan(Section):
    """Which checkpoints get an analysis that generates and grades their answers again."""

    outcome: Identifier = Field(TARGET, description="The outcome whose items are used.")
    items: int | None = Field(
        None,
        ge=2,
        le=MAX_PAIRS,
        description="The number of items. By default from 128 for long answers to 500 for short ones.",
    )
    steps: Steps = Field((), description="The checkpoints to analyse. By default the last.")
    seeds: _Seeds = Field((), description="The seeds to analyse. By default all of them.")


class CircuitSettings(Section):
    """The circuit analyses that the study runs by itself."""

    patch: PatchPlan | None = Field(
        None, description="Run activation patching on main and a placebo. Write `{}` for the defaults."
    )
    mediate: MediatePlan | None = Field(
        None, description="Run a mediation analysis on main and a placebo. Write `{}` for the defaults."
    )
    ablate: RegenerationPlan | None = Field(
        None, description="Score main and a placebo with parts of their update. Write `{}` for the defaults."
    )
    swap: RegenerationPlan | None = Field(
        None,
        description="Score answers that they write with the base model. Write `{}` for the defaults.",
    )

    @property
    def plans(self) -> dict[str, PatchPlan | MediatePlan | RegenerationPlan]:
        """The analyses that are asked for, by the name of their instrument."""
        return {name: plan for name, plan in self if plan}
