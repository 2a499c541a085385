"""A checkpoint's answers beside the base model's, a screenful at a time."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from shamrun.engine.core import RunId
from shamrun.engine.study import StoredEval, Study, attempt_to_show, baseline_in, eval_slot
from shamrun.engine.tasks import Item

if TYPE_CHECKING:
    import pandas as pd

Filter = Literal["all", "became right", "became wrong", "unparsed", "cut off"]
FILTERS: tuple[Filter, ...] = get_args(Filter)
GLIMPSE = 200


@dataclass(frozen=True)
class Query:
    study: Path
    run: RunId
    step: int
    outcome: str
    filter: Filter = "all"
    search: str = ""


class ShownAnswer(NamedTuple):
    text: str
    status: str


@dataclass(frozen=True)
class SampleRow:
    number: int
    """Its place among all of the outcome's answers, which is the same at every checkpoint."""
    name: str
    prompt: str
    expected: tuple[str, ...]
    base: ShownAnswer
    checkpoint: ShownAnswer


@dataclass(frozen=True)
class Page:
    query: Query
    counts: dict[Filter, int]
    """How many answers each filter would leave of those that the search finds."""
    rows: dict[int, SampleRow]
    """By their place among the answers that are left. Only the selected one has its texts whole."""
    selected: int


def read_page(query: Query, anchor: int, move: int, reach: int) -> Page | None:
    """The rows within ``reach`` of the one that lies ``move`` on from the row numbered ``anchor``.

    ``None`` if the checkpoint has not been evaluated.
    """
    study = Study.open(query.study)
    if query.outcome not in study.pinned.outcome_items or query.run not in study.protocol.run_ids:
        return None
    baselines = eval_slot(study.path, study.pinned, query.outcome).newest_of_each_environment()
    after = next(iter(baselines), None)
    if query.step:
        attempt = attempt_to_show(study.path, study.pinned, query.run)
        if attempt is None or query.step not in attempt.record.weights:
            return None
        after = eval_slot(study.path, study.pinned, query.outcome, attempt, query.step).result()
    if not baselines or after is None:
        return None
    before = baseline_in(after.environment, baselines)
    name = study.pinned.outcome_items[query.outcome]
    kept = _matches(study, name, before, after, query.search)
    table, items = _paired(before, after), _items(study, name)
    numbers = kept[query.filter]
    last = len(numbers) - 1
    selected = max(0, min(min(int(numbers.searchsorted(anchor)), last) + move, last))
    places = range(max(0, selected - reach), min(last, selected + reach) + 1)
    rows = {}
    for place, row in zip(places, table.loc[numbers[places.start : places.stop]].itertuples(), strict=True):
        end, item = None if place == selected else GLIMPSE, items[row.item]
        rows[place] = SampleRow(
            row.Index,
            row.item if study.protocol.decoding.samples == 1 else f"{row.item} #{row.sample + 1}",
            item.text if place == selected else item.text[-GLIMPSE:],
            item.answers,
            ShownAnswer(row.completion_base[:end], row.status_base),
            ShownAnswer(row.completion[:end], row.status),
        )
    return Page(query, {name: len(found) for name, found in kept.items()}, rows, selected)


@lru_cache(maxsize=4)
def _items(study: Study, name: str) -> dict[str, Item]:
    return {item.id: item for item in study.items(name)}


@lru_cache(maxsize=4)
def _samples(result: StoredEval) -> "pd.DataFrame":
    return result.samples(["item", "sample", "completion", "status"])


@lru_cache(maxsize=2)
def _paired(before: StoredEval, after: StoredEval) -> "pd.DataFrame":
    return _samples(before).merge(_samples(after), on=["item", "sample"], suffixes=("_base", ""))


@lru_cache(maxsize=2)
def _matches(
    study: Study, name: str, before: StoredEval, after: StoredEval, search: str
) -> "dict[Filter, pd.Index]":
    table = _paired(before, after)
    if search:
        texts = [table[column] for column in ("item", "completion", "completion_base")]
        texts.append(table["item"].map({key: item.text for key, item in _items(study, name).items()}))
        table = table[sum(text.str.contains(search, case=False, regex=False) for text in texts) > 0]
    was, now = table["status_base"], table["status"]
    return {
        "all": table.index,
        "became right": table.index[~was.isin(["right", "fault"]) & (now == "right")],
        "became wrong": table.index[(was == "right") & ~now.isin(["right", "fault"])],
        "unparsed": table.index[was.isin(["unparsed", "fault"]) | now.isin(["unparsed", "fault"])],
        "cut off": table.index[(was == "cut_off") | (now == "cut_off")],
    }
