"""A study's per-item results, gathered from its evals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from jaxtyping import Float

from shamrun.engine.core import TARGET, RunId, UserError
from shamrun.engine.study.evals import StoredEval
from shamrun.engine.study.folder import Study
from shamrun.engine.study.inventory import Cell, Inventory
from shamrun.engine.tasks import PARSED, Templates, find_templates
from shamrun.engine.verdict import COLUMNS, Outcome, Scores, Units, seeds_by_arm

_KNOWN: dict[tuple[StoredEval, str], np.ndarray] = {}
"""An eval never changes, and its record has the hashes of its items and answers, so it is read once."""
_TEMPLATES: dict[str, Templates | None] = {}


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
        name = study.pinned.outcome_items[outcome]
        self.items = study.items(name)
        self.ids = pd.Index([item.id for item in self.items])
        self.templates = templates_of(study, outcome)
        found = self.templates.family if self.templates and self.templates.are_clusters else {}
        self.clusters = [item.cluster or found.get(item.id, "") for item in self.items]
        self.units, self._order = Units.of([*self.ids], self.clusters)

    def answers(self, result: StoredEval) -> pd.DataFrame:
        """A row for each answer. A fault counts at the mean of its item's answers, or else the eval's."""
        return _without_gaps(result, result.samples(["item", "sample", "score", "status"]))

    def scores(self, result: StoredEval) -> Float[np.ndarray, " items"]:
        return self._means(result, _without_gaps(result, result.samples(["item", "score"])))

    def parsed(self, result: StoredEval) -> Float[np.ndarray, " items"]:
        samples = result.samples(["item", "status"])
        return self._means(result, samples.assign(score=samples["status"].isin(PARSED)))

    def by_unit(
        self, result: StoredEval, what: Literal["scores", "parsed"] = "scores"
    ) -> Float[np.ndarray, " items"]:
        """Either of those, with the items in the order of ``units``."""
        if (result, what) not in _KNOWN:
            _KNOWN[result, what] = getattr(self, what)(result)[self._order]
        return _KNOWN[result, what]

    def _means(self, result: StoredEval, samples: pd.DataFrame) -> Float[np.ndarray, " items"]:
        rows, values = self.ids.get_indexer(samples["item"]), samples["score"].to_numpy(dtype=float)
        counts = np.bincount(rows[rows >= 0], minlength=len(self.ids))
        if (rows < 0).any() or not counts.all() or not ((values >= 0) & (values <= 1)).all():
            raise UserError(
                f"{result.path} lacks a score from 0 to 1 for some of its items, or has other items. "
                "Move that folder out of the study, and `shamrun run` makes it again."
            )
        means: np.ndarray = np.bincount(rows, values) / counts
        return means


def templates_of(study: Study, outcome: str) -> Templates | None:
    """A built-in task declares its own clusters."""
    if study.protocol.tasks[outcome].builtin:
        return None
    if (name := study.pinned.outcome_items[outcome]) not in _TEMPLATES:
        _TEMPLATES[name] = find_templates(study.items(name))
    return _TEMPLATES[name]


def _without_gaps(result: StoredEval, samples: pd.DataFrame) -> pd.DataFrame:
    if result.record.faults:
        known = samples["score"].fillna(samples.groupby("item")["score"].transform("mean"))
        samples["score"] = known.fillna(known.mean())
    return samples


def whole_scores(study: Study, inventory: Inventory) -> Scores:
    """What ``arrange`` would make of the whole runs' scores file, without the cost of writing one."""
    steps, runs = study.protocol.checkpoints, inventory.whole()
    seeds, ends = seeds_by_arm(runs), (0, steps[-1])

    def outcome(name: str) -> Outcome:
        scoring, needed = Scoring(study, name), steps if name == TARGET else ends

        def arrays(what: Literal["scores", "parsed"], at: Sequence[int]) -> dict[str, np.ndarray]:
            def of_run(run: RunId) -> list[np.ndarray]:
                return [scoring.by_unit(inventory.results[Cell(run, step, name)], what) for step in at]

            return {arm: np.array([of_run(RunId(arm, seed)) for seed in own]) for arm, own in seeds.items()}

        parsed = arrays("parsed", ends) if name == TARGET else {}
        return Outcome(
            name, needed, arrays("scores", needed), scoring.units, study.protocol.decoding.samples, parsed
        )

    outcomes = {name: outcome(name) for name in sorted(inventory.pinned.outcome_items)}
    return Scores(steps, tuple(sorted(runs)), seeds, outcomes, ())


def scores_table(study: Study, inventory: Inventory, runs: Iterable[RunId]) -> pd.DataFrame:
    """A scores file's rows, for whatever these runs have."""
    scorings = {outcome: Scoring(study, outcome) for outcome in inventory.pinned.outcome_items}
    clusters = {name: pd.Index(s.clusters) for name, s in scorings.items()}
    blocks = []
    for cell in (cell for run in runs for cell in inventory.cells(run) if cell in inventory.results):
        scoring = scorings[cell.outcome]
        row = (*cell.run, cell.step, cell.outcome, scoring.ids, scoring.scores(inventory.results[cell]))
        blocks.append(pd.DataFrame(dict(zip(COLUMNS, row, strict=True), cluster=clusters[cell.outcome])))
    columns = [*COLUMNS, "cluster"] if any((c != "").any() for c in clusters.values()) else list(COLUMNS)
    return pd.concat(blocks, ignore_index=True)[columns] if blocks else pd.DataFrame(columns=columns)


def eval_noise(inventory: Inventory) -> list[EvalNoise]:
    noise = []
    for outcome in inventory.pinned.outcome_items:
        first: dict[tuple[str, str], StoredEval] = {}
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
