"""The charts of ablate and of swap: the score by layer, and the score by the number of swapped tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from shamrun.engine.circuits import (
    ALL,
    NONE,
    AblationComparison,
    SwapComparison,
    TokenChoice,
    parts_of_kind,
    swaps_of,
)
from shamrun.engine.core import MAIN
from shamrun.engine.views.plots import Curve, Plot, PlotPoint, curve_through

_MIN_SPAN = 0.1


def ablation_plots(comparison: AblationComparison) -> list[Plot]:
    """The chart of the score with only each layer's update, and without it."""
    layers = parts_of_kind(comparison, "layer")
    if len(layers) < 2:
        return []
    kept = [part.only for part in layers]
    removed = [part.without for part in layers]
    return [
        Plot(
            view="ablate",
            title="The score by layer of the update",
            unit="rate",
            caption=comparison.describe_seeds(),
            curves=list(_curves(comparison, ("only it", kept), ("without it", removed))),
            min_span=_MIN_SPAN,
            x_label="layer",
            x_ticks=tuple(str(part.layers[0]) for part in layers),
        )
    ]


def swap_plots(comparison: SwapComparison) -> list[Plot]:
    """For each way to choose k tokens, the chart of the score against k."""
    plots = []
    for choice in get_args(TokenChoice):
        by_trained, by_base = swaps_of(comparison, "trained", choice), swaps_of(comparison, "base", choice)
        if by_trained:
            curves = _curves(
                comparison,
                ("trained writes them", [NONE, *map(str, by_trained), ALL]),
                ("base writes them", [ALL, *map(str, by_base), NONE]),
            )
            tokens = "the first k tokens" if choice == "first" else "the k most different tokens"
            plots.append(
                Plot(
                    view="swap",
                    title=f"The score when one model writes {tokens}",
                    unit="rate",
                    caption=comparison.describe_seeds(),
                    curves=list(curves),
                    min_span=_MIN_SPAN,
                    x_label="k",
                    x_ticks=("0", *(str(swap.k) for swap in by_trained), "all"),
                )
            )
    return plots


def _curves(
    comparison: AblationComparison | SwapComparison,
    forward: tuple[str, Sequence[str]],
    reverse: tuple[str, Sequence[str]],
) -> Iterator[Curve]:
    """Main's curves in both directions, and the placebo's in the first. Each has a label and conditions."""

    def curve(arm: str, label: str, names: Sequence[str]) -> Curve:
        points = {place: PlotPoint(*comparison.value(arm, name)) for place, name in enumerate(names)}
        return curve_through(arm, None, points, (), label)

    yield curve(MAIN, *forward)
    yield replace(curve(MAIN, *reverse), is_reverse=True)
    if comparison.placebo:
        yield curve(comparison.placebo, f"placebo, {forward[0]}", forward[1])
