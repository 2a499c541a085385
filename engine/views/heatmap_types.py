"""What a heatmap of components shows, apart from how it is drawn, and the jobs that would fill it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from shamrun import engine
from shamrun.engine.circuits import (
    Checkpoint,
    Estimate,
    MediationRequest,
    PatchRequest,
    mediation_request,
    patch_plan,
    reference_placebo,
    study_prompts,
)
from shamrun.engine.core import MAIN, RunId
from shamrun.engine.protocol import PatchMethod
from shamrun.engine.study import Study
from shamrun.engine.views.plots import Curve
from shamrun.engine.views.verdict_summary import Sentence

HeatmapView = Literal["checkpoint", "minus base", "minus placebo", "mediation"]


@dataclass(frozen=True)
class HeatmapQuery:
    study: Path
    run: RunId
    step: int
    view: HeatmapView = "checkpoint"
    by_position: bool = False
    raw: bool = False
    task: str | None = None
    """Here and below, ``None`` is the protocol's own."""
    method: PatchMethod | None = None
    outcome: str | None = None
    way: int = 0
    """For mediation: counts through the two directions of each measure."""

    def placebo(self, study: Study) -> str | None:
        return reference_placebo(study.protocol) if self.run.arm == MAIN else self.run.arm

    def request(self, study: Study, run: RunId, step: int) -> PatchRequest | MediationRequest:
        if self.view == "mediation":
            return mediation_request(study, run, step, self.outcome)
        return PatchRequest(
            model=Checkpoint(study=study.path, run=run if step else study.protocol.run_ids[0], step=step),
            prompts=study_prompts(study, self.task),
            method=self.method or patch_plan(study.protocol).method,
        )

    def needs(self, study: Study) -> list[PatchRequest | MediationRequest]:
        """The least that shows something."""
        main, placebo = RunId(MAIN, self.run.seed), self.placebo(study)
        places = [(self.run, self.step)]
        if self.view == "minus base":
            places.append((self.run, 0))
        elif self.view == "minus placebo":
            places = [(main, self.step), (RunId(placebo, main.seed), self.step)] if placebo else []
        elif self.view == "mediation":
            places = [(main, self.step), *places] if self.step else []
        return [self.request(study, *place) for place in dict.fromkeys(places)]


class HeatmapCell(NamedTuple):
    name: str
    figure: Estimate
    is_dim: bool = False
    """Within the noise."""
    is_trained: bool = False
    is_chosen: bool = False
    """A member of the smallest set."""


@dataclass(frozen=True)
class Heatmap:
    title: str
    instrument: str
    unit: str = ""
    knows_trained: bool = False
    """Whether its cells say if their weights were trained."""
    is_share: bool = False
    is_preview: bool = False
    columns: list[str] = field(default_factory=list)
    rows: dict[str, list[HeatmapCell | None]] = field(default_factory=dict)
    reach: float = 1.0
    """A scale that would hold this map and its like at other checkpoints."""
    remarks: list[Sentence] = field(default_factory=list)
    """On what is shown or, where there are no rows, why not."""
    key: str = ""
    """What the terminal's marks on it mean."""
    missing_job_keys: list[str] = field(default_factory=list)
    """The keys of the jobs that would add to it."""


@dataclass(frozen=True)
class CellDetail:
    name: str
    figures: dict[str, Estimate]
    course: list[Curve]
    """The raw effect at each step that has a result, for main and the placebo."""
    attention: list[tuple[int, list[float]]]
    """From each of a few tokens, by its place, to every token."""
    tokens: list[str]


def read_heatmap(query: HeatmapQuery) -> Heatmap:

    return engine.views.build_heatmap(query)


def read_detail(query: HeatmapQuery, name: str) -> CellDetail:

    return engine.views.build_cell_detail(query, name)


def read_ahead(query: HeatmapQuery) -> None:
    """Work out the intervals of the checkpoints on either side, which are kept for when they are shown."""
    for step in nearby_steps(query, Study.open(query.study)):
        read_heatmap(replace(query, step=step))


def nearby_steps(query: HeatmapQuery, study: Study) -> tuple[int, ...]:
    steps = study.protocol.checkpoints
    at = steps.index(query.step) if query.step in steps else 0
    return steps[max(0, at - 1) : at + 2]
