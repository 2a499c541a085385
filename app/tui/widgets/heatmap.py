"""Draws a heatmap: a grid of signed numbers on a diverging colour scale."""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.strip import Strip

from shamrun.app.text import safe_line
from shamrun.app.tui.theme import HEAT_LEVELS
from shamrun.app.tui.widgets.rows import visible_range
from shamrun.engine.views import Heatmap, HeatmapCell

_ROW_LABEL_WIDTH = 5
_MIN_CELL_WIDTH = 5
_MAX_CELL_WIDTH = 12
_PINNED_CELL_COUNT = 6
"""The rows and columns of this many of the strongest cells stay in view, as far as there is room."""
_MIN_FREE_LINES = 3
"""At least this many rows and columns follow the selection."""
_GAP_MARK = "⋮"


class _StyledText(NamedTuple):
    text: str
    style: str
    is_underlined: bool = False


class _Axis:
    """Chooses the rows or the columns in view: the pinned ones, and a range around the selected one."""

    def __init__(self) -> None:
        self._first = 0

    def visible(self, count: int, selected: int, capacity: int, pinned: Sequence[int]) -> list[int]:
        """The indices in view, in order. ``pinned`` starts with the most important."""
        kept = list(dict.fromkeys(pinned))[: max(0, capacity - _MIN_FREE_LINES)]
        others = [index for index in range(count) if index not in kept]
        place = bisect_left(others, selected)
        # Bring both neighbours into view, and then the selection itself, which wins if room is short.
        for wanted in (place + 1, place - 1, place):
            window = visible_range(len(others), wanted, capacity - len(kept), self._first)
            self._first = window.start
        return sorted([*kept, *(others[index] for index in window)])


