"""A hypothesis's scrubs on one study, and the actions that the Circuits pane takes on it."""

from contextlib import suppress
from dataclasses import dataclass

from shamrun import engine
from shamrun.engine.circuits import (
    Checkpoint,
    Estimate,
    Hypothesis,
    NotReadyError,
    ScrubDataset,
    ScrubHistoryEntry,
    ScrubRequest,
    bundled_hypotheses,
    scrub_request,
    study_prompts,
    tried_hypotheses,
)
from shamrun.engine.core import RunId
from shamrun.engine.study import Study, layout
from shamrun.engine.views.heatmap_types import HeatmapQuery
from shamrun.engine.views.plots import Curve, Point, joined


@dataclass(frozen=True)
class ScrubAtCursor:
    word: str
    reason: str
    kl: float
    recovered: Estimate
    sentences: list[str]


@dataclass(frozen=True)
class ScrubView:
    hypothesis: Hypothesis
    subject: str
    result: ScrubAtCursor | None
    """At the cursor."""
    course: list[Curve]
    """The share recovered at each checkpoint of each arm, at the cursor's seed."""
    history: list[ScrubHistoryEntry]
    features: list[str]
    positions: list[str]
    loadable: list[str]


def read_scrubs(query: HeatmapQuery, hypothesis: Hypothesis) -> ScrubView:

    study = Study.open(query.study)
    here = request_at_cursor(study, query, hypothesis)
    result, marks = None, dict[str, dict[int, Point]]()
    for checkpoint in checkpoints_of_seed(study, query) if hypothesis.nodes else []:
        with suppress(NotReadyError):
            if scrubbed := here.model_copy(update={"model": checkpoint}).result():
                found = engine.circuits.summarize_scrub(scrubbed, hypothesis)
                marks.setdefault(checkpoint.run.arm, {})[checkpoint.step] = Point(*found.recovered)
                if checkpoint == here.model:
                    sentences = [*engine.circuits.scrub_sentences(found)]
                    result = ScrubAtCursor(
                        found.result, found.reason, found.kl.value, found.recovered, sentences
                    )
    pool = ScrubDataset(here.prompts)
    saved = layout.saved_hypotheses(study.path)
    return ScrubView(
        hypothesis,
        f"{here.prompts.name} on {here.model}",
        result,
        [joined(arm, None, points) for arm, points in marks.items()],
        tried_hypotheses(here.model, here.prompts.family),
        pool.features,
        pool.positions,
        [*saved, *bundled_hypotheses()],
    )


def request_at_cursor(study: Study, query: HeatmapQuery, hypothesis: Hypothesis) -> ScrubRequest:
    checkpoint = Checkpoint(study=study.path, run=query.run, step=query.step)
    return scrub_request(checkpoint, study_prompts(study, query.task, whole_file=True), hypothesis)


def checkpoints_of_seed(study: Study, query: HeatmapQuery) -> list[Checkpoint]:
    runs = (RunId(arm, query.run.seed) for arm in study.protocol.rewards)
    return [
        Checkpoint(study=study.path, run=run, step=step)
        for run in runs
        for step in study.protocol.checkpoints
    ]
