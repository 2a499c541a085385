"""What only a study can add to a report: circuit findings, and some of the answers themselves."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from shamrun.engine.circuits import (
    SCRUBBING,
    Checkpoint,
    has_pairs,
    percent,
    scrub_request,
    study_prompts,
    summarize_scrub,
    tried_hypotheses,
    tried_sentence,
)
from shamrun.engine.core import MAIN, TARGET, RunId, UserError, join_names, pluralize
from shamrun.engine.report.blocks import Block, Figure, Table
from shamrun.engine.report.figures import draw_heatmap
from shamrun.engine.study import Study
from shamrun.engine.views import (
    Filter,
    Heatmap,
    HeatmapQuery,
    HeatmapView,
    Query,
    Sentence,
    build_heatmap,
    read_page,
)

_VIEWS: tuple[HeatmapView, ...] = ("checkpoint", "minus placebo", "mediation")
_CHANGES: tuple[Filter, ...] = ("became right", "became wrong")
_STRONGEST, _EXAMPLES, _LONGEST = 6, 3, 600


def circuits(study: Study) -> Iterator[Block]:
    last = Checkpoint(
        study=study.path, run=RunId(MAIN, study.protocol.seeds[0]), step=study.protocol.training.steps
    )
    blocks: list[Block] = []
    can_patch = has_pairs(study.protocol)
    try:
        for view in (view for view in _VIEWS if can_patch or view == "mediation"):
            found = build_heatmap(HeatmapQuery(study.path, last.run, last.step, view))
            if found.rows and not found.is_preview:
                blocks += _map(view, found)
        blocks += _scrubs(study, last) if can_patch else []
    except UserError as error:
        blocks.append(Sentence(f"Circuit results could not be read. {error}", True))
    yield Sentence(
        f"These are of {last}, and decide nothing."
        if blocks
        else f"No circuit analysis of {last} has been run."
    )
    yield from blocks


def examples(study: Study) -> Iterator[Block]:
    run, step, rows = RunId(MAIN, study.protocol.seeds[0]), study.protocol.training.steps, []
    for change in _CHANGES:
        for place in range(_EXAMPLES):
            page = read_page(Query(study.path, run, step, TARGET, change), 0, place, 0)
            if page and (row := page.rows.get(place)):
                texts = (row.prompt, row.base.text, row.checkpoint.text)
                rows.append((change, row.name, *map(_shortened, texts)))
    if page and rows:
        counts = join_names(f"{page.counts[change]:,} {change}" for change in _CHANGES)
        answers = pluralize(page.counts["all"], "answer")
        yield Sentence(
            f"Of the {answers} of {run} at step {step}, {counts}. These are the first of each kind."
        )
        yield Table(("Change", "Item", "Prompt", "Base model", "Trained"), rows)


def _map(view: HeatmapView, found: Heatmap) -> Iterator[Block]:
    title = found.title + ", main minus the placebo" * (view == "minus placebo")
    cells = [cell for row in found.rows.values() for cell in row if cell]
    blank = " Cells within the noise are blank." * any(cell.is_dim for cell in cells)
    yield Figure(
        f"circuits-{view.replace(' ', '-')}",
        f"{title}.{blank} {found.instrument}",
        partial(draw_heatmap, found),
    )
    strongest = sorted((cell for cell in cells if not cell.is_dim), key=lambda cell: -abs(cell.figure.value))
    named = [f"{cell.name} {cell.figure}" for cell in strongest[:_STRONGEST]]
    largest = (
        f"The largest effects ({found.unit}) are {join_names(named, _STRONGEST)}."
        if named
        else "No cell stands out."
    )
    yield Sentence(" ".join([largest, *(remark.text for remark in found.remarks if not remark.is_warning)]))
    yield from (remark for remark in found.remarks if remark.is_warning)


def _scrubs(study: Study, last: Checkpoint) -> Iterator[Block]:
    prompts, rows = study_prompts(study, whole_file=True), []
    entries = tried_hypotheses(last, prompts.family)
    for entry in entries:
        hypothesis, figures = entry.hypothesis, (entry.model, f"{entry.recovered:.0%}", "")
        with suppress(UserError):
            if result := scrub_request(last, prompts, hypothesis).result():
                found = summarize_scrub(result, hypothesis)
                figures = (str(last), percent(found.recovered), found.result)
        nodes = "; ".join(f"{name}: {' '.join(node.components)}" for name, node in hypothesis.nodes.items())
        rows.append((nodes, str(hypothesis.rung), *figures))
    if rows:
        yield Table(("Hypothesis", "Rung", "Model", "KL recovered", "Result"), rows)
        rungs = sorted({entry.hypothesis.rung for entry in entries})
        yield Sentence(" ".join([tried_sentence(len(rows)), *(str(SCRUBBING[rung]) for rung in rungs)]))


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]} […] {text[-_LONGEST // 2 :]}"
