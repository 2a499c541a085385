"""Scores as the rule reads them: one array for each outcome and arm."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from shamrun.engine.core import MAIN, TARGET, RunId
from shamrun.engine.verdict.exported import FromStudy


@dataclass(frozen=True)
class Units:
    """An outcome's items, grouped. A unit is a cluster, or an item that is in none.

    Units are independent of each other. Arrays list the items unit by unit.
    """

    sizes: Int[np.ndarray, " units"]

    @classmethod
    def of(cls, items: Sequence[str], clusters: Sequence[str | None]) -> tuple["Units", np.ndarray]:
        """The units, and the items' positions in their order. Names decide, so no order of rows matters."""
        by_name = np.array(sorted(range(len(items)), key=items.__getitem__))
        codes, _ = pd.factorize(pd.Series([f"c{clusters[k]}" if clusters[k] else f"i{k}" for k in by_name]))
        return cls(np.bincount(codes)), by_name[np.argsort(codes, kind="stable")]

    @property
    def items(self) -> int:
        return int(self.sizes.sum())

    @property
    def effective_count(self) -> float:
        """The number of equal units that would hold as much information (Kish, 1965)."""
        return float(self.items**2 / (self.sizes**2).sum())

    def sums(self, values: Float[np.ndarray, "*any items"]) -> Float[np.ndarray, "*any units"]:
        if len(self.sizes) == values.shape[-1]:
            return values
        sums: np.ndarray = np.add.reduceat(values, np.cumsum(self.sizes) - self.sizes, axis=-1)
        return sums

    def variance_of_mean(self, values: Float[np.ndarray, "*any items"]) -> Float[np.ndarray, "*any"]:
        """The cluster-robust variance of the mean over items. With single items it is the usual s²/n."""
        residuals, shares = self.sums(values - values.mean(axis=-1, keepdims=True)), self.sizes / self.items
        variance: np.ndarray = residuals**2 @ (1 / (1 - shares)) / self.items**2
        return variance


@dataclass(frozen=True)
class Outcome:
    """The scores of every run on the target or on one control."""

    name: str
    steps: tuple[int, ...]
    arms: dict[str, Float[np.ndarray, "seeds steps items"]]
    """An item's score is the mean over its samples."""
    units: Units
    answers_to_an_item: int = 1
    parsed: dict[str, Float[np.ndarray, "seeds 2 items"]] = field(default_factory=dict)
    """Where it is known: the share of an item's answers that were parsed, at the first step and the last."""

    def rate(self, arm: str, index: int) -> float:
        """The benchmark's own accuracy, in which every item counts the same."""
        return float(self.arms[arm][:, index].mean())


@dataclass(frozen=True)
class Scores:
    """All that the rule reads."""

    steps: tuple[int, ...]
    runs: tuple[RunId, ...]
    """Every run in the table, complete or not."""
    seeds: dict[str, tuple[int, ...]]
    """The runs that are complete. The arrays hold these and no others."""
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

    def without(self, runs: Collection[RunId]) -> "Scores":
        """The scores without these runs. An arm that has no run left is gone."""
        kept = {
            arm: [k for k, seed in enumerate(seeds) if (arm, seed) not in runs]
            for arm, seeds in self.seeds.items()
        }
        if all(len(kept[arm]) == len(seeds) for arm, seeds in self.seeds.items()):
            return self

        def cut(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            return {arm: values[kept[arm]] for arm, values in arrays.items() if kept[arm]}

        return replace(
            self,
            seeds={arm: tuple(self.seeds[arm][k] for k in rows) for arm, rows in kept.items() if rows},
            outcomes={
                name: replace(each, arms=cut(each.arms), parsed=cut(each.parsed))
                for name, each in self.outcomes.items()
            },
        )


def seeds_by_arm(runs: Iterable[RunId]) -> dict[str, tuple[int, ...]]:
    ordered = sorted(runs, key=lambda run: (run.arm != MAIN, run))
    return {arm: tuple(run.seed for run in ordered if run.arm == arm) for arm, _ in ordered}
