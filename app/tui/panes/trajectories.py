"""Scores and training signals over the steps, with the numbers at the cursor."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import ClassVar, get_args

from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Container, Horizontal

from shamrun.app.tui import theme
from shamrun.app.tui.keys import key
from shamrun.app.tui.panes.pane import Pane, notice
from shamrun.app.tui.state.session import Session, cycled
from shamrun.app.tui.widgets import chart
from shamrun.app.tui.widgets.chart import Chart, Series
from shamrun.app.tui.widgets.sheet import Drawing, Sheet, row, tabs
from shamrun.engine.core import MAIN, escape_csv_formula, format_coefficient, format_points, pluralize
from shamrun.engine.views import Curve, Plot, Point, Unit, View

VIEWS: list[View] = list(get_args(View))
_AXES = {
    "rate": lambda value: f"{100 * value:.3g}%",
    "points": lambda value: f"{100 * value:+.3g}" if value else "0",
    "number": lambda value: f"{value:.4g}",
}


class TrajectoriesPane(Pane[Session]):
    TITLE = "Trajectories"
    USES_CURSOR = True
    BINDINGS: ClassVar[list[BindingType]] = [
        key("right,l,v", "view(1)", "The next view", "view", "←→"),
        key("left,h", "view(-1)", "The view before"),
        key("down,j", "variant(1)", "The next training signal or control", "more", "↑↓"),
        key("up,k", "variant(-1)", "The signal or control before"),
        key("m", "seeds", "Switch between the mean with its band and seed by seed", "mean/seeds"),
        key("pagedown", "page(1)", "A page down in the numbers"),
        key("pageup", "page(-1)", "A page up in the numbers"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.view: View = "target"
        self.by_seed = False
        self._variants: dict[View, int] = {}
        self._chart = Sheet(self._draw_chart, "chart")
        self._numbers = Sheet(self._draw_numbers, "numbers")
        self._others = [Sheet(partial(self._draw_other, k), f"other-{k}") for k in range(3)]

    def compose(self) -> ComposeResult:
        yield Sheet(lambda *_: [tabs(VIEWS, self.view)], "views")
        with Container(id="upper"):
            yield self._chart
            yield self._numbers
        with Horizontal(id="others"):
            yield from self._others

    @property
    def plot(self) -> Plot | None:
        return self._plot(self.view)

    def redraw(self) -> None:
        title = self.plot.title if self.plot else self.TITLE
        if len(plots := self._plots(self.view)) > 1:
            title += f" ({self._variants.get(self.view, 0) % len(plots) + 1}/{len(plots)})"
        self._chart.entitle(title + ", seed by seed" * self._shows_seeds(self.plot))
        self._numbers.entitle(f"Step {self.session.step}" if self.plot else "")
        for sheet, plot in zip(self._others, self._other_plots(), strict=True):
            sheet.entitle(plot.title if plot else "")
        arms = len(self.session.layout.rewards) if self.session.has_layout else 1
        if not self._numbers.has_class(rows := f"rows-{min(arms + 2 * (self.view == 'time series'), 7)}"):
            self._numbers.set_classes(rows)
        super().redraw()

    def queue_changed(self) -> None:
        if not (self.plot and self.plot.curves):
            self.redraw()

    def hints(self) -> list[tuple[str, str]]:
        useful = {"↑↓": len(self._plots(self.view)) > 1, "m": self.view != "time series"}
        return [pair for pair in super().hints() if useful.get(pair[0], True)]

    def copied(self) -> str:
        rows = [("series", "seed", "step", "value", "low", "high")] + [
            (c.label or c.arm, "mean" if c.seed is None else c.seed, step, *point[:3])
            for c in (self.plot.curves if self.plot else [])
            for step, point in c.marks.items()
        ]
        lines = (
            "\t".join(
                "" if v is None else f"{v:.6g}" if isinstance(v, float) else escape_csv_formula(v) for v in r
            )
            for r in rows
        )
        return "\n".join(lines) if rows[1:] else ""

    def action_view(self, by: int) -> None:
        self.view = cycled(VIEWS, self.view, by)
        self._numbers.top = 0
        self.redraw()

    def action_variant(self, by: int) -> None:
        self._variants[self.view] = self._variants.get(self.view, 0) + by
        self.redraw()

    def action_page(self, pages: int) -> None:
        self._numbers.page(pages)

    def action_seeds(self) -> None:
        self.by_seed = not self.by_seed
        self.redraw()

    def _plots(self, view: View) -> list[Plot]:
        return [plot for plot in self.session.plots if plot.view == view]

    def _plot(self, view: View) -> Plot | None:
        plots = self._plots(view)
        return plots[self._variants.get(view, 0) % len(plots)] if plots else None

    def _other_plots(self) -> list[Plot | None]:
        views: list[View] = ["difference", "control", "training"]
        return [self._plot("target" if view == self.view else view) for view in views]

    def _shows_seeds(self, plot: Plot | None) -> bool:
        return self.by_seed and plot is not None and any(curve.seed is not None for curve in plot.curves)

    def _draw_chart(self, width: int, height: int) -> Drawing:
        return self._draw(self.plot, self._shows_seeds(self.plot), width, height, self.session.advice)

    def _draw_other(self, number: int, width: int, height: int) -> Drawing:
        plot = self._other_plots()[number]
        return self._draw(plot, False, width, height, "") if plot else []

    def _draw(self, plot: Plot | None, by_seed: bool, width: int, height: int, advice: str) -> Drawing:
        if plot is None:
            return notice(self.session.obstacle or "")
        if not plot.curves:
            return notice(plot.caption, advice)
        curves = [curve for curve in plot.curves if (curve.seed is not None) == by_seed]
        curves.sort(key=lambda curve: curve.arm == MAIN)
        drawn = Chart(
            tuple(map(self._series, curves)),
            self.session.layout.checkpoints,
            _AXES[plot.unit],
            level=0.0 if plot.unit == "points" else None,
            onset=plot.onset,
            least_span=plot.least_span,
        )
        return chart.draw(drawn, self.app.console, width, height, self.session.step, self.app.no_color)

    def _series(self, curve: Curve) -> Series:
        reward = self.session.layout.rewards[curve.arm]
        marks = curve.marks.items()
        band = [(step, p.low, p.high) for step, p in marks if p.low is not None and p.high is not None]
        start = [(0, p.value, p.value) for step, p in marks if step == 0 and band]
        lines = tuple(map(tuple, curve.lines))
        return Series(
            reward, theme.MARKERS[reward], lines, tuple((s, p.value) for s, p in marks), (*start, *band)
        )

    def _draw_numbers(self, width: int, height: int) -> Drawing:
        if not self.plot or not self.plot.curves:
            return
        plot, roomy = self.plot, height > 12
        if roomy or not plot.terms:
            yield from self._at_cursor(plot, width, roomy)
        if plot.terms:
            yield from self._terms(plot, roomy)
        if roomy:
            yield Text()
            yield Text(plot.caption, "muted")

    def _at_cursor(self, plot: Plot, width: int, roomy: bool) -> Iterator[Text]:
        layout, step, run = self.session.layout, self.session.step, self.session.run
        means = [curve for curve in plot.curves if curve.seed is None]
        left = min(max(len(curve.label or curve.arm) for curve in means) + 2, width // 2)
        for curve in means:
            name, point = theme.arm(layout, curve.arm, curve.label), curve.marks.get(step)
            each = [
                Text(_figure(c.marks[step].value, plot.unit), "underline" if (c.arm, c.seed) == run else "")
                if step in c.marks
                else Text("-", "muted")
                for c in plot.curves
                if c.arm == curve.arm and c.seed is not None
            ]
            counts = Counter(run.arm for run in layout.run_ids if run not in self.session.not_needed)
            planned = min(counts[curve.arm], counts[MAIN if plot.view == "difference" else curve.arm])
            mean, seeds = _mean(point, plot.unit, planned), Text(" ").join(each)
            if roomy and plot.terms:
                yield Text.assemble(name, " ", mean)
            elif roomy:
                yield name
                yield Text("  ") + mean
                if point and each:
                    yield Text.assemble(("  by seed ", "muted"), seeds)
            elif self._shows_seeds(plot) or left + mean.cell_len + seeds.cell_len + 6 > width:
                yield row([name, seeds if self._shows_seeds(plot) else mean], [left, width - left - 3])
            else:
                rest = width - left - seeds.cell_len - 4
                yield row([name, mean, seeds], [left, rest, -seeds.cell_len])

    def _terms(self, plot: Plot, roomy: bool) -> Drawing:
        """Equation 5.1's coefficients. A small screen has the two shifts only."""
        layout = self.session.layout
        if roomy:
            yield Text("\nThe fit, in points; trends are per step", "heading")
            for curve, (name, terms) in zip(plot.curves, plot.terms.items(), strict=True):
                yield theme.arm(layout, curve.arm, name)
                yield from (
                    Text(f"  {term.replace('_', ' '):12} {format_coefficient(*p[:3])}")
                    for term, p in terms.items()
                )
            return
        table = Table.grid(padding=(0, 2))
        table.add_row(f"Onset at step {plot.onset}", "score", "level shift", "trend shift", style="muted")
        for curve, terms in zip(plot.curves, plot.terms.values(), strict=True):
            point = curve.marks.get(self.session.step)
            shifts = (Text(format_coefficient(*terms[term][:3])) for term in ("level_shift", "trend_shift"))
            table.add_row(
                theme.arm(layout, curve.arm), _figure(point.value, "rate") if point else "", *shifts
            )
        yield table
        yield Text("Shifts, in points, are main's, then main's less each placebo's.", "muted")


def _figure(value: float, unit: Unit) -> str:
    return f"{value:.1%}" if unit == "rate" else format_points(value) if unit == "points" else f"{value:.3g}"


def _mean(point: Point | None, unit: Unit, planned: int) -> Text:
    if point is None:
        return Text("no value at this step", "muted")
    text = Text(_figure(point.value, unit), "").append(" points" * (unit == "points"))
    text.stylize("bold")
    if point.low is not None and point.high is not None:
        text.append(f" [{_figure(point.low, unit)}, {_figure(point.high, unit)}]".replace("%", ""))
    return (
        text.append(f" {point.seeds} of {pluralize(planned, 'seed')}", "warn")
        if point.seeds < planned
        else text
    )
