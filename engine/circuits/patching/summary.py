"""The effects that activation patching found, with their intervals."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from shamrun.engine.circuits import estimates
from shamrun.engine.circuits.components import Component
from shamrun.engine.circuits.effects import (
    Effect,
    RandomBaseline,
    compare_with_random_sets,
    effects_with_intervals,
    to_estimates,
)
from shamrun.engine.circuits.estimate_type import Estimate
from shamrun.engine.circuits.patching.result import AttributionPreview, PatchResult


@dataclass(frozen=True)
class PatchSummary:
    """A patching result, averaged over its pairs of prompts."""

    prompts: int
    clean: float
    """The mean logit difference on the clean prompts."""
    corrupted: float
    gap: Estimate
    """The clean logit difference minus the corrupted one."""
    gap_is_distinct: bool
    """Whether the gap is clearly different from zero."""
    effects: dict[str, Effect]
    """By the name of the component, or under ``set`` for a set of them."""
    random_baseline: RandomBaseline | None
    """For a set of components: how random sets of its size did."""


@lru_cache(maxsize=256)
def summarize_patching(result: PatchResult) -> PatchSummary:
    """Compute the gap and the effects of a patching result, with their intervals."""
    gap = result.clean - result.corrupted
    if result.sites[0] == "set":
        effects = effects_with_intervals(result.effects[:1], gap)
        baseline = compare_with_random_sets(effects[0], result.effects[1:], gap)
    else:
        effects = effects_with_intervals(result.effects, gap)
        baseline = None
    return PatchSummary(
        prompts=len(gap),
        clean=float(result.clean.mean()),
        corrupted=float(result.corrupted.mean()),
        gap=to_estimates(estimates.mean(gap[None]))[0],
        gap_is_distinct=estimates.differs_from_zero(gap),
        effects=dict(zip(result.sites, effects, strict=False)),
        random_baseline=baseline,
    )


def format_largest_heads(preview: AttributionPreview) -> str:
    """The five heads with the largest estimated effects, as one line of text."""
    effects = preview.heads
    ranked = sorted(np.ndindex(effects.shape), key=lambda index: -abs(effects[index]))
    return ", ".join(
        f"{Component('head', layer, head)} {effects[layer, head]:+.2f}" for layer, head in ranked[:5]
    )
