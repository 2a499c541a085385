"""Heatmaps and the details of one cell, from whatever circuit results a study holds."""

from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np

from shamrun.engine.circuits import estimates, findings, queueing, results, sentences
from shamrun.engine.circuits.components import ENDS, Component
from shamrun.engine.circuits.findings import Effect, MeasureFinding
from shamrun.engine.circuits.inquiries import Checkpoint, Mediation, NotReadyError, Patching
from shamrun.engine.circuits.results import Mediated, Patched, Preview
from shamrun.engine.circuits.wording import MEDIATION, METHODS, NO_GAP, PREVIEW, Figure
from shamrun.engine.overview.account import Sentence
from shamrun.engine.overview.maps import Detail, Heatmap, MapCell, MapQuery
from shamrun.engine.overview.plots import Point, joined
from shamrun.engine.study.folder import Study
from shamrun.engine.study.runs import attempt_to_show
from shamrun.engine.words import MAIN, RunId, counted

_RAW = "logit difference"
_MEDIATION_KEY = (
    "Underlined weights were trained, * marks the set, and a dim cell's interval holds 0. "
    "The last row holds the embeddings, the final norm and the unembedding."
)


class _Shelf:
    """The results that bear on one query."""

    def __init__(self, query: MapQuery) -> None:
        self.query, self.study = query, Study.open(query.study)
        self.placebo = query.placebo(self.study)
        self._attempt = cache(partial(attempt_to_show, self.study.path, self.study.pinned))

    def patched(self, run: RunId, step: int) -> Patched | None:
        checkpoint = Checkpoint(study=self.study.path, run=run, step=step)
        with suppress(NotReadyError):
            subject = checkpoint.subject_in(self.study, self._attempt(run))
            return results.find(self.study.path, self._patching.key(subject), Patched)
        return None

    @cached_property
    def _patching(self) -> Patching:
        """Only the subject differs from checkpoint to checkpoint."""
        inquiry = self.query.inquiry(self.study, self.query.run, 0)
        assert isinstance(inquiry, Patching)
        return inquiry

    def seeds(self, arm: str, step: int) -> list[Patched]:
        found = (self.patched(RunId(arm, seed), step) for seed in self.study.protocol.seeds)
        return [result for result in found if result]

    def mediated(self, run: RunId, step: int) -> tuple[Mediated, MeasureFinding] | None:
        with suppress(NotReadyError):
            keys = (self.query.inquiry(self.study, each, step).key() for each in (run, RunId(MAIN, run.seed)))
            own, main = (results.find(self.study.path, key, Mediated) for key in keys)
            if own and main:
                measures = findings.of_mediation(own, main)
                return own, measures[self.query.way // 2 % len(measures)]
        return None


def heatmap(query: MapQuery) -> Heatmap:
    shelf = _Shelf(query)
    inquiry = query.inquiry(shelf.study, query.run, query.step)
    if isinstance(inquiry, Mediation):
        blank = Heatmap(
            f"Mediation on {query.outcome or getattr(inquiry.items, 'outcome', '')}", str(MEDIATION)
        )
    else:
        blank = Heatmap(
            f"{METHODS[inquiry.method].name} on {inquiry.prompts.name}", str(METHODS[inquiry.method])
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
    if lacking := [queueing.title(each) for each in needed if not queueing.is_answered(each)]:
        preview = query.view == "checkpoint" and results.find(query.study, needed_keys[0], Preview)
        return replace(
            _preview(blank, preview, query) if preview and not query.by_position else blank, lacking=lacking
        )
    if query.view == "mediation":
        return _mediation(blank, shelf)
    return _checkpoint(blank, shelf) if query.view == "checkpoint" else _difference(blank, shelf)


def detail(query: MapQuery, name: str) -> Detail:
    shelf = _Shelf(query)
    protocol = shelf.study.protocol
    figures: dict[str, Figure] = {}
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
        return Detail(name, figures, course, [], [])
    result = shelf.patched(
        RunId(MAIN, query.run.seed) if query.view == "minus placebo" else query.run, query.step
    )
    if result is None or name not in result.sites:
        return Detail(name, figures, course, [], [])
    if query.view == "checkpoint" and (effect := findings.of_patching(result).effects[name]).share:
        figures = {"AP": effect.share} if query.raw else {_RAW: effect.raw}
    kind, layer, head = Component.named(name)
    rows = result.patterns[layer, head].tolist() if kind == "head" else []
    return Detail(name, figures, course, [*zip(result.queries, rows, strict=False)], result.tokens)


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


def _preview(blank: Heatmap, preview: Preview, query: MapQuery) -> Heatmap:
    gap = preview.clean - preview.corrupted
    is_share = not query.raw and estimates.is_distinct(gap)
    values = preview.heads / (gap.mean() if is_share else 1)
    cells = [
        MapCell(str(Component("head", *place)), Figure(*[float(values[place])] * 3))
        for place in np.ndindex(values.shape)
    ]
    unit = "AP" if is_share else _RAW
    shown = replace(blank, title=f"ESTIMATE: {blank.title}", unit=unit, is_share=is_share, is_preview=True)
    return _laid_out(replace(shown, remarks=[Sentence(PREVIEW, True)]), cells, *values.shape)


def _checkpoint(blank: Heatmap, shelf: _Shelf) -> Heatmap:
    query = shelf.query
    result = shelf.patched(query.run, query.step)
    assert result is not None
    found = findings.of_patching(result)
    is_share = found.is_distinct and not query.raw
    cells = [
        MapCell(name, effect.shown if is_share else effect.raw) for name, effect in found.effects.items()
    ]
    remarks = [Sentence(NO_GAP, True)] * (not found.is_distinct)
    remarks.append(
        Sentence(f"The gap in logit difference is {found.gap}, on {counted(found.prompts, 'pair')}.")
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
        MapCell(result.sites[k], figure, not (clear and seeds > 1))
        for k, figure, clear in zip(mapped, findings.figures(estimate), stands_out, strict=True)
    ]
    if seeds == 1:
        remark = Sentence("With one seed, a change cannot be told from luck, so every cell is dimmed.", True)
    else:
        remark = Sentence(
            f"This is {names[0]} minus {names[1]}, over {counted(seeds, 'seed')}. Noise has no colour."
        )
    inquiries = (
        query.inquiry(shelf.study, RunId(names[0], s), query.step) for s in shelf.study.protocol.seeds
    )
    lacking = [*map(queueing.title, inquiries)] if seeds < planned else []
    shown = replace(blank, unit=f"change in {_RAW}", remarks=[remark, *_notes(result)], lacking=lacking)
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
        MapCell(
            name, e.shown if is_share else e.raw, not e.raw.is_clear, name in result.trained, name in members
        )
        for name, e in _way(found, query).items()
    ]
    remarks = [Sentence(NO_GAP, True)] * (not found.is_distinct)
    remarks += map(
        Sentence, [sentences.gap_sentence(main[1], placebo), *sentences.set_sentences(main[1], placebo)]
    )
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


def _way(found: MeasureFinding, query: MapQuery) -> dict[str, Effect]:
    return found.into_donor if query.way % 2 else found.into_base


def _notes(result: Patched) -> list[Sentence]:
    return [*map(Sentence, result.notes)]


def _of_patching(shown: Heatmap, cells: list[MapCell], result: Patched, shelf: _Shelf) -> Heatmap:
    query = shelf.query
    laid = _laid_out(shown, cells, result.layers, result.heads, result.columns if query.by_position else None)
    last = shelf.patched(RunId(MAIN, query.run.seed), shelf.study.protocol.training.steps)
    if shown.is_share or last is None:
        return laid
    kind = "stream" if query.by_position else "head"
    sizes = abs(last.effects.mean(axis=1))[[Component.named(name).kind == kind for name in last.sites]]
    return replace(laid, reach=max(laid.reach, float(sizes.max())))


def _laid_out(
    shown: Heatmap, cells: list[MapCell], layers: int, heads: int, tokens: list[str] | None = None
) -> Heatmap:
    by_name = {cell.name: cell for cell in cells}

    def row(layer: int) -> list[MapCell | None]:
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
