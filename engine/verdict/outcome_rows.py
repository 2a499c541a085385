"""Collects one outcome's rows of a scores table, finds what is missing from them, and makes their arrays.

An eval is one run at one step, and its code is ``run index * number of steps + step index``. A cell is one
item in one eval. A cell has one row, or one row for each of its samples.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from shamrun.engine.core import TARGET, RunId, UserError, join_names, pluralize
from shamrun.engine.verdict.scores import Outcome, Units
from shamrun.engine.verdict.table import EXTRA_COLUMN_PREFIX

_NUMBERED_VARIANT = r"^(.*\w[^\W\d_]*?)(?:[\W_]+[^\W\d_]{0,8}|(?<=\d)[^\W\d_]{1,8})\d+$"
"""Matches an item's name such as ``template7-12`` or ``gsm7_variant_12``, and captures its group's name."""


class OutcomeRows:
    """One outcome's rows, averaged into cells. ``rows`` has a column ``eval`` with each row's eval code."""

    def __init__(self, name: str, rows: pd.DataFrame, runs: list[RunId], steps: list[int]) -> None:
        self.name = name
        self.notes: list[str] = []
        """How ambiguous rows were interpreted."""
        self._runs = runs
        self._steps = np.array(steps)
        item_codes, self._items = pd.factorize(rows["item"], sort=True)
        self._units, self._item_order = self._find_units(rows, item_codes)

        cell_codes, cells = pd.factorize(rows["eval"].to_numpy() * len(self._items) + item_codes)
        self._cell_eval, self._cell_item = np.divmod(cells, len(self._items))
        self._cell_score, sample_counts = self._average_samples(rows, cell_codes)
        self._max_samples = int(sample_counts.max())
        self._cell_parsed: np.ndarray | None = None
        if "parsed" in rows.columns:
            self._cell_parsed = np.bincount(cell_codes, rows["parsed"]) / np.bincount(cell_codes)

        # The remaining samples of such a cell may be just its right answers, so the cell counts as missing.
        misses_samples = self._cells_missing_samples(sample_counts)
        self._has_missing_samples = bool(misses_samples.any())
        if self._has_missing_samples:
            self._drop_cells(misses_samples)

        self._items_per_eval = np.bincount(self._cell_eval, minlength=len(runs) * len(steps))
        eval_codes = np.arange(len(self._items_per_eval)).reshape(len(runs), -1)
        self._evals_of_run = dict(zip(runs, eval_codes, strict=True))
        self._is_step_required = self._find_required_steps()
        self.baseline_runs = self._share_baseline()
        """The runs whose step 0 is used as the other runs' baseline, if the table gives it only once."""

    @property
    def required_steps(self) -> tuple[int, ...]:
        """The steps at which every run must have this outcome."""
        return tuple(self._steps[self._is_step_required].tolist())

    def is_complete(self, run: RunId) -> bool:
        """Whether the run has every item at every required step."""
        required_evals = self._evals_of_run[run][self._is_step_required]
        return bool((self._items_per_eval[required_evals] == len(self._items)).all())

    def describe_gaps(self, run: RunId) -> Iterator[str]:
        """A clause about the run's missing evals, and one about its missing items, where it has any."""
        evals = self._evals_of_run[run]
        item_counts = self._items_per_eval[evals]
        empty_steps = self._steps[self._is_step_required & (item_counts == 0)]
        if len(empty_steps):
            yield f"{run} has no {self.name} scores at step {join_names(empty_steps)}"

        is_partial = self._is_step_required & (item_counts > 0) & (item_counts < len(self._items))
        if is_partial.any():
            first_step, *other_steps = self._steps[is_partial]
            present_items = self._cell_item[self._cell_eval == evals[is_partial][0]]
            missing_items = self._items.delete(present_items)
            or_samples = ", or some samples of each" if self._has_missing_samples else ""
            others = f", and others at step {join_names(other_steps)}" if other_steps else ""
            yield (
                f"{run} is missing {pluralize(len(missing_items), 'item')} of {self.name} at step "
                f"{first_step} ({join_names(missing_items)}{or_samples}){others}"
            )

    def to_outcome(self, seeds: dict[str, tuple[int, ...]]) -> Outcome:
        """The arrays of these complete runs, which are given as each arm's seeds.

        They have every step at which all of the runs are complete, so that a control can be plotted too.
        """
        evals_of_arm = {
            arm: np.array([self._evals_of_run[RunId(arm, seed)] for seed in arm_seeds])
            for arm, arm_seeds in seeds.items()
        }
        is_eval_complete = self._items_per_eval == len(self._items)
        is_step_used = np.ones(len(self._steps), dtype=bool) if evals_of_arm else self._is_step_required
        for evals in evals_of_arm.values():
            is_step_used = is_step_used & is_eval_complete[evals].all(axis=0)
        row_of_eval = np.cumsum(is_eval_complete) - 1
        is_cell_used = is_eval_complete[self._cell_eval]

        def arrays_by_arm(cell_values: np.ndarray, steps: np.ndarray | list[int]) -> dict[str, np.ndarray]:
            matrix = np.empty((is_eval_complete.sum(), len(self._items)))  # a row for each complete eval
            cell_rows = row_of_eval[self._cell_eval[is_cell_used]]
            matrix[cell_rows, self._cell_item[is_cell_used]] = cell_values[is_cell_used]
            return {
                arm: matrix[row_of_eval[evals[:, steps]]][..., self._item_order]
                for arm, evals in evals_of_arm.items()
            }

        samples = self._max_samples if self._max_samples > 1 else _infer_sample_count(self._cell_score)
        return Outcome(
            name=self.name,
            steps=tuple(self._steps[is_step_used].tolist()),
            arms=arrays_by_arm(self._cell_score, is_step_used),
            units=self._units,
            samples_per_item=samples,
            parsed={} if self._cell_parsed is None else arrays_by_arm(self._cell_parsed, [0, -1]),
        )

    def _find_required_steps(self) -> Bool[np.ndarray, " steps"]:
        """Mark the first and the last step and, for the target, every step that any run has."""
        is_required = np.zeros(len(self._steps), dtype=bool)
        if self.name == TARGET:
            is_required |= self._items_per_eval.reshape(len(self._runs), -1).sum(axis=0) > 0
        is_required[[0, -1]] = True
        return is_required

    def _share_baseline(self) -> Sequence[RunId]:
        """If only one arm has step 0, use that as the other runs' step 0, and return the runs that have it.

        A single such run serves every run. Of several, each serves the runs with the same seed.
        """
        sources = [run for run in self._runs if self._items_per_eval[self._evals_of_run[run][0]]]
        if len({run.arm for run in sources}) != 1 or len(sources) == len(self._runs):
            return []
        baseline_by_seed = {run.seed: self._evals_of_run[run][0] for run in sources}
        for run, evals in self._evals_of_run.items():
            seed = sources[0].seed if len(sources) == 1 else run.seed
            evals[0] = baseline_by_seed.get(seed, evals[0])
        where = f"under {sources[0].arm}" if sources[0].arm else "once"
        served = "every run" if len(sources) == 1 else "the runs of the same seed"
        self.notes.append(f"Step 0 is given only {where}, and is taken as the baseline of {served}.")
        return sources

    def _find_units(
        self, rows: pd.DataFrame, item_codes: Int[np.ndarray, " rows"]
    ) -> tuple[Units, np.ndarray]:
        """Group the items by cluster. Also returns the order that lists the items unit by unit."""
        clusters: Sequence[str | None] = [None] * len(self._items)
        if "cluster" in rows.columns:
            cluster_codes = rows["cluster"].cat.codes.to_numpy()
            item = _find_inconsistent_group(item_codes, cluster_codes)
            if item is not None:
                raise UserError(
                    f"Item {self._items[item]} of {self.name} is in more than one cluster. "
                    "Give each item its own name, and the same cluster in every row."
                )
            clusters = list(rows["cluster"].cat.categories[_one_value_per_group(item_codes, cluster_codes)])
        elif (groups := _count_groups_in_names(self._items)) > 1:
            self.notes.append(
                f"The names of the items of {self.name} suggest {groups:,} groups, but they count as "
                "independent. If a group's items are variants of one template, add a column named cluster."
            )
        units, item_order = Units.of(list(self._items), clusters)
        if len(units.sizes) < 2:
            raise UserError(
                f"{self.name} has only one item or cluster, so its noise cannot be measured. Give a row for "
                "each item, not one for the mean."
            )
        return units, item_order

    def _average_samples(
        self, rows: pd.DataFrame, cell_codes: Int[np.ndarray, " rows"]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's mean score and number of samples. Repeated rows that are not samples must agree."""
        scores = rows["score"].to_numpy()
        row_counts = np.bincount(cell_codes)
        if row_counts.max() == 1:
            return _one_value_per_group(cell_codes, scores), row_counts

        # Rows with the same answer code are copies of one answer.
        has_unnumbered_samples = "sample" not in rows.columns and row_counts.min() == row_counts.max()
        if "sample" in rows.columns:
            samples = rows["sample"].cat
            answer_codes, _ = pd.factorize(cell_codes * len(samples.categories) + samples.codes.to_numpy())
        elif has_unnumbered_samples:
            answer_codes = np.arange(len(rows))
        else:
            answer_codes = cell_codes
        cell_of_answer = _one_value_per_group(answer_codes, cell_codes)
        answer = _find_inconsistent_group(answer_codes, scores)
        if answer is not None:
            raise self._conflict_error(cell_of_answer[answer], rows.index[answer_codes == answer])
        if has_unnumbered_samples:
            self._check_rows_are_samples(rows, cell_codes, rows_per_cell=row_counts[0])
            self.notes.append(
                f"Every item of {self.name} has {row_counts[0]} rows, which are averaged as its samples."
            )

        sample_counts = np.bincount(cell_of_answer)
        sums = np.bincount(cell_of_answer, _one_value_per_group(answer_codes, scores))
        return (sums / sample_counts).round(12), sample_counts  # rounded, so the order of rows cannot matter

    def _conflict_error(self, cell: int, row_labels: pd.Index) -> UserError:
        """The error for rows that give one answer different scores."""
        run_index, step_index = divmod(self._cell_eval[cell], len(self._steps))
        run = self._runs[run_index]
        where = f"{row_labels.name or 'row'}s {join_names(row_labels)}"
        return UserError(
            f"Item {self._items[self._cell_item[cell]]} of {self.name} has rows with different "
            f"scores for {run if run.arm else 'the baseline'} at step "
            f"{self._steps[step_index]} ({where}). Delete the wrong row or, if they are samples, number them "
            "in a column named sample."
        )

    def _check_rows_are_samples(
        self, rows: pd.DataFrame, cell_codes: Int[np.ndarray, " rows"], rows_per_cell: int
    ) -> None:
        """Refuse repeated rows that an extra column tells apart, such as one row for each filter."""
        for column in rows.columns:
            if not column.startswith(EXTRA_COLUMN_PREFIX):
                continue
            codes, values = pd.factorize(rows[column])
            if len(values) == rows_per_cell and len(pd.unique(cell_codes * len(values) + codes)) == len(rows):
                raise UserError(
                    f"Every item of {self.name} has a row for each of {join_names(values)} in the {column}. "
                    "Keep one of those or, if they are samples, name that column sample."
                )

    def _cells_missing_samples(self, sample_counts: np.ndarray) -> Bool[np.ndarray, " cells"]:
        """Mark the cells that have fewer samples than both their eval and their item have elsewhere."""
        if sample_counts.min() == sample_counts.max():
            return np.zeros(len(sample_counts), dtype=bool)
        max_in_eval = _max_in_group(self._cell_eval, sample_counts)
        max_for_item = _max_in_group(self._cell_item, sample_counts)
        misses_samples: np.ndarray = sample_counts < np.minimum(max_in_eval, max_for_item)
        return misses_samples

    def _drop_cells(self, is_dropped: Bool[np.ndarray, " cells"]) -> None:
        self._cell_eval = self._cell_eval[~is_dropped]
        self._cell_item = self._cell_item[~is_dropped]
        self._cell_score = self._cell_score[~is_dropped]
        if self._cell_parsed is not None:
            self._cell_parsed = self._cell_parsed[~is_dropped]


def _count_groups_in_names(items: Sequence[str]) -> int:
    """The number of groups, if all items are named like ``template7-12`` with 3 or more per group. Else 0."""
    groups = pd.Series(list(items), dtype=str).str.extract(_NUMBERED_VARIANT)[0]
    if groups.notna().all() and 3 * groups.nunique() <= len(items):
        return int(groups.nunique())
    return 0


def _one_value_per_group(groups: Int[np.ndarray, " rows"], values: np.ndarray) -> np.ndarray:
    """For each group, the value of one of its rows."""
    chosen = np.empty(groups.max() + 1, dtype=values.dtype)
    chosen[groups] = values
    return chosen


def _max_in_group(groups: Int[np.ndarray, " rows"], counts: Int[np.ndarray, " rows"]) -> np.ndarray:
    """For each row, the largest count in its group."""
    largest = np.zeros(groups.max() + 1, dtype=int)
    np.maximum.at(largest, groups, counts)
    by_row: np.ndarray = largest[groups]
    return by_row


def _find_inconsistent_group(groups: Int[np.ndarray, " rows"], values: np.ndarray) -> int | None:
    """A group whose rows have different values, if there is one."""
    differs = values != _one_value_per_group(groups, values)[groups]
    return int(groups[differs.argmax()]) if differs.any() else None


def _infer_sample_count(scores: np.ndarray) -> int:
    """The smallest k up to 64 for which the scores could be means of k right-or-wrong answers. Else 1."""
    multiples = np.arange(1, 65)[:, None] * pd.unique(scores)[:100]
    are_integers = (abs(multiples - multiples.round()) < 0.01).all(axis=1)
    return int(are_integers.argmax()) + 1 if are_integers.any() else 1
