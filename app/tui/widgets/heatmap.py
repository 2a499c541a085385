"""A grid of signed numbers on a diverging scale. It scrolls to keep the selected cell in view."""

import math
from collections.abc import Collection, Iterator
from functools import cache

from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.strip import Strip

from shamrun.app.text import one_line
from shamrun.app.tui.theme import HEAT_LEVELS
from shamrun.app.tui.widgets.sheet import window
from shamrun.engine.views import Heatmap, HeatmapCell

_LABEL, _NARROWEST, _WIDEST = 5, 5, 12
_MARGIN = 4


class Grid:
    def __init__(self) -> None:
        self._top = self._left = 0

    def draw(
        self,
        console: Console,
        heatmap: Heatmap,
        selected: tuple[int, int],
        marked: Collection[str],
        scale: float,
        size: tuple[int, int],
    ) -> Iterator[Text | Strip]:
        @cache
        def style(name: str, is_underlined: bool) -> Style:
            return console.get_style(name) + Style(underline=is_underlined or None)

        width, height = size
        count, room = len(heatmap.columns), width - _LABEL
        longest = max(len(label.strip()) for label in heatmap.columns) + 1
        cell = max(_NARROWEST, min(max(room // count, min(longest, 8)), max(longest, 7), _WIDEST))
        for row in (selected[0] + _MARGIN, selected[0] - _MARGIN, selected[0]):
            rows = window(len(heatmap.rows), row, max(1, height - 2), self._top)
            self._top = rows.start
        columns = window(count, selected[1], max(1, room // cell), self._left)
        self._left = columns.start
        hidden = "↑" * (rows.start > 0) + "↓" * (rows.stop < len(heatmap.rows))
        hidden += "←" * (columns.start > 0) + "→" * (columns.stop < count)
        heads = [Text(hidden.ljust(_LABEL), "accent")]
        for column in columns:
            head = one_line(heatmap.columns[column].strip(" "), "key" if column == selected[1] else "muted")
            head.truncate(cell - 1, overflow="ellipsis")
            head.align("right", cell - 1)
            heads.append(head.append(" "))
        yield Text.assemble(*heads)
        for number, (label, cells) in enumerate([*heatmap.rows.items()][rows.start : rows.stop], rows.start):
            parts = [(label.ljust(_LABEL), "key" if number == selected[0] else "muted", False)]
            for k in columns:
                parts += _cell(cells[k], heatmap.is_share, scale, cell, (number, k) == selected, marked)
            yield Strip([Segment(text, style(name, is_underlined)) for text, name, is_underlined in parts])
        yield _legend(heatmap, scale)


def round_scale(reach: float) -> float:
    unit = 10.0 ** math.floor(math.log10(max(reach, 1e-6)))
    return next(size * unit for size in (1, 2, 3, 5, 10) if size * unit >= reach * 0.9)


def _cell(
    cell: HeatmapCell | None,
    is_share: bool,
    scale: float,
    width: int,
    is_selected: bool,
    marked: Collection[str],
) -> list[tuple[str, str, bool]]:
    """Pieces of text, each with its style and whether it is underlined."""
    if cell is None:
        return [(" " * width, "heat.selected" if is_selected else "none", False)]
    value = cell.figure.value
    level = min(HEAT_LEVELS, int(abs(value) / scale * HEAT_LEVELS + 0.75))
    look = "dim" if cell.is_dim else f"{'up' if value > 0 else 'down'}{level}" if level else "flat"
    style, figure = f"heat.{'selected' if is_selected else look}", _figure(value, is_share)
    mark = "✓" if cell.name in marked else "*" if cell.is_chosen else " "
    if not cell.is_trained:
        return [(figure.rjust(width - 1) + mark, style, False)]
    return [(" " * (width - 1 - len(figure)), style, False), (figure, style, True), (mark, style, False)]


def _figure(value: float, is_share: bool) -> str:
    """At most four characters. A share is in percent."""
    size = abs(value) * (100 if is_share else 1)
    if size < (0.5 if is_share else 0.005):
        return "·"
    digits = 0 if is_share or size >= 9.95 else 1 if size >= 0.995 else 2
    return ("+" if value > 0 else "-") + (f"{size:.{digits}f}".lstrip("0") if size < 999.5 else "big")


def _legend(heatmap: Heatmap, scale: float) -> Text:
    levels = range(1, HEAT_LEVELS + 1)
    ramp = [
        *((" ", f"heat.down{k}") for k in reversed(levels)),
        ("·", "heat.flat"),
        *((" ", f"heat.up{k}") for k in levels),
    ]
    end = f"{scale * (100 if heatmap.is_share else 1):g}"
    line = Text.assemble(
        (f"-{end} ", "muted"), *ramp, one_line(f" +{end}  {heatmap.unit}{', %' * heatmap.is_share}", "muted")
    )
    line.no_wrap, line.overflow = True, "ellipsis"
    return line
