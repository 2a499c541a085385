"""From a tidy table to arrays. Nothing is filled in: a run with a gap is named and left out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Int

from shamrun.engine.core import MAIN, TARGET, RunId, UserError, join_names, pluralize
from shamrun.engine.verdict.exported import read_from_study
from shamrun.engine.verdict.scores import Outcome, Scores, Units, seeds_by_arm
from shamrun.engine.verdict.table import NO_SEED, OTHER, tidy

MOST = {"run": 1000, "step": 1000, "outcome": 100}
_GAPS_IN_DETAIL = 4


def read_table(frame: pd.DataFrame, main: str = MAIN, target: str = TARGET) -> Scores:
    """The scores in a table as a user gives it, with what its study knew if it is an export."""
    study = read_from_study(frame)
    table = tidy(frame, main, target, study.literal_clusters if study else None)
    for run in study.unread if study else ():
        table = table[(table["arm"] != run.arm) | (table["seed"] != run.seed)]
    return replace(arrange(table), from_study=study)


def arrange(table: pd.DataFrame) -> Scores:
    arms, (seed_codes, seeds) = table["arm"].cat, pd.factorize(table["seed"])
    run_codes, pairs = pd.factorize(arms.codes.to_numpy(np.int64) * len(seeds) + seed_codes)
    step_codes, steps = pd.factorize(table["step"], sort=True)
    names = sorted(table["outcome"].cat.categories)
    for noun, count in zip(MOST, map(len, (pairs, steps, names)), strict=True):
        if count > MOST[noun]:
            raise UserError(f"The scores have {pluralize(count, noun)}, and the limit is {MOST[noun]:,}.")
    labels = [RunId(arms.categories[pair // len(seeds)], int(seeds[pair % len(seeds)])) for pair in pairs]
    table = table.drop(columns=["arm", "seed", "step"]).assign(eval=run_codes * len(steps) + step_codes)
    outcomes = [_Evals(name, table[table["outcome"] == name], labels, steps.tolist()) for name in names]

    trained = {labels[k].arm for k in np.unique(run_codes[step_codes > 0])}
    lenders = {run for evals in outcomes for run in evals.lenders}
    runs = sorted(run for run in labels if run not in lenders or (run.arm in trained and run.seed != NO_SEED))
    if nameless := [labels.index(run) for run in runs if not run.arm or run.seed == NO_SEED]:
        where = f"{str(table.index.name or 'row').capitalize()} {table.index[run_codes == nameless[0]][0]}"
        raise UserError(
            f"{where}: step 0 is given with no arm or seed, and for single runs too. Keep one baseline for "
            "all runs, or one for each."
        )
    broken = [run for run in runs if not all(evals.is_whole(run) for evals in outcomes)]
    gaps = [gap for run in broken[:_GAPS_IN_DETAIL] for evals in outcomes for gap in evals.gaps(run)]
    gaps += [f"{run} is not whole" for run in broken[_GAPS_IN_DETAIL:]]
    whole = seeds_by_arm(run for run in runs if run not in broken)
    return Scores(
        outcomes[names.index(TARGET)].needed_steps,
        tuple(runs),
        whole,
        {evals.name: evals.outcome(whole) for evals in outcomes},
        tuple(gaps),
        tuple(dict.fromkeys(note for evals in outcomes for note in evals.notes)),
    )


class _Evals:
    """One outcome's rows. An eval is one run at one step, and a cell is one item of an eval."""

    def __init__(self, name: str, rows: pd.DataFrame, labels: list[RunId], steps: list[int]) -> None:
        self.name, self._labels, self._steps = name, labels, np.array(steps)
        self.notes: list[str] = []
        item_codes, self._items = pd.factorize(rows["item"], sort=True)
        self._units, self._order = self._find_units(rows, item_codes)
        cell_codes, cells = pd.factorize(rows["eval"].to_numpy() * len(self._items) + item_codes)
        self._cell_eval, self._cell_item = np.divmod(cells, len(self._items))
        self._means, counts = self._average(rows, cell_codes)
        self._samples = int(counts.max()) if counts.max() > 1 else None
        has_statuses = "parsed" in rows.columns
        self._parsed = (
            np.bincount(cell_codes, rows["parsed"]) / np.bincount(cell_codes) if has_statuses else None
        )
        self._or_samples = ""
        if (short := self._short_of_samples(counts)).any():  # those that are left may be the right ones
            self._or_samples = ", or some samples of each"
            self._cell_eval, self._cell_item, self._means = (
                a[~short] for a in (self._cell_eval, self._cell_item, self._means)
            )
            self._parsed = None if self._parsed is None else self._parsed[~short]
        self._sizes = np.bincount(self._cell_eval, minlength=len(labels) * len(steps))
        self._evals = dict(zip(labels, np.arange(len(self._sizes)).reshape(len(labels), -1), strict=True))
        self._needed: np.ndarray = (self._sizes.reshape(len(labels), -1).sum(axis=0) > 0) & (name == TARGET)
        self._needed[[0, -1]] = True
        self.lenders = self._share_baseline()

    @property
    def needed_steps(self) -> tuple[int, ...]:
        return tuple(self._steps[self._needed].tolist())

    def is_whole(self, run: RunId) -> bool:
        return bool((self._sizes[self._evals[run][self._needed]] == len(self._items)).all())

    def gaps(self, run: RunId) -> Iterator[str]:
        sizes = self._sizes[self._evals[run]]
        if len(absent := self._steps[self._needed & (sizes == 0)]):
            yield f"{run} has no {self.name} scores at step {join_names(absent)}"
        if len(short := np.flatnonzero(self._needed & (sizes > 0) & (sizes < len(self._items)))):
            had = self._cell_item[self._cell_eval == self._evals[run][short[0]]]
            lacks, (first, *others) = self._items.delete(had), self._steps[short]
            more = f", and others at step {join_names(others)}" if others else ""
            yield (
                f"{run} lacks {pluralize(len(lacks), 'item')} of {self.name} at step {first} "
                f"({join_names(lacks)}{self._or_samples}){more}"
            )

    def outcome(self, seeds: dict[str, tuple[int, ...]]) -> Outcome:
        """A control keeps each step at which all of these runs have it whole, for its chart."""
        evals = {arm: np.array([self._evals[RunId(arm, s)] for s in kept]) for arm, kept in seeds.items()}
        kept = np.ones(len(self._steps), dtype=bool) if evals else self._needed
        for numbers in evals.values():
            kept = kept & (self._sizes[numbers] == len(self._items)).all(axis=0)
        is_full = self._sizes == len(self._items)
        places, wanted = np.cumsum(is_full) - 1, is_full[self._cell_eval]

        def by_arm(of_cells: np.ndarray, steps: np.ndarray | list[int]) -> dict[str, np.ndarray]:
            values = np.empty((is_full.sum(), len(self._items)))
            values[places[self._cell_eval[wanted]], self._cell_item[wanted]] = of_cells[wanted]
            return {
                arm: values[places[numbers[:, steps]]][..., self._order] for arm, numbers in evals.items()
            }

        return Outcome(
            self.name,
            tuple(self._steps[kept].tolist()),
            by_arm(self._means, kept),
            self._units,
            self._samples or _answers_behind(self._means),
            {} if self._parsed is None else by_arm(self._parsed, [0, -1]),
        )

    def _share_baseline(self) -> Sequence[RunId]:
        """Where one arm alone has step 0, it stands for every run, or for those of the same seed."""
        lenders = [run for run in self._labels if self._sizes[self._evals[run][0]]]
        if len({run.arm for run in lenders}) != 1 or len(lenders) == len(self._labels):
            return []
        by_seed = {run.seed: self._evals[run][0] for run in lenders}
        for run, evals in self._evals.items():
            evals[0] = by_seed.get(lenders[0].seed if len(lenders) == 1 else run.seed, evals[0])
        under = f" under {lenders[0].arm}" * bool(lenders[0].arm)
        whom = "every run" if len(lenders) == 1 else "the runs of the same seed"
        self.notes.append(f"Step 0 is given only{under or ' once'}, and is taken as the baseline of {whom}.")
        return lenders

    def _find_units(
        self, rows: pd.DataFrame, item_codes: Int[np.ndarray, " rows"]
    ) -> tuple[Units, np.ndarray]:
        clusters: Sequence[str | None] = [None] * len(self._items)
        if "cluster" in rows.columns:
            codes = rows["cluster"].cat.codes.to_numpy()
            if (twice := _at_odds(item_codes, codes)) is not None:
                raise UserError(
                    f"Item {self._items[twice]} of {self.name} is in more than one cluster. "
                    "Give each item its own name, and the same cluster in every row."
                )
            clusters = list(rows["cluster"].cat.categories[_one_each(item_codes, codes)])
        elif (families := _families_by_name(self._items)) > 1:
            self.notes.append(
                f"The names of the items of {self.name} suggest {families:,} groups, but they count as "
                "independent. If a group's items are variants of one template, add a column named cluster."
            )
        units, order = Units.of(list(self._items), clusters)
        if len(units.sizes) < 2:
            raise UserError(
                f"{self.name} has only one item or cluster, so its noise cannot be measured. Give a row for "
                "each item, not one for the mean."
            )
        return units, order

    def _average(
        self, rows: pd.DataFrame, cell_codes: Int[np.ndarray, " rows"]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's mean and count, once it is plain that repeated rows are samples and no conflict."""
        scores, counts = rows["score"].to_numpy(), np.bincount(cell_codes)
        if counts.max() == 1:
            return _one_each(cell_codes, scores), counts
        if "sample" in rows.columns:
            samples = rows["sample"].cat
            answers, _ = pd.factorize(cell_codes * len(samples.categories) + samples.codes.to_numpy())
        else:
            answers = np.arange(len(rows)) if counts.min() == counts.max() else cell_codes
        cells = _one_each(answers, cell_codes)
        if (odd := _at_odds(answers, scores)) is not None:
            run, step = divmod(self._cell_eval[cells[odd]], len(self._steps))
            where = f"{rows.index.name or 'row'}s {join_names(rows.index[answers == odd])}"
            raise UserError(
                f"Item {self._items[self._cell_item[cells[odd]]]} of {self.name} has rows with different "
                f"scores for {self._labels[run] if self._labels[run].arm else 'the baseline'} at step "
                f"{self._steps[step]} ({where}). Delete the wrong row or, if they are samples, number them "
                "in a column named sample."
            )
        if "sample" not in rows.columns and counts.min() == counts.max():
            for column in (name for name in rows.columns if name.startswith(OTHER)):
                codes, values = pd.factorize(rows[column])
                if len(values) == counts[0] and len(pd.unique(cell_codes * len(values) + codes)) == len(rows):
                    raise UserError(
                        f"Every item of {self.name} has a row for each of {join_names(values)} in the {column}. "
                        "Keep one of those or, if they are samples, name that column sample."
                    )
            self.notes.append(
                f"Every item of {self.name} has {counts[0]} rows, which are averaged as its samples."
            )
        means: np.ndarray = np.bincount(cells, _one_each(answers, scores)) / np.bincount(cells)
        return means.round(12), np.bincount(cells)  # rounded, so that the order of rows changes no digit

    def _short_of_samples(self, counts: np.ndarray) -> np.ndarray:
        """The cells with fewer samples than both their eval and their item have elsewhere."""
        most = []
        for groups in (self._cell_eval, self._cell_item) if counts.min() < counts.max() else ():
            np.maximum.at(largest := np.zeros(groups.max() + 1, dtype=int), groups, counts)
            most.append(largest[groups])
        short: np.ndarray = counts < (np.minimum(*most) if most else 0)
        return short


def _families_by_name(items: Sequence[str]) -> int:
    """The number of groups, if the items are named as in ``template7-12`` and a group has several."""
    stems = pd.Series([*items], dtype=str).str.extract(
        r"^(.*\w[^\W\d_]*?)(?:[\W_]+[^\W\d_]{0,8}|(?<=\d)[^\W\d_]{1,8})\d+$"
    )[0]
    return int(stems.nunique()) if stems.notna().all() and 3 * stems.nunique() <= len(items) else 0


def _one_each(groups: Int[np.ndarray, " rows"], values: np.ndarray) -> np.ndarray:
    """For each group, the value of one of its rows."""
    chosen = np.empty(groups.max() + 1, dtype=values.dtype)
    chosen[groups] = values
    return chosen


def _at_odds(groups: Int[np.ndarray, " rows"], values: np.ndarray) -> int | None:
    """A group whose rows differ, if there is one."""
    differs = values != _one_each(groups, values)[groups]
    return int(groups[differs.argmax()]) if differs.any() else None


def _answers_behind(means: np.ndarray) -> int:
    """The fewest right-or-wrong answers that an item's scores could be the means of, or else 1."""
    multiples = np.arange(1, 65)[:, None] * pd.unique(means)[:100]
    fits = (abs(multiples - multiples.round()) < 0.01).all(axis=1)
    return int(fits.argmax()) + 1 if fits.any() else 1
