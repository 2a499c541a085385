"""Lays out the results of patching and mediation for the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Column, Table

from shamrun.app.text import safe_text
from shamrun.engine.circuits import (
    MEDIATION_DESCRIPTION,
    NO_GAP_NOTE,
    REASONING_MEASURE,
    Component,
    Effect,
    MeasureSummary,
    MediationRequest,
    PatchRequest,
    PatchResult,
    disagrees_with_accuracy,
    mediation_accuracy_sentence,
    mediation_gap_sentence,
    mediation_set_sentences,
    random_baseline_sentence,
    summarize_mediation,
    summarize_patching,
)
from shamrun.engine.core import pluralize

_MAX_COMPONENTS_SHOWN = 12
_AP_NOTE = "AP is the effect of activation patching, as a share of this gap."


def render_patching(request: PatchRequest) -> RenderableType:
    """The output of ``shamrun patch`` for one finished request."""
    result = request.require_result()
    summary = summarize_patching(result)
    title = f"{request.prompts.name} on {request.model}, {pluralize(summary.prompts, 'pair')}"
    if request.into:
        title += f", on the paths into {' '.join(request.into)}"
    parts: list[RenderableType] = [
        safe_text(title, "bold"),
        safe_text(
            f"Logit difference: clean {summary.clean:+.2f}, corrupted {summary.corrupted:+.2f}, "
            f"gap {summary.gap}."
        ),
        safe_text(_AP_NOTE) if summary.gap_is_distinct else safe_text(NO_GAP_NOTE, "yellow"),
    ]
    if summary.random_baseline:  # only a set of components is compared with random sets
        parts.append(safe_text(f"\nTogether: {' '.join(request.members)}"))
        parts.append(_effects_table(summary.effects))
        parts.append(safe_text(random_baseline_sentence(summary.random_baseline)))
    else:
        heads_and_mlps = {
            name: effect for name, effect in summary.effects.items() if Component.parse(name).kind != "stream"
        }
        parts.append(safe_text("\nThe heads and MLPs with the largest effects (90% intervals):"))
        parts.append(_effects_table(heads_and_mlps))
        if result.columns:
            parts.append(safe_text("\nThe residual stream, by token (* where it differs between pairs):"))
            parts.append(_stream_table(result, summary.effects))
    return Group(*parts, *map(safe_text, result.notes), safe_text(f"\n{request.description}\n", "dim"))


def render_mediation(request: MediationRequest) -> RenderableType:
    """The output of ``shamrun mediate`` for one finished request."""
    main_result = request.for_main().require_result()
    placebo_result = request.require_result() if request.placebo else None
    item_count = pluralize(len(main_result.units), "item")
    title = f"From {request.base} to {request.model}, on {item_count} of {request.items_name}"
    parts: list[RenderableType] = [safe_text(title, "bold")]
    if placebo_result:
        parts.append(
            safe_text(
                f"The placebo is {request.placebo}. Its components are moved into the base, and their "
                "effects are shares of main's gap."
            )
        )
    for index, main in enumerate(summarize_mediation(main_result, main_result)):
        placebo = summarize_mediation(placebo_result, main_result)[index] if placebo_result else None
        parts.append(safe_text(f"\n{mediation_gap_sentence(main, placebo)}"))
        if sentence := mediation_accuracy_sentence(main_result):
            parts.append(safe_text(sentence, "yellow" if disagrees_with_accuracy(main_result) else ""))
        parts += _render_measure(main, placebo, main_result.trained)
    return Group(*parts, safe_text(f"\n{MEDIATION_DESCRIPTION}\n", "dim"))


def _render_measure(
    main: MeasureSummary, placebo: MeasureSummary | None, trained_components: list[str]
) -> Iterator[RenderableType]:
    """The components that mediate most of one measure, and the smallest set that carries it."""
    if main.name == REASONING_MEASURE:
        yield safe_text(
            "Text that main wrote favours main. These are shares of how the models differ, not of the gain."
        )
    yield safe_text(
        "The components that carry most (90% intervals):" if main.gap_is_distinct else NO_GAP_NOTE
    )
    headers = ["", "into the base", "out of the trained"]
    if placebo:
        headers.append("placebo")
    table = _new_table(*headers, "trained")
    strength = {
        name: abs(effect.share_or_raw.value + main.into_donor[name].share_or_raw.value)
        for name, effect in main.into_base.items()
    }
    for name in sorted(strength, key=lambda name: -strength[name])[:_MAX_COMPONENTS_SHOWN]:
        cells = [str(main.into_base[name].share_or_raw), str(main.into_donor[name].share_or_raw)]
        if placebo:
            cells.append(f"{placebo.into_base[name].share_or_raw.value:+.2f}")
        table.add_row(safe_text(name), *cells, "yes" if name in trained_components else "no")
    yield table
    yield from map(safe_text, mediation_set_sentences(main, placebo))


def _effects_table(effects: dict[str, Effect]) -> Table:
    """The largest effects, with their shares of the gap if there are any."""
    has_shares = any(effect.share for effect in effects.values())
    table = _new_table("", "AP", "logit difference") if has_shares else _new_table("", "logit difference")
    for name in sorted(effects, key=lambda name: -abs(effects[name].raw.value))[:_MAX_COMPONENTS_SHOWN]:
        effect = effects[name]
        if has_shares:
            table.add_row(safe_text(name), str(effect.share), str(effect.raw))
        else:
            table.add_row(safe_text(name), str(effect.raw))
    return table


def _stream_table(result: PatchResult, effects: dict[str, Effect]) -> Table:
    """For each token, the largest effect in the residual stream, and the layers where it is strong."""
    table = _new_table("", "largest", "into layer", "layers with half of that")
    for column, label in enumerate(result.columns):
        by_layer = [
            effects[str(Component("stream", layer, column))].share_or_raw for layer in range(result.layers)
        ]
        peak = max(by_layer, key=lambda estimate: abs(estimate.value))
        strong_layers = [
            layer for layer, estimate in enumerate(by_layer) if 2 * abs(estimate.value) >= abs(peak.value)
        ]
        layer_range = f"{strong_layers[0]} to {strong_layers[-1]}"
        table.add_row(safe_text(repr(label)), str(peak), str(by_layer.index(peak)), layer_range)
    return table


def _new_table(*headers: str) -> Table:
    return Table(*(Column(header, overflow="fold", header_style="dim") for header in headers), box=None)
