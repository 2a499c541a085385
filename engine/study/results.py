"""A study's per-item results, gathered from its evals."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float

from shamrun.engine.errors import UserError
from shamrun.engine.study.evals import Eval
from shamrun.engine.study.folder import Study
from shamrun.engine.study.inventory import Cell, Inventory
from shamrun.engine.tasks.graders import PARSED
from shamrun.engine.verdict.parsing import FormatGain, format_gain
from shamrun.engine.verdict.scores import Outcome, Scores, Units, seeds_by_arm
from shamrun.engine.verdict.table import COLUMNS
from shamrun.engine.words import MAIN, TARGET, RunId

_BY_UNIT: dict[Eval, np.ndarray] = {}
"""An eval never changes, and its record has the hashes of its items and answers, so it is read once."""


@dataclass(frozen=True)
class EvalNoise:
    """How far repeated evals of identical weights disagreed."""

    outcome: str
    repeats: int
    answers_changed: float
    """The largest share of answers whose text differed from the first eval's."""
    score_changed: float
    """The largest difference in the mean score."""


class Scoring:
    """Reads the evals of one outcome. An item's samples are averaged."""

    def __init__(self, study: Study, outcome: str) -> None:
        self.items = study.items(study.pinned.outcome_items[outcome])
        self.ids = pd.Index([item.id for item in self.items])
        self.units = Units.of([item.id for item in self.items], [item.cluster for item in self.items])

    def answers(self, result: Eval) -> pd.DataFrame:
        """A row for each answer. A fault counts at the mean of its item's answers, or else the eval's."""
        return _without_gaps(result, result.samples(["item", "sample", "score", "status"]))

    def scores(self, result: Eval) -> Float[np.ndarray, " items"]:
        return self._means(result, _without_gaps(result, result.samples(["item", "score"])))

    def parsed(self, result: Eval) -> Float[np.ndarray, " items"]:
        samples = result.samples(["item", "status"])
        return self._means(result, samples.assign(score=samples["status"].isin(PARSED)))

    def by_unit(self, result: Eval) -> Float[np.ndarray, " units"]:
        if result not in _BY_UNIT:
            _BY_UNIT[result] = self.units.means(self.scores(result))
        return _BY_UNIT[result]

    def _means(self, result: Eval, samples: pd.DataFrame) -> Float[np.ndarray, " items"]:
        rows, values = self.ids.get_indexer(samples["item"]), samples["score"].to_numpy(dtype=float)
        counts = np.bincount(rows[rows >= 0], minlength=len(self.ids))
        if (rows < 0).any() or not counts.all() or not ((values >= 0) & (values <= 1)).all():
            raise UserError(
                f"{result.path} lacks a score from 0 to 1 for some of its items, or has other items. "
                "Move that folder out of the study, and `shamrun run` makes it again."
            )
        means: np.ndarray = np.bincount(rows, values) / counts
        return means


def _without_gaps(result: Eval, samples: pd.DataFrame) -> pd.DataFrame:
    if result.record.faults:
        known = samples["score"].fillna(samples.groupby("item")["score"].transform("mean"))
        samples["score"] = known.fillna(known.mean())
    return samples


def whole_scores(study: Study, inventory: Inventory) -> Scores:
    """What ``arrange`` would make of the whole runs' scores file, without the cost of writing one."""
    steps, runs = study.protocol.checkpoints, inventory.counted()
    seeds = seeds_by_arm(runs)
    outcomes = {}
    for name in sorted(inventory.pinned.outcome_items):
        scoring = Scoring(study, name)
        read, needed = scoring.by_unit, steps if name == TARGET else (0, steps[-1])
        arms = {
            arm: np.array(
                [[read(inventory.results[Cell(RunId(arm, s), step, name)]) for step in needed] for s in kept]
            )
            for arm, kept in seeds.items()
        }
        outcomes[name] = Outcome(
            name, needed, arms, float(scoring.units.sizes.mean()), study.protocol.decoding.samples
        )
    return Scores(steps, tuple(sorted(runs)), seeds, outcomes, ())


def scores_table(study: Study, inventory: Inventory, runs: Iterable[RunId]) -> pd.DataFrame:
    """A scores file's rows, for whatever these runs have."""
    scorings = {outcome: Scoring(study, outcome) for outcome in inventory.pinned.outcome_items}
    clusters = {name: pd.Index([item.cluster or "" for item in s.items]) for name, s in scorings.items()}
    blocks = []
    for cell in (cell for run in runs for cell in inventory.cells(run) if cell in inventory.results):
        scoring = scorings[cell.outcome]
        row = (*cell.run, cell.step, cell.outcome, scoring.ids, scoring.scores(inventory.results[cell]))
        blocks.append(pd.DataFrame(dict(zip(COLUMNS, row, strict=True), cluster=clusters[cell.outcome])))
    columns = [*COLUMNS, "cluster"] if any((c != "").any() for c in clusters.values()) else list(COLUMNS)
    return pd.concat(blocks, ignore_index=True)[columns] if blocks else pd.DataFrame(columns=columns)


def main_format_gain(study: Study, inventory: Inventory, over: str | None = None) -> FormatGain | None:
    """From step 0 or, with an arm's name, from where that arm ended."""
    whole, last = inventory.counted(), study.protocol.training.steps
    starts = {run: (RunId(over, run.seed), last) if over else (run, 0) for run in whole if run.arm == MAIN}
    ends = [
        [inventory.results[Cell(*place, TARGET)] for place in (start, (run, last))]
        for run, start in starts.items()
        if start[0] in whole
    ]
    if not ends:
        return None
    target = Scoring(study, TARGET)
    scores, parsed = (
        np.array([[*map(read, run)] for run in ends]) for read in (target.scores, target.parsed)
    )
    units = pd.Series([item.unit for item in target.items]).factorize()[0]
    return format_gain(scores, parsed, 1 / np.bincount(units)[units])


def eval_noise(inventory: Inventory) -> list[EvalNoise]:
    noise = []
    for outcome in inventory.pinned.outcome_items:
        first: dict[tuple[str, str], Eval] = {}
        differences = []
        for result in inventory.evals(outcome):
            earlier = first.setdefault((result.record.weights, result.environment), result)
            if earlier is not result and not result.record.diverged:
                a, b = (e.samples().set_index(["item", "sample"]) for e in (earlier, result))
                changed = a["completion"].ne(b["completion"]).mean()
                differences.append((changed, abs(a["score"].mean() - b["score"].mean())))
        if differences:
            noise.append(EvalNoise(outcome, len(differences), *np.max(differences, axis=0).tolist()))
    return noise
