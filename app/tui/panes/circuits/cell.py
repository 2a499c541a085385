"""The panel beside the heatmap: the selected component, and then the strongest of all."""

from collections.abc import Iterator

from rich.text import Text
from textual.app import App

from shamrun.app.text import one_line, plain
from shamrun.app.tui import theme
from shamrun.app.tui.state.study_session import StudySession
from shamrun.app.tui.widgets import chart
from shamrun.app.tui.widgets.chart import Chart, Series
from shamrun.app.tui.widgets.sheet import Drawing
from shamrun.engine.views import CellDetail, Heatmap, HeatmapCell, Sentence

_STRONGEST = 8
_ROOMY = 30


def strongest(heatmap: Heatmap) -> list[HeatmapCell]:
    """Those that stand out come first."""
    cells = (cell for row in heatmap.rows.values() for cell in row if cell)
    return sorted(cells, key=lambda cell: (cell.is_dim, -abs(cell.figure.value)))


def draw_cell(
    app: App[object],
    session: StudySession,
    heatmap: Heatmap,
    cell: HeatmapCell,
    detail: CellDetail | None,
    width: int,
    height: int,
) -> Drawing:
    is_estimate = cell.figure.low == cell.figure.high != 0
    figures = {heatmap.unit: f"about {cell.figure.value:+.2f}" if is_estimate else str(cell.figure)}
    if detail and detail.name == cell.name:
        figures |= {name: str(figure) for name, figure in detail.figures.items() if figure != cell.figure}
    for name, figure in figures.items():
        yield Text.assemble(
            one_line(name, "muted"), " " if len(name + figure) < width else "\n", (figure, "bold")
        )
    if cell.is_dim:
        yield Text("Within the noise.", "warn")
    if heatmap.knows_trained:
        yield Text(f"Its weights were {'' if cell.is_trained else 'not '}trained.")
    if detail and detail.name == cell.name:
        yield from _course(app, session, detail, width, 10 if height > _ROOMY else 6)
        yield from _attention(detail, width)
    yield Text("\nThe strongest (n)", "heading")
    for other in strongest(heatmap)[:_STRONGEST]:
        figure = str(other.figure) if width > 32 and not is_estimate else f"{other.figure.value:+.2f}"
        yield one_line(f"{other.name:8}{figure}", "muted" if other.is_dim else "")
    for remark in heatmap.remarks + [Sentence(heatmap.key)] * bool(heatmap.key):
        yield Text.assemble("\n", plain(remark.text, "warn" * remark.is_warning))


def _course(app: App[object], session: StudySession, detail: CellDetail, width: int, height: int) -> Drawing:
    if not detail.course:
        return
    protocol, series = session.study.protocol, []
    for curve in reversed(detail.course):
        reward, points = protocol.rewards[curve.arm], tuple(curve.lines[0])
        series.append(Series(reward, theme.MARKERS[reward], (points,), points))
    names = (
        theme.arm(protocol, c.arm, None if width > 44 or c.arm == "main" else "placebo")
        for c in detail.course
    )
    yield Text.assemble(
        "\n" * (height > 6), ("Raw effect over training\n" * (height > 6), "heading"), Text(" ").join(names)
    )
    drawn = Chart(tuple(series), protocol.checkpoints, _label, level=0.0)
    yield from chart.draw(drawn, app.console, width, height, session.step, app.no_color)


def _label(value: float) -> str:
    return f"{value:.3g}"


def _attention(detail: CellDetail, width: int) -> Iterator[Text]:
    for query, weights in detail.attention:
        yield Text.assemble(("\nAttention from ", "heading"), one_line(detail.tokens[query].strip(" ")))
        order = sorted(range(query + 1), key=lambda place: -weights[place])
        for place in (place for place in order[:3] if weights[place] >= 0.02):
            yield Text.assemble(
                (f"{weights[place]:4.0%} ", "bold"),
                one_line(detail.tokens[place].strip(" ") or "␣"),
                (f" at {place}", "muted"),
            )
        if width > 32 and query < 200:
            levels = (min(theme.HEAT_LEVELS, int(weight * 2 * theme.HEAT_LEVELS + 0.8)) for weight in weights)
            words = zip(detail.tokens[: query + 1], levels, strict=False)
            yield Text.assemble(
                *(one_line(word, f"heat.up{level}" if level else "muted") for word, level in words)
            )
