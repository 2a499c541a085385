"""Reads the causal scrubbing results of one hypothesis, for the Circuits pane.

The cursor is the run and the step that the user has selected in the workbench.
"""

from contextlib import suppress
from dataclasses import dataclass

from shamrun import engine
from shamrun.engine.circuits import (
    Checkpoint,
    Estimate,
    Hypothesis,
    NotReadyError,
    ScrubHistoryEntry,
    ScrubRequest,
    bundled_hypotheses,
    prompt_annotations,
    study_prompts,
    tried_hypotheses,
)
from shamrun.engine.core import RunId
from shamrun.engine.study import Study, layout
from shamrun.engine.views.heatmap_types import HeatmapQuery
from shamrun.engine.views.plots import Curve, PlotPoint, curve_through


@dataclass(frozen=True)
class ScrubAtCursor:
    """The result of scrubbing a hypothesis at the selected checkpoint."""

    word: str
    """``pass``, ``fail`` or ``inconclusive``."""
    reason: str
    rung: int
    """The level in Pearl's causal hierarchy that the result has earned."""
    explained: Estimate | None
    """The share of the deciding measure that the hypothesis explains, if there is one."""
    sentences: list[str]
    """The details of the result."""


@dataclass(frozen=True)
class ScrubView:
    """All that the Circuits pane shows about one hypothesis."""

    hypothesis: Hypothesis
    subject: str
    """The prompts and the checkpoint at the cursor, as a heading."""
    result: ScrubAtCursor | None
    """``None`` if the hypothesis was not scrubbed at the cursor."""
    curves: list[Curve]
    """The share that is explained at each checkpoint of each arm, in the cursor's seed."""
    scrubbed_steps: frozenset[int]
    """The checkpoints of the cursor's run that have a result."""
    history: list[ScrubHistoryEntry]
    """The hypotheses that were already tried on this task."""
    features: list[str]
    """The features of the prompts that a hypothesis can name."""
    positions: list[str]
    """The token positions that a hypothesis can name."""
    loadable_names: list[str]
    """The names of the saved and the bundled hypotheses."""


def read_scrubs(query: HeatmapQuery, hypothesis: Hypothesis) -> ScrubView:
    """Read a hypothesis's stored results at every checkpoint of the query's seed."""
    study = Study.open(query.study)
    request = request_at_cursor(study, query, hypothesis)
    at_cursor = None
    scrubbed_steps = set()
    points_by_arm: dict[str, dict[int, PlotPoint]] = {}
    checkpoints = checkpoints_of_seed(study, query) if hypothesis.nodes else []
    for checkpoint in checkpoints:
        result = None
        with suppress(NotReadyError):
            result = request.model_copy(update={"model": checkpoint}).result()
        if result is None:
            continue
        summary = engine.circuits.summarize_scrub(result, hypothesis)
        if summary.explained and not request.is_outdated(result):
            points_by_arm.setdefault(checkpoint.run.arm, {})[checkpoint.step] = PlotPoint(*summary.explained)
        if checkpoint.run == query.run:
            scrubbed_steps.add(checkpoint.step)
        if checkpoint == request.model:
            at_cursor = ScrubAtCursor(
                word=summary.result,
                reason=summary.reason,
                rung=summary.rung,
                explained=summary.explained,
                sentences=list(engine.circuits.scrub_sentences(summary)),
            )
    annotations = prompt_annotations(request.prompts)
    steps = study.protocol.checkpoints
    return ScrubView(
        hypothesis=hypothesis,
        subject=f"{request.prompts.name} on {request.model}",
        result=at_cursor,
        curves=[curve_through(arm, None, points, steps) for arm, points in points_by_arm.items()],
        scrubbed_steps=frozenset(scrubbed_steps),
        history=tried_hypotheses(request.model, request.prompts.history_name),
        features=annotations.features,
        positions=annotations.positions,
        loadable_names=[*layout.saved_hypotheses(study.path), *bundled_hypotheses()],
    )


def request_at_cursor(study: Study, query: HeatmapQuery, hypothesis: Hypothesis) -> ScrubRequest:
    """The request to scrub a hypothesis at the query's checkpoint, on its task."""
    checkpoint = Checkpoint(study=study.path, run=query.run, step=query.step)
    prompts = study_prompts(study, query.task, whole_file=True)
    return ScrubRequest(model=checkpoint, prompts=prompts, hypothesis=hypothesis)


def checkpoints_of_seed(study: Study, query: HeatmapQuery) -> list[Checkpoint]:
    """Every checkpoint of every arm, in the query's seed."""
    return [
        Checkpoint(study=study.path, run=RunId(arm, query.run.seed), step=step)
        for arm in study.protocol.rewards
        for step in study.protocol.checkpoints
    ]