class HeatmapGrid:
    """Draws heatmaps, and scrolls them so that the selected and the strongest cells stay in view."""

    def __init__(self) -> None:
        self._rows = _Axis()
        self._columns = _Axis()

    def draw(
        self,
        console: Console,
        heatmap: Heatmap,
        selected: tuple[int, int],
        ticked_names: Collection[str],
        scale: float,
        size: tuple[int, int],
    ) -> Iterator[Text | Strip]:
        """The column headings, the rows in view, and the legend.

        ``selected`` is ``(row, column)``, and ``scale`` is the magnitude that gets the strongest colour.
        """

        @cache
        def style_of(name: str, is_underlined: bool) -> Style:
            return console.get_style(name) + Style(underline=is_underlined or None)

        width, height = size
        selected_row, selected_column = selected
        grid_width = width - _ROW_LABEL_WIDTH
        cell_width = _cell_width(heatmap, grid_width)
        labelled_rows = list(heatmap.rows.items())
        strongest = [heatmap.position_of(cell) for cell in heatmap.cells_by_strength[:_PINNED_CELL_COUNT]]
        column_capacity = max(1, grid_width // cell_width)
        columns = self._columns.visible(
            len(heatmap.columns), selected_column, column_capacity, [column for _, column in strongest]
        )
        is_cut = len(columns) < len(heatmap.columns) or len(labelled_rows) > height - 3
        marks = list(_mark_legend(heatmap, ticked_names, is_cut, width))
        row_capacity = max(1, height - 2 - len(marks))
        rows = self._rows.visible(
            len(labelled_rows), selected_row, row_capacity, [row for row, _ in strongest]
        )
        yield _column_headings(heatmap, rows, columns, selected_column, cell_width)
        for row in rows:
            label, cells = labelled_rows[row]
            style = "key" if row == selected_row else "muted"
            pieces = [
                _StyledText(label.ljust(_ROW_LABEL_WIDTH - 1), style),
                _StyledText(_gap_mark(row, rows), "accent"),
            ]
            for column in columns:
                pieces += _cell_pieces(
                    cells[column],
                    is_share=heatmap.is_share,
                    scale=scale,
                    width=cell_width,
                    is_selected=(row, column) == selected,
                    ticked_names=ticked_names,
                )
            yield Strip([Segment(text, style_of(name, underlined)) for text, name, underlined in pieces])
        yield _legend(heatmap, scale)
        yield from marks


def round_scale(magnitude: float) -> float:
    """The smallest round number (1, 2, 3 or 5 times a power of ten) that is at least 90% of ``magnitude``."""
    unit = 10.0 ** math.floor(math.log10(max(magnitude, 1e-6)))
    return next(size * unit for size in (1, 2, 3, 5, 10) if size * unit >= magnitude * 0.9)


def _cell_width(heatmap: Heatmap, grid_width: int) -> int:
    """An equal share of the grid's width, adjusted to the length of the column headings."""
    heading_width = max(len(label.strip()) for label in heatmap.columns) + 1
    width = max(grid_width // len(heatmap.columns), min(heading_width, 8))
    width = min(width, max(heading_width, 7), _MAX_CELL_WIDTH)
    return max(_MIN_CELL_WIDTH, width)


def _column_headings(
    heatmap: Heatmap, rows: list[int], columns: list[int], selected_column: int, cell_width: int
) -> Text:
    """The top row. Its corner has an arrow for each direction in which cells are out of view."""
    has_more = {
        "↑": rows[0] > 0,
        "↓": rows[-1] < len(heatmap.rows) - 1,
        "←": columns[0] > 0,
        "→": columns[-1] < len(heatmap.columns) - 1,
    }
    arrows = "".join(arrow for arrow, is_shown in has_more.items() if is_shown)
    headings = [Text(arrows.ljust(_ROW_LABEL_WIDTH), "accent")]
    for column in columns:
        style = "key" if column == selected_column else "muted"
        heading = safe_line(heatmap.columns[column].strip(" "), style)
        heading.truncate(cell_width - 1, overflow="ellipsis")
        heading.align("right", cell_width - 1)
        headings += [heading, Text(_gap_mark(column, columns), "accent")]
    return Text.assemble(*headings)


def _gap_mark(index: int, visible: list[int]) -> str:
    """The mark after a row's or a column's label, which says whether the next one is hidden."""
    return _GAP_MARK if index < visible[-1] and index + 1 not in visible else " "


def _cell_pieces(
    cell: HeatmapCell | None,
    is_share: bool,
    scale: float,
    width: int,
    is_selected: bool,
    ticked_names: Collection[str],
) -> list[_StyledText]:
    """The text of one cell: its number, which is underlined if its weights were trained, and a mark."""
    if cell is None:
        return [_StyledText(" " * width, "heat.selected" if is_selected else "none")]
    style = "heat.selected" if is_selected else _cell_style(cell, scale)
    number = _format_value(cell.estimate.value, is_share)
    if cell.name in ticked_names:
        mark = "✓"
    elif cell.is_in_smallest_set:
        mark = "*"
    else:
        mark = " "
    if not cell.is_trained:
        return [_StyledText(number.rjust(width - 1) + mark, style)]
    return [
        _StyledText(" " * (width - 1 - len(number)), style),
        _StyledText(number, style, is_underlined=True),
        _StyledText(mark, style),
    ]


def _cell_style(cell: HeatmapCell, scale: float) -> str:
    if cell.is_dim:
        return "heat.dim"
    value = cell.estimate.value
    level = min(HEAT_LEVELS, int(abs(value) / scale * HEAT_LEVELS + 0.75))
    if not level:
        return "heat.flat"
    return f"heat.up{level}" if value > 0 else f"heat.down{level}"


def _format_value(value: float, is_share: bool) -> str:
    """A signed number in at most four characters. A share is in percent."""
    magnitude = abs(value) * (100 if is_share else 1)
    if magnitude < (0.5 if is_share else 0.005):
        return "·"
    if is_share or magnitude >= 9.95:
        decimals = 0
    elif magnitude >= 0.995:
        decimals = 1
    else:
        decimals = 2
    sign = "+" if value > 0 else "-"
    digits = f"{magnitude:.{decimals}f}".lstrip("0") if magnitude < 999.5 else "big"
    return sign + digits


def _legend(heatmap: Heatmap, scale: float) -> Text:
    """The colour scale, with the values at its ends and their unit."""
    levels = range(1, HEAT_LEVELS + 1)
    negative_shades = [(" ", f"heat.down{level}") for level in reversed(levels)]
    positive_shades = [(" ", f"heat.up{level}") for level in levels]
    limit = f"{scale * (100 if heatmap.is_share else 1):g}"
    unit = f"{heatmap.unit}, %" if heatmap.is_share else heatmap.unit
    return Text.assemble(
        (f"-{limit} ", "muted"),
        *negative_shades,
        ("·", "heat.flat"),
        *positive_shades,
        safe_line(f" +{limit}  {unit}", "muted"),
        no_wrap=True,
        overflow="ellipsis",
    )


def _mark_legend(heatmap: Heatmap, ticked_names: Collection[str], is_cut: bool, width: int) -> Iterator[Text]:
    """The lines that explain each mark that this heatmap has."""
    cells = heatmap.cells_by_strength
    entries = [
        (Text("·"), "near 0", True),
        (Text("grey", "heat.dim"), heatmap.dim_meaning, any(cell.is_dim for cell in cells)),
        (Text("✓"), "selected", any(cell.name in ticked_names for cell in cells)),
        (Text("*"), "smallest set", any(cell.is_in_smallest_set for cell in cells)),
        (Text("+1", "underline"), "trained", any(cell.is_trained for cell in cells)),
        (Text("*"), "varies", any(label.endswith("*") for label in heatmap.columns)),
        (Text("…"), "several tokens", "…" in heatmap.columns),
        (Text(f"{_GAP_MARK}↓", "accent"), "more", is_cut),
    ]
    line = Text()
    for mark, meaning, is_used in entries:
        if is_used:
            entry = Text.assemble(mark, (f" {meaning}  ", "muted"))
            if line.cell_len + entry.cell_len - 2 > width:
                yield line[:-2]
                line = Text()
            line += entry
    yield line[:-2]
