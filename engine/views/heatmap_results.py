"""Finds the stored circuit results from which a heatmap and the details of its cells are built."""

from contextlib import suppress
from functools import cache, cached_property, partial
from typing import NamedTuple

from shamrun.engine.circuits import (
    Checkpoint,
    Effect,
    MeasureSummary,
    MediationResult,
    NotReadyError,
    PatchRequest,
    PatchResult,
    load_result,
    summarize_mediation,
)
from shamrun.engine.core import MAIN, RunId
from shamrun.engine.study import Study, attempt_to_show
from shamrun.engine.views.heatmap_types import HeatmapQuery

RAW_UNIT = "logit difference"
"""The unit of a raw patching effect."""
SHARE_UNIT = "AP"
"""The unit of a patching effect that is given as a share of the gap between clean and corrupted prompts."""


class SelectedMediation(NamedTuple):
    """One checkpoint's mediation result, with the measure and the direction that a query selects."""

    result: MediationResult
    measure: MeasureSummary
    effects: dict[str, Effect]
    """The effect of each component in the selected direction, by the component's name."""


class HeatmapResults:
    """Loads, for any checkpoint of a study, the result that has the settings of one query."""

    def __init__(self, query: HeatmapQuery) -> None:
        self.query = query
        self.study = Study.open(query.study)
        self.placebo = query.placebo(self.study)
        """The placebo arm that main is compared with, if the study has one."""
        self._attempt_of = cache(partial(attempt_to_show, self.study.path, self.study.pinned))

    def patching(self, run: RunId, step: int) -> PatchResult | None:
        """The patching result of a checkpoint, or ``None`` if it was not computed."""
        checkpoint = Checkpoint(study=self.study.path, run=run, step=step)
        with suppress(NotReadyError):
            model_ref = checkpoint.ref_in(self.study, self._attempt_of(run))
            return load_result(self.study.path, self._patch_request.key(model_ref), PatchResult)
        return None

    def patching_of_seeds(self, arm: str, step: int) -> list[PatchResult]:
        """The patching results of an arm at one step, for the seeds that have one."""
        results = (self.patching(RunId(arm, seed), step) for seed in self.study.protocol.seeds)
        return [result for result in results if result]

    def mediation(self, run: RunId, step: int) -> SelectedMediation | None:
        """The mediation result of a checkpoint, or ``None`` if it or main's result was not computed."""
        with suppress(NotReadyError):
            result = self._load_mediation(run, step)
            main_result = self._load_mediation(RunId(MAIN, run.seed), step)
            if result and main_result:
                measures = summarize_mediation(result, main_result)
                measure = measures[self.query.mediation_variant // 2 % len(measures)]
                effects = measure.into_donor if self.query.is_out_of_trained else measure.into_base
                return SelectedMediation(result, measure, effects)
        return None

    def _load_mediation(self, run: RunId, step: int) -> MediationResult | None:
        key = self.query.request(self.study, run, step).key()
        return load_result(self.study.path, key, MediationResult)

    @cached_property
    def _patch_request(self) -> PatchRequest:
        """One request that serves for every checkpoint, because only the model differs between them."""
        request = self.query.request(self.study, self.query.run, 0)
        assert isinstance(request, PatchRequest)
        return request
