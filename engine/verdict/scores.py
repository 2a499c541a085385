"""Scores as the rule reads them: one array for each outcome and arm."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from shamrun.engine.verdict.exported import FromStudy
from shamrun.engine.words import MAIN, TARGET, RunId


@dataclass(frozen=True)
class Units:
    """An outcome's items, grouped. A unit is a cluster, or an item that is in none."""

    order: Int[np.ndarray, " items"]
    """The items' positions, unit by unit. Their names decide, so the order of rows changes no digit."""
    sizes: Int[np.ndarray, " units"]

    @classmethod
    def of(cls, items: Sequence[str], clusters: Sequence[str | None]) -> "Units":
        by_name = np.array(sorted(range(len(items)), key=items.__getitem__))
        codes, _ = pd.factorize(pd.Series([f"c{clusters[k]}" if clusters[k] else f"i{k}" for k in by_name]))
        return cls(by_name[np.argsort(codes, kind="stable")], np.bincount(codes))

    def means(self, values: Float[np.ndarray, "*any items"]) -> Float[np.ndarray, "*any units"]:
        starts = np.cumsum(self.sizes) - self.sizes
        means: np.ndarray = np.add.reduceat(values[..., self.order], starts, axis=-1) / self.sizes
        return means


@dataclass(frozen=True)
class Outcome:
    name: str
    steps: tuple[int, ...]
    arms: dict[str, Float[np.ndarray, "seeds steps units"]]
    """A unit's value is the mean over its items."""
    items_in_a_unit: float = 1.0
    answers_to_an_item: int = 1

    @property
    def units(self) -> int:
        return int(self.arms[MAIN].shape[2])

    def rate(self, arm: str, index: int) -> float:
        return float(self.arms[arm][:, index].mean())


@dataclass(frozen=True)
class Scores:
    steps: tuple[int, ...]
    runs: tuple[RunId, ...]
    """Every run in the table, whole or not."""
    seeds: dict[str, tuple[int, ...]]
    """The runs that are whole. The arrays hold these and no others."""
    outcomes: dict[str, Outcome]
    gaps: tuple[str, ...]
    """What the other runs lack."""
    notes: tuple[str, ...] = ()
    """How rows were read that could have been meant otherwise."""
    from_study: FromStudy | None = None

    @property
    def target(self) -> Outcome:
        return self.outcomes[TARGET]

    @property
    def controls(self) -> list[Outcome]:
        return [outcome for name, outcome in self.outcomes.items() if name != TARGET]

    @property
    def placebos(self) -> list[str]:
        return [arm for arm in self.seeds if arm != MAIN]


def seeds_by_arm(runs: Iterable[RunId]) -> dict[str, tuple[int, ...]]:
    ordered = sorted(runs, key=lambda run: (run.arm != MAIN, run))
    return {arm: tuple(run.seed for run in ordered if run.arm == arm) for arm, _ in ordered}
