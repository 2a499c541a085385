"""The report's section of example answers, from the last checkpoint of main's first seed."""

from collections.abc import Iterator

from shamrun.engine.core import MAIN, TARGET, RunId, join_names, pluralize
from shamrun.engine.report.blocks import Block, Table
from shamrun.engine.study import Study
from shamrun.engine.views import (
    SampleFilter,
    SampleQuery,
    Sentence,
    read_sample_page,
)

_ANSWER_CHANGES: tuple[SampleFilter, ...] = ("became right", "became wrong")
_EXAMPLES_PER_CHANGE = 3
_MAX_EXAMPLE_CHARACTERS = 600


def examples_section(study: Study) -> Iterator[Block]:
    """The first few answers on the target that training made right, and that it made wrong."""
    run = RunId(MAIN, study.protocol.seeds[0])
    step = study.protocol.training.steps
    rows = []
    for change in _ANSWER_CHANGES:
        query = SampleQuery(study.path, run, step, TARGET, change)
        for index in range(_EXAMPLES_PER_CHANGE):
            page = read_sample_page(query, 0, index, 0)  # a page that holds only the row at this index
            if page and (row := page.rows.get(index)):
                texts = (row.prompt, row.base.text, row.checkpoint.text)
                rows.append((change, row.name, *map(_shorten, texts)))
    if page and rows:
        counts = join_names(f"{page.counts[change]:,} {change}" for change in _ANSWER_CHANGES)
        answers = pluralize(page.counts["all"], "answer")
        yield Sentence(
            f"Of the {answers} of {run} at step {step}, {counts}. These are the first of each kind."
        )
        yield Table(("Change", "Item", "Prompt", "Base model", "Trained"), rows)


def _shorten(text: str) -> str:
    """Cut the middle out of a long text."""
    if len(text) <= _MAX_EXAMPLE_CHARACTERS:
        return text
    half = _MAX_EXAMPLE_CHARACTERS // 2
    return f"{text[:half]} […] {text[-half:]}"
