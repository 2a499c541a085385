"""Builds the details of the component that is selected in a heatmap."""

import numpy as np

from shamrun.engine.circuits import Component, Estimate, HeadAttention, head_attention, summarize_patching
from shamrun.engine.core import MAIN, RunId
from shamrun.engine.views.heatmap_results import RAW_UNIT, SHARE_UNIT, HeatmapResults
from shamrun.engine.views.heatmap_types import HeatmapCellDetail, HeatmapQuery
from shamrun.engine.views.plots import Curve, PlotPoint, curve_through


def build_cell_detail(query: HeatmapQuery, name: str) -> HeatmapCellDetail:
    """Build the details of the component with this name, from whatever results the study holds."""
    results = HeatmapResults(query)
    arms = [MAIN, results.placebo] if results.placebo else [MAIN]
    curves = _effect_over_training(results, arms, name)
    mean_attention = _mean_attention(results, Component.parse(name))
    if query.view == "mediation":
        both_directions = _mediation_estimates(results, arms, name)
        return HeatmapCellDetail(
            name=name,
            other_estimates=both_directions,
            curves=curves,
            attention=[],
            tokens=[],
            mean_attention=mean_attention,
        )

    run = RunId(MAIN, query.run.seed) if query.view == "minus placebo" else query.run
    result = results.patching(run, query.step)
    if result is None or name not in result.sites:
        return HeatmapCellDetail(name=name, other_estimates={}, curves=curves, attention=[], tokens=[])
    in_other_unit = {}
    if query.view == "checkpoint":
        effect = summarize_patching(result).effects[name]
        if effect.share:
            in_other_unit = {SHARE_UNIT: effect.share} if query.raw else {RAW_UNIT: effect.raw}
    kind, layer, head = Component.parse(name)
    attention_rows = result.patterns[layer, head].tolist() if kind == "head" else []
    return HeatmapCellDetail(
        name=name,
        other_estimates=in_other_unit,
        curves=curves,
        attention=list(zip(result.queries, attention_rows, strict=False)),
        tokens=result.tokens,
        mean_attention=mean_attention,
    )


def _mean_attention(results: HeatmapResults, component: Component) -> HeadAttention | None:
    """A head's attention in the base model and in the runs that have a result, if main is among them."""
    if component.kind != "head":
        return None
    requests = results.query.attention_requests(results.study, results.study.protocol.seeds)
    if not requests or not requests[0].has_result():
        return None
    trained = [request for request in requests[1:] if request.has_result()]
    has_main = any(request.model.run.arm == MAIN for request in trained)
    return head_attention(component, requests[0], trained) if has_main else None


def _effect_over_training(results: HeatmapResults, arms: list[str], name: str) -> list[Curve]:
    """For each arm that has results, the component's raw effect at each step, averaged over seeds."""
    curves = []
    for arm in arms:
        points = {}
        for step in results.study.protocol.checkpoints:
            if effects := _raw_effects(results, arm, step, name):
                points[step] = PlotPoint(float(np.mean(effects)), seeds=len(effects))
        if points:
            curves.append(curve_through(arm, None, points, results.study.protocol.checkpoints))
    return curves


def _raw_effects(results: HeatmapResults, arm: str, step: int, name: str) -> list[float]:
    """The component's raw effect in each seed that has a result."""
    if results.query.view != "mediation":
        return [
            float(result.effects[result.sites.index(name)].mean())
            for result in results.patching_of_seeds(arm, step)
            if name in result.sites
        ]
    if step == 0:  # the base model has no gain to mediate
        return [0.0]
    mediations = (results.mediation(RunId(arm, seed), step) for seed in results.study.protocol.seeds)
    return [mediation.effects[name].raw.value for mediation in mediations if mediation]


def _mediation_estimates(results: HeatmapResults, arms: list[str], name: str) -> dict[str, Estimate]:
    """The component's effect in both directions, for each arm that has a result, by label."""
    by_label = {}
    for arm in arms:
        if mediation := results.mediation(RunId(arm, results.query.run.seed), results.query.step):
            prefix = "" if arm == MAIN else "placebo "
            by_label[f"{prefix}into the base"] = mediation.measure.into_base[name].share_or_raw
            by_label[f"{prefix}out of the trained"] = mediation.measure.into_donor[name].share_or_raw
    return by_label
