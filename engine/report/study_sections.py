"""The sections that a report on a scores file cannot have: circuit findings, and example answers.

Both are about the last checkpoint of main's first seed.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from shamrun.engine.circuits import (
    SCRUBBING_DESCRIPTIONS,
    Checkpoint,
    ScrubMeasure,
    ScrubRequest,
    ScrubSummary,
    format_percent_estimate,
    hypotheses_tried_sentence,
    study_prompts,
    summarize_scrub,
    tried_hypotheses,
)
from shamrun.engine.core import MAIN, TARGET, RunId, UserError, join_names, pluralize
from shamrun.engine.report.blocks import Block, ReportFigure, Table
from shamrun.engine.report.figures import draw_heatmap
from shamrun.engine.study import Study
from shamrun.engine.views import (
    Heatmap,
    HeatmapQuery,
    HeatmapView,
    SampleFilter,
    SampleQuery,
    Sentence,
    build_heatmap,
    read_sample_page,
)

_HEATMAP_VIEWS: tuple[HeatmapView, ...] = ("checkpoint", "minus placebo", "mediation")
_ANSWER_CHANGES: tuple[SampleFilter, ...] = ("became right", "became wrong")
_MAX_EFFECTS_NAMED = 6
_EXAMPLES_PER_CHANGE = 3
_MAX_EXAMPLE_CHARACTERS = 600
_RUNG_EXPLANATION = (
    "The rung is the level in Pearl's causal hierarchy: 2 is an intervention, and 3 a counterfactual."
)


def circuits_section(study: Study) -> Iterator[Block]:
    """The heatmaps and the causal scrubbing results that have been computed. Nothing new is run."""
    checkpoint = Checkpoint(
        study=study.path, run=RunId(MAIN, study.protocol.seeds[0]), step=study.protocol.training.steps
    )
    blocks: list[Block] = []
    try:
        for view in _HEATMAP_VIEWS:
            heatmap = build_heatmap(HeatmapQuery(study.path, checkpoint.run, checkpoint.step, view))
            if heatmap.rows and not heatmap.is_preview:
                blocks += _heatmap_blocks(view, heatmap)
        blocks += _scrubbing_blocks(study, checkpoint)
    except UserError as error:
        blocks.append(Sentence(f"Circuit results could not be read. {error}", is_warning=True))
    if blocks:
        yield Sentence(f"These findings are about {checkpoint}, and do not affect the verdict.")
        yield from blocks
    else:
        yield Sentence(f"No circuit analysis of {checkpoint} has been run.")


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


def _heatmap_blocks(view: HeatmapView, heatmap: Heatmap) -> Iterator[Block]:
    """A heatmap, a sentence on its largest effects, and its warnings."""
    cells = [cell for row in heatmap.rows.values() for cell in row if cell]
    caption = f"{heatmap.title}, main minus the placebo." if view == "minus placebo" else f"{heatmap.title}."
    if any(cell.is_dim for cell in cells):
        caption += " Cells within the noise are blank."
    yield ReportFigure(
        name=f"circuits-{view.replace(' ', '-')}",
        caption=f"{caption} {heatmap.instrument}",
        draw=partial(draw_heatmap, heatmap),
    )
    by_size = sorted((cell for cell in cells if not cell.is_dim), key=lambda cell: -abs(cell.estimate.value))
    effects = [f"{cell.name} {cell.estimate}" for cell in by_size[:_MAX_EFFECTS_NAMED]]
    if effects:
        finding = f"The largest effects ({heatmap.unit}) are {join_names(effects, _MAX_EFFECTS_NAMED)}."
    else:
        finding = "No cell stands out."
    notes = [remark.text for remark in heatmap.remarks if not remark.is_warning]
    yield Sentence(" ".join([finding, *notes]))
    yield from (remark for remark in heatmap.remarks if remark.is_warning)


def _scrubbing_blocks(study: Study, checkpoint: Checkpoint) -> Iterator[Block]:
    """A table of every hypothesis that was tried on the task, with this checkpoint's result if it has one."""
    prompts = study_prompts(study, whole_file=True)
    entries = tried_hypotheses(checkpoint, prompts.history_name)
    rows = []
    rungs = set()
    for entry in entries:
        hypothesis = entry.hypothesis
        rung = hypothesis.rung
        cells: tuple[str, ...] = (entry.model, "", "", entry.result or "")  # the model that it was tried on
        with suppress(UserError):
            if result := ScrubRequest(model=checkpoint, prompts=prompts, hypothesis=hypothesis).result():
                scrub = summarize_scrub(result, hypothesis)
                rung = scrub.rung
                shares = (_explained_share(scrub, "behaviour"), _explained_share(scrub, "kl"))
                cells = (str(checkpoint), *shares, f"{scrub.result}: {scrub.reason}")
        rungs.add(rung)
        nodes = "; ".join(f"{name}: {' '.join(node.components)}" for name, node in hypothesis.nodes.items())
        rows.append((nodes, str(rung), *cells))
    if rows:
        yield Table(
            ("Hypothesis", "Rung", "Model", "Logit difference explained", "KL explained", "Result"), rows
        )
        sentences = [
            hypotheses_tried_sentence(len(rows)),
            _RUNG_EXPLANATION,
            *(str(SCRUBBING_DESCRIPTIONS[rung]) for rung in sorted(rungs)),
        ]
        yield Sentence(" ".join(sentences))


def _explained_share(scrub: ScrubSummary, measure: ScrubMeasure) -> str:
    figures = scrub.figures.measures.get(measure) if scrub.figures else None
    return format_percent_estimate(figures.explained) if figures and figures.explained else ""


def _shorten(text: str) -> str:
    """Cut the middle out of a long text."""
    if len(text) <= _MAX_EXAMPLE_CHARACTERS:
        return text
    half = _MAX_EXAMPLE_CHARACTERS // 2
    return f"{text[:half]} […] {text[-half:]}"
