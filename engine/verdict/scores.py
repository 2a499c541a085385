"""Scores in the form that the rule reads: one array for each outcome and arm."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from shamrun.engine.core import MAIN, TARGET, RunId
from shamrun.engine.verdict.exported import ExportedStudy


@dataclass(frozen=True)
class Units:
    """An outcome's items, grouped into independent units. A unit is a cluster, or an item that is in none.

    Arrays of scores list the items unit by unit.
    """

    sizes: Int[np.ndarray, " units"]
    """The number of items in each unit."""

    @classmethod
    def of(cls, items: Sequence[str], clusters: Sequence[str | None]) -> tuple["Units", np.ndarray]:
        """The units of these items, and the indices that sort the items unit by unit.

        The order follows the items' names, so it does not depend on the order of a table's rows.
        """
        by_name = np.array(sorted(range(len(items)), key=lambda index: items[index]))
        unit_names = [f"c{clusters[index]}" if clusters[index] else f"i{index}" for index in by_name]
        unit_codes, _ = pd.factorize(pd.Series(unit_names))
        return cls(np.bincount(unit_codes)), by_name[np.argsort(unit_codes, kind="stable")]

    @property
    def items(self) -> int:
        """The number of items."""
        return int(self.sizes.sum())

    @property
    def effective_count(self) -> float:
        """The number of equally large units that would give as much information (Kish, 1965)."""
        return float(self.items**2 / (self.sizes**2).sum())

    def sums(self, values: Float[np.ndarray, "*any items"]) -> Float[np.ndarray, "*any units"]:
        """The sum of the values within each unit."""
        if len(self.sizes) == values.shape[-1]:
            return values
        starts = np.cumsum(self.sizes) - self.sizes
        sums: np.ndarray = np.add.reduceat(values, starts, axis=-1)
        return sums

    def variance_of_mean(self, values: Float[np.ndarray, "*any items"]) -> Float[np.ndarray, "*any"]:
        """The cluster-robust variance of the mean over items. Without clusters it is the usual s²/n."""
        residuals = self.sums(values - values.mean(axis=-1, keepdims=True))
        shares = self.sizes / self.items
        variance: np.ndarray = residuals**2 @ (1 / (1 - shares)) / self.items**2
        return variance


@dataclass(frozen=True)
class Outcome:
    """The scores of every run on the target, or on one control."""

    name: str
    steps: tuple[int, ...]
    arms: dict[str, Float[np.ndarray, "seeds steps items"]]
    """Each arm's scores. An item's score is the mean over its samples."""
    units: Units
    samples_per_item: int = 1
    parsed: dict[str, Float[np.ndarray, "seeds 2 items"]] = field(default_factory=dict)
    """The share of each item's answers that were parsed, at the first and the last step. Empty if unknown."""

    def rate(self, arm: str, index: int) -> float:
        """An arm's mean score at the checkpoint with this index. All items have the same weight."""
        return float(self.arms[arm][:, index].mean())


@dataclass(frozen=True)
class Scores:
    """The scores of every run on every outcome."""

    steps: tuple[int, ...]
    """The steps of the target's checkpoints."""
    runs: tuple[RunId, ...]
    """Every run in the table, complete or not."""
    seeds: dict[str, tuple[int, ...]]
    """The seeds of each arm's complete runs. The arrays have these runs and no others."""
    outcomes: dict[str, Outcome]
    gaps: tuple[str, ...]
    """What is missing from the incomplete runs, as clauses for a message."""
    notes: tuple[str, ...] = ()
    """How ambiguous rows were interpreted."""
    from_study: ExportedStudy | None = None
    """The record of the study that the scores were exported from, if they were."""

    @property
    def target(self) -> Outcome:
        """The outcome that training should improve."""
        return self.outcomes[TARGET]

    @property
    def controls(self) -> list[Outcome]:
        """The negative controls, which are all the outcomes except the target."""
        return [outcome for name, outcome in self.outcomes.items() if name != TARGET]

    @property
    def placebos(self) -> list[str]:
        """The names of the arms, other than main, that have a complete run."""
        return [arm for arm in self.seeds if arm != MAIN]

    def without(self, runs: Collection[RunId]) -> "Scores":
        """The scores without these runs. An arm that has no run left is removed."""
        remaining = {
            arm: [index for index, seed in enumerate(seeds) if (arm, seed) not in runs]
            for arm, seeds in self.seeds.items()
        }
        if all(len(remaining[arm]) == len(seeds) for arm, seeds in self.seeds.items()):
            return self

        def select(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            return {arm: values[remaining[arm]] for arm, values in arrays.items() if remaining[arm]}

        return replace(
            self,
            seeds={
                arm: tuple(self.seeds[arm][index] for index in indices)
                for arm, indices in remaining.items()
                if indices
            },
            outcomes={
                name: replace(outcome, arms=select(outcome.arms), parsed=select(outcome.parsed))
                for name, outcome in self.outcomes.items()
            },
        )


def seeds_by_arm(runs: Iterable[RunId]) -> dict[str, tuple[int, ...]]:
    """The sorted seeds of each arm among these runs. Main is first, and the other arms follow by name."""
    ordered = sorted(runs, key=lambda run: (run.arm != MAIN, run))
    return {arm: tuple(run.seed for run in ordered if run.arm == arm) for arm, _ in ordered}
