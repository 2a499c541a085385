"""The effects that activation patching found, with their intervals."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from shamrun.engine.circuits import estimates
from shamrun.engine.circuits.components import Component
from shamrun.engine.circuits.effects import (
    Effect,
    RandomBaseline,
    effects_with_intervals,
    random_baseline,
    to_estimates,
)
from shamrun.engine.circuits.figures import Estimate
from shamrun.engine.circuits.patching.result import AttributionPreview, PatchResult


@dataclass(frozen=True)
class PatchSummary:
    prompts: int
    clean: float
    corrupted: float
    gap: Estimate
    is_distinct: bool
    effects: dict[str, Effect]
    rivals: RandomBaseline | None


@lru_cache(maxsize=256)
def summarize_patching(result: PatchResult) -> PatchSummary:
    gap = result.clean - result.corrupted
    is_set = result.sites[0] == "set"
    effects = effects_with_intervals(result.effects[:1] if is_set else result.effects, gap)
    return PatchSummary(
        len(gap),
        float(result.clean.mean()),
        float(result.corrupted.mean()),
        to_estimates(estimates.mean(gap[None]))[0],
        estimates.is_distinct(gap),
        dict(zip(result.sites, effects, strict=False)),
        random_baseline(effects[0], result.effects[1:], gap) if is_set else None,
    )


def largest_heads(preview: AttributionPreview) -> str:
    places = sorted(np.ndindex(preview.heads.shape), key=lambda place: -abs(preview.heads[place]))
    return ", ".join(f"{Component('head', *place)} {preview.heads[place]:+.2f}" for place in places[:5])
