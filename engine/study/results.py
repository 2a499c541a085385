"""A study's per-item results, gathered from its evals."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from shamrun.engine.study.evals import Eval
from shamrun.engine.study.folder import Study
from shamrun.engine.study.inventory import Cell, Inventory
from shamrun.engine.tasks.graders import PARSED
from shamrun.engine.verdict.parsing import FormatGain, format_gain
from shamrun.engine.verdict.table import COLUMNS
from shamrun.engine.words import MAIN, TARGET, RunId


@dataclass(frozen=True)
class EvalNoise:
    """How far repeated evals of identical weights disagreed."""

    outcome: str
    repeats: int
    answers_changed: float
    """The largest share of answers whose text differed from the first eval's."""
    score_changed: float
    """The largest difference in the mean score."""


def scores_table(study: Study, inventory: Inventory, runs: Iterable[RunId]) -> pd.DataFrame:
    """A scores file's rows, for whatever these runs have. An item's samples are averaged."""
    clusters = {
        outcome: pd.Series({item.id: item.cluster or "" for item in study.items(name)})
        for outcome, name in inventory.pinned.outcome_items.items()
    }
    blocks = []
    for cell in (cell for run in runs for cell in inventory.cells(run) if cell in inventory.results):
        scores = _by_item(inventory.results[cell])["score"]
        labels = {"arm": cell.run.arm, "seed": cell.run.seed, "step": cell.step, "outcome": cell.outcome}
        blocks.append(
            scores.reset_index().assign(**labels, cluster=clusters[cell.outcome][scores.index].array)
        )
    columns = [*COLUMNS, "cluster"] if any((c != "").any() for c in clusters.values()) else list(COLUMNS)
    return pd.concat(blocks, ignore_index=True)[columns] if blocks else pd.DataFrame(columns=columns)


def main_format_gain(study: Study, inventory: Inventory) -> FormatGain | None:
    protocol = inventory.pinned.protocol
    runs = [run for run in protocol.run_ids if run.arm == MAIN and inventory.is_whole(run)]
    if not runs:
        return None
    items = study.items(inventory.pinned.outcome_items[TARGET])
    ids = [item.id for item in items]
    ends = np.array(
        [
            [
                _by_item(inventory.results[Cell(run, step, TARGET)]).loc[ids]
                for step in (0, protocol.training.steps)
            ]
            for run in runs
        ]
    )
    units = pd.Series([item.unit for item in items]).factorize()[0]
    return format_gain(ends[..., 0], ends[..., 1], 1 / np.bincount(units)[units])


def eval_noise(inventory: Inventory) -> list[EvalNoise]:
    noise = []
    for outcome in inventory.pinned.outcome_items:
        first: dict[str, Eval] = {}
        differences = []
        for result in inventory.evals(outcome):
            if (earlier := first.setdefault(result.record.weights, result)) is not result:
                a, b = (e.samples().set_index(["item", "sample"]) for e in (earlier, result))
                changed = a["completion"].ne(b["completion"]).mean()
                differences.append((changed, abs(a["score"].mean() - b["score"].mean())))
        if differences:
            noise.append(EvalNoise(outcome, len(differences), *np.max(differences, axis=0).tolist()))
    return noise


def _by_item(result: Eval) -> pd.DataFrame:
    samples = result.samples(["item", "score", "status"])
    samples["parsed"] = samples.pop("status").isin(PARSED).astype(float)
    return samples.groupby("item", sort=False)[["score", "parsed"]].mean()
