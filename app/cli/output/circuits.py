"""Lays out the results of patching and mediation for the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Column, Table

from shamrun.app.text import plain
from shamrun.engine.circuits import (
    MEDIATION,
    NO_GAP_NOTE,
    REASONING_MEASURE,
    Component,
    Effect,
    MeasureSummary,
    MediationRequest,
    PatchRequest,
    PatchResult,
    gap_sentence,
    random_baseline_sentence,
    set_sentences,
    summarize_mediation,
    summarize_patching,
)
from shamrun.engine.core import pluralize

_SHOWN = 12


def render_patching(request: PatchRequest) -> RenderableType:
    result = request.require_result()
    found = summarize_patching(result)
    title = f"{request.prompts.name} on {request.model}, {pluralize(found.prompts, 'pair')}"
    title += f", on the paths into {' '.join(request.into)}" * bool(request.into)
    parts: list[RenderableType] = [
        plain(title, "bold"),
        plain(
            f"Logit difference: clean {found.clean:+.2f}, corrupted {found.corrupted:+.2f}, gap {found.gap}."
        ),
        *([] if found.is_distinct else [plain(NO_GAP_NOTE, "yellow")]),
    ]
    if found.rivals:
        parts += [plain(f"\nTogether: {' '.join(request.members)}"), _effects_table(found.effects)]
        parts.append(plain(random_baseline_sentence(found.rivals)))
    else:
        alone = {name: e for name, e in found.effects.items() if Component.named(name).kind != "stream"}
        parts += [
            plain("\nThe heads and MLPs with the largest effects (90% intervals):"),
            _effects_table(alone),
        ]
        if result.columns:
            parts += [plain("\nThe residual stream, by token (* where it differs between pairs):")]
            parts.append(_stream_table(result, found.effects))
    return Group(*parts, *map(plain, result.notes), plain(f"\n{request.description}\n", "dim"))


def render_mediation(request: MediationRequest) -> RenderableType:
    main = request.of_main().require_result()
    placebo = request.require_result() if request.placebo else None
    title = f"From {request.base} to {request.model}, on {pluralize(len(main.units), 'item')} of {request.items_name}"
    parts: list[RenderableType] = [plain(title, "bold")]
    parts += (
        [plain(f"The placebo is {request.placebo}. Its shares are of main's gap, moved into the base.")]
        if placebo
        else []
    )
    for number, found in enumerate(summarize_mediation(main, main)):
        sham = summarize_mediation(placebo, main)[number] if placebo else None
        parts += [plain(f"\n{gap_sentence(found, sham)}"), *_shares(found, sham, main.trained)]
    return Group(*parts, plain(f"\n{MEDIATION}\n", "dim"))


def _shares(
    found: MeasureSummary, sham: MeasureSummary | None, trained: list[str]
) -> Iterator[RenderableType]:
    if found.name == REASONING_MEASURE:
        yield plain(
            "Text that main wrote favours main. These are shares of how the models differ, not of the gain."
        )
    yield plain("The components that carry most (90% intervals):" if found.is_distinct else NO_GAP_NOTE)
    table = _table("", "into the base", "out of the trained", *["placebo"] * bool(sham), "trained")
    carried = {
        name: abs(e.shown.value + found.into_donor[name].shown.value) for name, e in found.into_base.items()
    }
    for name in sorted(carried, key=lambda name: -carried[name])[:_SHOWN]:
        ways = [str(way[name].shown) for way in (found.into_base, found.into_donor)]
        ways += [f"{sham.into_base[name].shown.value:+.2f}"] if sham else []
        table.add_row(plain(name), *ways, "yes" if name in trained else "no")
    yield table
    yield from map(plain, set_sentences(found, sham))


def _effects_table(effects: dict[str, Effect]) -> Table:
    has_shares = any(effect.share for effect in effects.values())
    table = _table("", *["AP"] * has_shares, "logit difference")
    for name in sorted(effects, key=lambda name: -abs(effects[name].raw.value))[:_SHOWN]:
        table.add_row(plain(name), *[str(effects[name].share)] * has_shares, str(effects[name].raw))
    return table


def _stream_table(result: PatchResult, effects: dict[str, Effect]) -> Table:
    table = _table("", "largest", "into layer", "layers with half of that")
    for column, label in enumerate(result.columns):
        figures = [effects[str(Component("stream", layer, column))].shown for layer in range(result.layers)]
        peak = max(figures, key=lambda figure: abs(figure.value))
        strong = [layer for layer, figure in enumerate(figures) if 2 * abs(figure.value) >= abs(peak.value)]
        table.add_row(plain(repr(label)), str(peak), str(figures.index(peak)), f"{strong[0]} to {strong[-1]}")
    return table


def _table(*headers: str) -> Table:
    return Table(*(Column(header, overflow="fold", header_style="dim") for header in headers), box=None)
