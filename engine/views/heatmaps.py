"""Heatmaps and the details of one cell, from whatever circuit results a study holds."""

from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np

from shamrun.engine.circuits import (
    ENDS,
    MEDIATION,
    NO_GAP_NOTE,
    PATCH_METHODS,
    PREVIEW_NOTE,
    AttributionPreview,
    Checkpoint,
    Component,
    Effect,
    Estimate,
    MeasureSummary,
    MediationRequest,
    MediationResult,
    NotReadyError,
    PatchRequest,
    PatchResult,
    all_job_keys,
    estimates,
    gap_sentence,
    load_result,
    set_sentences,
    summarize_mediation,
    summarize_patching,
    to_estimates,
)
from shamrun.engine.core import MAIN, RunId, pluralize
from shamrun.engine.study import Study, attempt_to_show
from shamrun.engine.views.heatmap_types import CellDetail, Heatmap, HeatmapCell, HeatmapQuery
from shamrun.engine.views.plots import Point, joined
from shamrun.engine.views.verdict_summary import Sentence

_RAW = "logit difference"
_MEDIATION_KEY = (
    "Underlined weights were trained, * marks the set, and a dim cell's interval holds 0. "
    "The last row holds the embeddings, the final norm and the unembedding."
)


class _Shelf:
    """The results that bear on one query."""

    def __init__(self, query: HeatmapQuery) -> None:
        self.query, self.study = query, Study.open(query.study)
        self.placebo = query.placebo(self.study)
        self._attempt = cache(partial(attempt_to_show, self.study.path, self.study.pinned))

    def patched(self, run: RunId, step: int) -> PatchResult | None:
        checkpoint = Checkpoint(study=self.study.path, run=run, step=step)
        with suppress(NotReadyError):
            model_ref = checkpoint.ref_in(self.study, self._attempt(run))
            return load_result(self.study.path, self._patching.key(model_ref), PatchResult)
        return None

    @cached_property
    def _patching(self) -> PatchRequest:
        """Only the subject differs from checkpoint to checkpoint."""
        request = self.query.request(self.study, self.query.run, 0)
        assert isinstance(request, PatchRequest)
        return request

    def seeds(self, arm: str, step: int) -> list[PatchResult]:
        found = (self.patched(RunId(arm, seed), step) for seed in self.study.protocol.seeds)
        return [result for result in found if result]

    def mediated(self, run: RunId, step: int) -> tuple[MediationResult, MeasureSummary] | None:
        with suppress(NotReadyError):
            keys = (self.query.request(self.study, each, step).key() for each in (run, RunId(MAIN, run.seed)))
            own, main = (load_result(self.study.path, key, MediationResult) for key in keys)
            if own and main:
                measures = summarize_mediation(own, main)
                return own, measures[self.query.way // 2 % len(measures)]
        return None


def build_heatmap(query: HeatmapQuery) -> Heatmap:
    shelf = _Shelf(query)
    request = query.request(shelf.study, query.run, query.step)
    if isinstance(request, MediationRequest):
        blank = Heatmap(
            f"Mediation on {query.outcome or getattr(request.items, 'outcome', '')}", str(MEDIATION)
        )
    else:
        blank = Heatmap(
            f"{PATCH_METHODS[request.method].name} on {request.prompts.name}",
            str(PATCH_METHODS[request.method]),
        )
    if not (needed := query.needs(shelf.study)):
        why = "Step 0 is the base model, with no gain to carry. Press ] for a later step."
        return replace(
            blank, remarks=[Sentence(why if query.view == "mediation" else "The study has no placebo.")]
        )
    try:
        needed_keys = [each.key() for each in needed]
    except NotReadyError as error:
        return replace(blank, remarks=[Sentence(str(error))])
    if missing_job_keys := [key for each in needed if not each.has_result() for key in all_job_keys(each)]:
        preview = query.view == "checkpoint" and load_result(query.study, needed_keys[0], AttributionPreview)
        return replace(
            _preview(blank, preview, query) if preview and not query.by_position else blank,
            missing_job_keys=missing_job_keys,
        )
    if query.view == "mediation":
        return _mediation(blank, shelf)
    return _checkpoint(blank, shelf) if query.view == "checkpoint" else _difference(blank, shelf)


def build_cell_detail(query: HeatmapQuery, name: str) -> CellDetail:
    shelf = _Shelf(query)
    protocol = shelf.study.protocol
    figures: dict[str, Estimate] = {}
    course = []
    for arm in filter(None, (MAIN, shelf.placebo)):
        values = {step: _raw_effects(shelf, arm, step, name) for step in protocol.checkpoints}
        marks = {
            step: Point(float(np.mean(found)), seeds=len(found)) for step, found in values.items() if found
        }
        course += [joined(arm, None, marks)] if marks else []
    if query.view == "mediation":
        for arm in filter(None, (MAIN, shelf.placebo)):
            if found := shelf.mediated(RunId(arm, query.run.seed), query.step):
                whose = "" if arm == MAIN else "placebo "
                figures[f"{whose}into the base"] = found[1].into_base[name].shown
                figures[f"{whose}out of the trained"] = found[1].into_donor[name].shown
        return CellDetail(name, figures, course, [], [])
    result = shelf.patched(
        RunId(MAIN, query.run.seed) if query.view == "minus placebo" else query.run, query.step
    )
    if result is None or name not in result.sites:
        return CellDetail(name, figures, course, [], [])
    if query.view == "checkpoint" and (effect := summarize_patching(result).effects[name]).share:
        figures = {"AP": effect.share} if query.raw else {_RAW: effect.raw}
    kind, layer, head = Component.named(name)
    rows = result.patterns[layer, head].tolist() if kind == "head" else []
    return CellDetail(name, figures, course, [*zip(result.queries, rows, strict=False)], result.tokens)


def _raw_effects(shelf: _Shelf, arm: str, step: int, name: str) -> list[float]:
    """One for each seed that has a result."""
    if shelf.query.view != "mediation":
        return [
            float(r.effects[r.sites.index(name)].mean()) for r in shelf.seeds(arm, step) if name in r.sites
        ]
    found = (shelf.mediated(RunId(arm, seed), step) for seed in shelf.study.protocol.seeds)
    return (
        [_way(measure, shelf.query)[name].raw.value for _, measure in filter(None, found)] if step else [0.0]
    )


def _preview(blank: Heatmap, preview: AttributionPreview, query: HeatmapQuery) -> Heatmap:
    gap = preview.clean - preview.corrupted
    is_share = not query.raw and estimates.is_distinct(gap)
    values = preview.heads / (gap.mean() if is_share else 1)
    cells = [
        HeatmapCell(str(Component("head", *place)), Estimate(*[float(values[place])] * 3))
        for place in np.ndindex(values.shape)
    ]
    unit = "AP" if is_share else _RAW
    shown = replace(blank, title=f"ESTIMATE: {blank.title}", unit=unit, is_share=is_share, is_preview=True)
    return _laid_out(replace(shown, remarks=[Sentence(PREVIEW_NOTE, True)]), cells, *values.shape)


def _checkpoint(blank: Heatmap, shelf: _Shelf) -> Heatmap:
    query = shelf.query
    result = shelf.patched(query.run, query.step)
    assert result is not None
    found = summarize_patching(result)
    is_share = found.is_distinct and not query.raw
    cells = [
        HeatmapCell(name, effect.shown if is_share else effect.raw) for name, effect in found.effects.items()
    ]
    remarks = [Sentence(NO_GAP_NOTE, True)] * (not found.is_distinct)
    remarks.append(
        Sentence(f"The gap in logit difference is {found.gap}, on {pluralize(found.prompts, 'pair')}.")
    )
    shown = replace(
        blank, unit="AP" if is_share else _RAW, is_share=is_share, remarks=remarks + _notes(result)
    )
    return _of_patching(shown, cells, result, shelf)


def _difference(blank: Heatmap, shelf: _Shelf) -> Heatmap:
    query, planned = shelf.query, len(shelf.study.protocol.seeds)
    if query.view == "minus base":
        names, sides = (
            (query.run.arm, "the base"),
            (shelf.seeds(query.run.arm, query.step), shelf.seeds(MAIN, 0)[:1]),
        )
        seeds = len(sides[0])
    else:
        names = (MAIN, str(shelf.placebo))
        sides = (shelf.seeds(MAIN, query.step), shelf.seeds(names[1], query.step))
        seeds = min(map(len, sides))
    result = sides[0][0]
    mapped = [k for k, name in enumerate(result.sites) if ("@" in name) == query.by_position]
    estimate, stands_out = estimates.contrast(
        *(np.stack([r.effects[mapped] for r in side]) for side in sides)
    )
    cells = [
        HeatmapCell(result.sites[k], figure, not (clear and seeds > 1))
        for k, figure, clear in zip(mapped, to_estimates(estimate), stands_out, strict=True)
    ]
    if seeds == 1:
        remark = Sentence("With one seed, a change cannot be told from luck, so every cell is dimmed.", True)
    else:
        remark = Sentence(
            f"This is {names[0]} minus {names[1]}, over {pluralize(seeds, 'seed')}. Noise has no colour."
        )
    requests = (
        query.request(shelf.study, RunId(names[0], s), query.step) for s in shelf.study.protocol.seeds
    )
    missing_job_keys = (
        [key for request in requests for key in all_job_keys(request)] if seeds < planned else []
    )
    shown = replace(
        blank, unit=f"change in {_RAW}", remarks=[remark, *_notes(result)], missing_job_keys=missing_job_keys
    )
    return _of_patching(shown, cells, result, shelf)


def _mediation(blank: Heatmap, shelf: _Shelf) -> Heatmap:
    query = shelf.query
    own, main = (shelf.mediated(RunId(arm, query.run.seed), query.step) for arm in (query.run.arm, MAIN))
    assert own and main
    sham = shelf.mediated(RunId(shelf.placebo, query.run.seed), query.step) if shelf.placebo else None
    (result, found), placebo = own, sham and sham[1]
    is_share = found.is_distinct and not query.raw
    members = chosen.members if (chosen := main[1].sets.get("own")) else []
    cells = [
        HeatmapCell(
            name, e.shown if is_share else e.raw, not e.raw.is_clear, name in result.trained, name in members
        )
        for name, e in _way(found, query).items()
    ]
    remarks = [Sentence(NO_GAP_NOTE, True)] * (not found.is_distinct)
    remarks += map(Sentence, [gap_sentence(main[1], placebo), *set_sentences(main[1], placebo)])
    remarks.append(Sentence("This is one seed."))
    title = f"{blank.title}, {'out of the trained' if query.way % 2 else 'into the base'}"
    unit = "share of main's gap" if is_share else f"change in the {found.name}"
    shown = _laid_out(
        replace(
            blank,
            title=title,
            unit=unit,
            is_share=is_share,
            remarks=remarks,
            key=_MEDIATION_KEY,
            knows_trained=True,
        ),
        cells,
        result.layers,
        result.heads,
    )
    ends = [next(cell for cell in cells if cell.name == str(end)) for end in ENDS]
    return replace(shown, rows=shown.rows | {"ends": [*ends, *[None] * (len(shown.columns) - len(ends))]})


def _way(found: MeasureSummary, query: HeatmapQuery) -> dict[str, Effect]:
    return found.into_donor if query.way % 2 else found.into_base


def _notes(result: PatchResult) -> list[Sentence]:
    return [*map(Sentence, result.notes)]


def _of_patching(shown: Heatmap, cells: list[HeatmapCell], result: PatchResult, shelf: _Shelf) -> Heatmap:
    query = shelf.query
    laid = _laid_out(shown, cells, result.layers, result.heads, result.columns if query.by_position else None)
    last = shelf.patched(RunId(MAIN, query.run.seed), shelf.study.protocol.training.steps)
    if shown.is_share or last is None:
        return laid
    kind = "stream" if query.by_position else "head"
    sizes = abs(last.effects.mean(axis=1))[[Component.named(name).kind == kind for name in last.sites]]
    return replace(laid, reach=max(laid.reach, float(sizes.max())))


def _laid_out(
    shown: Heatmap, cells: list[HeatmapCell], layers: int, heads: int, tokens: list[str] | None = None
) -> Heatmap:
    by_name = {cell.name: cell for cell in cells}

    def row(layer: int) -> list[HeatmapCell | None]:
        parts = (
            [Component("stream", layer, k) for k in range(len(tokens))]
            if tokens
            else [*(Component("head", layer, head) for head in range(heads)), Component("mlp", layer)]
        )
        return [by_name.get(str(part)) for part in parts]

    rows = {f"L{layer}": row(layer) for layer in range(layers)}
    # The first MLP often carries everything, and would leave the heads pale.
    scaled = [
        abs(cell.figure.value) for row in rows.values() for cell in row[: None if tokens else -1] if cell
    ]
    columns = tokens or [*map(str, range(heads)), "MLP"]
    return replace(shown, columns=columns, rows=rows, reach=max(scaled, default=0.0))
