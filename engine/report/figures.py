"""Draws figures for print. They read in greyscale, and to colour-blind readers."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import FuncFormatter, MaxNLocator

from shamrun.engine.core import MAIN, escape_control_chars
from shamrun.engine.report.blocks import Figure
from shamrun.engine.views import Bar, GateSummary, Heatmap, Plot

Format = Literal["svg", "pdf"]
_WIDTH = 6.3
"""In inches: the text of an A4 page."""
# Okabe and Ito's colours.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#555555", "#56B4E9", "#D55E00")
_MARKERS, _DASHES = "o^sDvPX*", ("-", "--", "-.", ":")
_RESULTS = {"pass": "#007A5A", "fail": "#B84A00"}
_AXES = {"rate": "score", "points": "difference, in points", "number": ""}
_LONGEST_LABEL = 44
CREATOR = "A shamrun report"
"""In every figure's metadata, by which a later report knows that it may replace the file."""
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "shamrun",
    "pdf.fonttype": 42,
}


def rendered(figure: Figure, kind: Format) -> bytes:
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()  # a user's own settings could send names through LaTeX
        mpl.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph")
        figure.draw(canvas := Canvas((_WIDTH, 3.2), layout="constrained"))
        metadata = {"Creator": CREATOR, "Date" if kind == "svg" else "CreationDate": None}
        canvas.savefig(data := io.BytesIO(), format=kind, metadata=metadata)
    return data.getvalue()


def draw_plot(plot: Plot, arms: Sequence[str], canvas: Canvas) -> None:
    axes = canvas.subplots()
    legend: dict[str, Any] = {}
    for curve in plot.curves:
        number = arms.index(curve.arm)
        look: dict[str, Any] = {"color": _COLOURS[number % len(_COLOURS)], "zorder": 3 + (curve.arm == MAIN)}
        if curve.seed is not None:
            for line in curve.lines:
                axes.plot(*zip(*line, strict=True), color=look["color"], linewidth=0.5, alpha=0.45)
            continue
        lines = [
            axes.plot(
                *zip(*line, strict=True), linestyle=_DASHES[number % len(_DASHES)], linewidth=1.4, **look
            )[0]
            for line in curve.lines
        ]
        values = [point.value for point in curve.marks.values()]
        (marks,) = axes.plot([*curve.marks], values, _MARKERS[number % len(_MARKERS)], markersize=4, **look)
        legend[curve.label or curve.arm] = (*lines[:1], marks)
        if band := [(step, p.low, p.high) for step, p in curve.marks.items() if p.low is not None]:
            start = [(0, p.value, p.value) for step, p in curve.marks.items() if step == 0]
            axes.fill_between(*np.array([*start, *band]).T, color=look["color"], alpha=0.15, linewidth=0)
    if plot.unit == "points":
        axes.axhline(0, color="black", linewidth=0.6)
    if plot.onset is not None:
        axes.axvline(plot.onset, color="grey", linewidth=0.6, linestyle=":")
    low, high = axes.get_ylim()
    lacking = max(0.0, plot.least_span - (high - low)) / 2
    low, high = low - lacking, high + lacking
    axes.set_ylim((max(low, -0.01), min(high, 1.01)) if plot.unit == "rate" else (low, high))
    if plot.unit != "number":
        axes.yaxis.set_major_formatter(
            FuncFormatter(lambda v, _: f"{100 * v:.3g}{'%' * (plot.unit == 'rate')}")
        )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.set(
        xlabel="training step",
        ylabel=plot.title.partition(": ")[2] if plot.view == "training" else _AXES[plot.unit],
    )
    axes.grid(axis="y", linewidth=0.4, alpha=0.4)
    columns = 2 if max(map(len, legend)) > 24 else 3
    canvas.set_figheight(3 + 0.2 * -(-sum(1 + _label(name).count("\n") for name in legend) // columns))
    canvas.legend(
        [*legend.values()], [*map(_label, legend)], loc="outside lower center", ncols=columns, handlelength=3
    )


def draw_gates(gates: Sequence[GateSummary], results: Sequence[str], canvas: Canvas) -> None:
    rows = [len(gate.bars) * max(1 + _bar_label(bar).count("\n") / 2 for bar in gate.bars) for gate in gates]
    canvas.set_figheight(0.5 + sum(0.55 + 0.22 * count for count in rows))
    panels = canvas.subplots(len(gates), sharex=True, height_ratios=rows, squeeze=False)[:, 0]
    for axes, gate, result in zip(panels, gates, results, strict=True):
        colour = _RESULTS.get(result, "#444444")
        for row, bar in enumerate(gate.bars):
            axes.plot([100 * bar.low, 100 * bar.high], [row, row], color=colour, linewidth=1.6)
            axes.plot(100 * bar.estimate, row, "o", color=colour, markersize=4)
            axes.vlines(100 * bar.passes_above, row - 0.5, row + 0.5, color="black", linewidth=0.9)
            if bar.fails_below not in (None, bar.passes_above):
                axes.vlines(100 * (bar.fails_below or 0), row - 0.5, row + 0.5, "grey", ":", linewidth=0.9)
        axes.set_yticks(range(len(gate.bars)), [*map(_bar_label, gate.bars)], fontsize=7.5)
        axes.set_ylim(len(gate.bars) - 0.5, -0.5)
        axes.set_title(f"{gate.title}: {result}", loc="left", fontsize=9, fontweight="bold", color=colour)
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
    panels[-1].set_xlabel("points")


def draw_heatmap(heatmap: Heatmap, canvas: Canvas) -> None:
    """Layers run along the page, since models have more of them than heads. Dim cells are left blank."""
    rows = {name: row for name, row in heatmap.rows.items() if name != "ends"}
    values = np.array(
        [[cell.figure.value if cell and not cell.is_dim else np.nan for cell in row] for row in rows.values()]
    )
    canvas.set_figheight(min(1.2 + 0.16 * len(heatmap.columns), 6))
    axes, reach = canvas.subplots(), heatmap.reach or 1.0
    mesh = axes.pcolormesh(
        values.T, cmap="RdBu", vmin=-reach, vmax=reach, edgecolors="#eeeeee", linewidth=0.2
    )
    every = 1 + len(rows) // 20
    axes.set_xticks(np.arange(len(rows))[::every] + 0.5, [*map(str, range(len(rows)))][::every], fontsize=7)
    axes.set_yticks(np.arange(len(heatmap.columns)) + 0.5, heatmap.columns, fontsize=7)
    axes.set(xlabel="layer", ylabel="head")
    axes.invert_yaxis()
    canvas.colorbar(mesh, label=_label(heatmap.unit), extend="both")


def _bar_label(bar: Bar) -> str:
    return _label(", ".join(filter(None, (bar.measure, bar.against))), 56)


def _label(text: str, longest: int = _LONGEST_LABEL) -> str:
    text = escape_control_chars(" ".join(text.split()))
    return "\n".join(textwrap.wrap(text, longest, max_lines=3, placeholder="…"))
