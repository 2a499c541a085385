"""Grades an eval's answers, whether they are new or were stored. Nothing here loads a model."""

import time
from collections.abc import Sequence

import pandas as pd
from filelock import FileLock

from shamrun.engine import machine
from shamrun.engine.grading.marker import Answer, Marker
from shamrun.engine.protocol.pinning import items_hash
from shamrun.engine.protocol.task import file_of
from shamrun.engine.study.evals import Eval, Slot
from shamrun.engine.study.folder import Study
from shamrun.engine.study.records import Invariants
from shamrun.engine.study.regrading import find_regrading
from shamrun.engine.tasks.graders import GRADER_HASH
from shamrun.engine.tasks.items import Item

_COLUMNS = ["item", "sample", "completion", "tokens", "finished", "starts_thinking", "score", "status"]


def graded(marker: Marker, answers: Sequence[Answer], samples: int, out_of: int = 0) -> pd.DataFrame:
    """A row for each answer, given with the ``samples`` of each item together.

    If they are a few of a larger eval, its faults are a share of ``out_of``.
    """
    marker.allow_for(max(len(answers), out_of))
    rows = [
        (
            each.item.id,
            number % samples,
            each.text,
            len(each.tokens),
            each.finished,
            each.starts_thinking,
            *grade,
        )
        for number, (each, grade) in enumerate(zip(answers, marker.grades(answers), strict=True))
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)


def grading_invariants(study: Study, items: list[Item]) -> Invariants:
    """The invariants of an eval that grading alone decides."""
    found = {
        "grader": GRADER_HASH,
        "items": items_hash(items),
        "math-verify": machine.libraries()["math-verify"],
    }
    if file := file_of(items[0].grader):
        found[f"source of {file}"] = study.pinned.code[file]
    return found


def regrade(study: Study) -> int:
    """Make every missing eval whose completions are stored under an earlier version. Return how many."""
    outcomes = {name: study.items(pinned) for name, pinned in study.pinned.outcome_items.items()}
    code = {file: study.sources(file) for file in study.pinned.code}
    sources = find_regrading(study, study.pinned, outcomes, code).sources
    with Marker(study) as marker:
        for place, source in sources.items():
            with FileLock(place.path / ".lock"):
                if place.result() is None:
                    _regrade(study, marker, outcomes[place.outcome], place, source)
    return len(sources)


def _regrade(study: Study, marker: Marker, items: list[Item], place: Slot, source: Eval) -> None:
    began, stored, decoding = time.monotonic(), source.samples(), study.protocol.decoding
    if "finished" not in stored:
        # Older evals lack this column. An answer within the limit has ended by itself.
        finished = (stored["tokens"] < decoding.max_tokens) | (stored["status"] == "unparsed")
        stored = stored.assign(finished=finished, starts_thinking=False)
    by_id = {item.id: item for item in items}
    answers = [
        Answer(by_id[row.item], row.completion, [], row.finished, row.starts_thinking)
        for row in stored.itertuples()
    ]
    samples = graded(marker, answers, decoding.samples).assign(
        sample=stored["sample"], tokens=stored["tokens"]
    )
    kept = {
        name: value for name, value in source.record.invariants.items() if not name.startswith("source of ")
    }
    invariants = kept | grading_invariants(study, items)
    place.store(samples, source.record.checkpoint, time.monotonic() - began, invariants, marker.faults)
