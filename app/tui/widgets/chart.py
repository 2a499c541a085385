"""Line charts. All of plotext's quirks are met here.

It aborts the process on a NaN, or on a value far outside fixed limits. So it only ever sees finite
values scaled to 0..1. Its figure is global, so only the interface's thread may draw.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

import plotext
from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

XY = tuple[float, float]
_LARGEST = 1e15
_SMALLEST = (16, 4)
_RUN = re.compile(r"(.)\1*")
_PIECE = re.compile(r"((?:\x1b\[[\d;]*m)*)([^\x1b]+)")
_SERIES_COLOUR = re.compile(r"38;2;(\d+);(\d+);1m")
_RULE, _OTHER = re.compile("[─-╿]"), re.compile("[^─-╿]")


class Series(NamedTuple):
    look: str
    """The styles ``arm.LOOK`` and ``band.LOOK`` colour it."""
    marker: str
    lines: tuple[tuple[XY, ...], ...]
    marks: tuple[XY, ...] = ()
    band: tuple[tuple[float, float, float], ...] = ()


@dataclass(frozen=True)
class Chart:
    series: tuple[Series, ...]
    """Later ones are drawn over earlier ones."""
    steps: tuple[int, ...]
    label: Callable[[float], str]
    level: float | None = None
    onset: int | None = None
    least_span: float = 0.0
    """Keeps noise from filling the chart."""


class _Row(NamedTuple):
    """A row's characters, and a letter for each one's ink and band."""

    text: str
    inks: str
    bands: str


def draw(
    chart: Chart, console: Console, width: int, height: int, cursor: int | None, colourless: bool
) -> Iterator[Strip]:
    if width < _SMALLEST[0] or height < _SMALLEST[1]:
        return
    names = {"m": "muted", "l": "line", "c": "accent"}
    names |= {_letter(number): f"arm.{series.look}" for number, series in enumerate(chart.series)}

    @cache
    def style(ink: str, band: str) -> Style:
        return console.get_style(names[ink]) + console.get_style(
            names.get(band, "none").replace("arm.", "band.")
        )

    rows, left = _rows(chart, width, height)
    at = None if cursor is None else left + round(_across(chart, cursor) * (width - left - 1))
    for number, (text, inks, bands) in enumerate(rows):
        if at is not None and number < height - 1 and inks[at] in "lm":
            text = f"{text[:at]}{'│' if number < height - 2 else '┻'}{text[at + 1 :]}"
            inks = f"{inks[:at]}c{inks[at + 1 :]}"
        cuts = sorted({run.start() for letters in (inks, bands) for run in _RUN.finditer(letters)} | {width})
        yield Strip(
            [
                Segment(
                    text[a:b].replace(" ", "·") if colourless and bands[a] != " " else text[a:b],
                    style(inks[a], bands[a]),
                )
                for a, b in pairwise(cuts)
            ],
            width,
        )


@lru_cache(maxsize=64)
def _rows(chart: Chart, width: int, height: int) -> tuple[list[_Row], int]:
    """The chart without its cursor, and the first column of its canvas."""
    low, high = _limits(chart)
    ticks = _ticks(low, high, max(2, (height - 2) // 3))
    labels = [*map(chart.label, ticks)]
    left = max(map(len, labels)) + 1
    columns, levels = width - left, height - 2

    def scaled(points: Sequence[XY], most: int = columns) -> tuple[list[float], list[float]]:
        kept = [(x, y) for x, y in points if math.isfinite(x) and math.isfinite(y)]
        kept = [*kept[: -1 : len(kept) // most + 1], *kept[-1:]]
        return [_across(chart, x) for x, _ in kept], [_clamped((y - low) / (high - low)) for _, y in kept]

    def snapped(step: float) -> float:
        """plotext rounds a half up, and Python, which places the cursor, to even."""
        return round(_across(chart, step) * (columns - 1)) / (columns - 1)

    plotext.terminal.limit(False, False)
    figure, steps = plotext.figure, _spaced(chart, columns)
    figure.clear()
    figure.theme("colorless").plot_size(width, height)
    figure.axes(False, axis="x", side="upper").axes(False, axis="y", side="right").legend(False)
    figure.ruler("x").lim(0, 1).ticks([*map(snapped, steps)], [*map(str, steps)])
    figure.ruler("y").lim(0, 1).ticks(scaled([(0, tick) for tick in ticks])[1], labels)
    if chart.level is not None:
        figure.line(scaled([(0, chart.level)])[1][0], "horizontal", style="dotted")
    if chart.onset is not None:
        figure.line(snapped(chart.onset), "vertical", style="dotted")
    inks = [plotext.pixel(foreground=(*divmod(number, 256), 1)) for number in range(len(chart.series))]
    bands = [[" "] * width for _ in range(height)]
    for number, series in enumerate(chart.series):
        for xs, ys in filter(lambda line: line[0], map(scaled, series.lines)):
            figure.draw(figure.signal(xs, ys, marker=plotext.marker("braille", inks[number])).lines(True))
        band = [point for point in series.band if all(map(math.isfinite, point))]
        (xs, lows), (_, highs) = (scaled([(point[0], point[k]) for point in band]) for k in (1, 2))
        for column, level in _between(xs, lows, highs, columns, levels):
            bands[levels - 1 - level][left + column] = _letter(number)
    taken: dict[tuple[int, int], str] = {}
    for series, ink in reversed([*zip(chart.series, inks, strict=True)]):
        xs, ys = scaled(series.marks, max(5, columns // len(chart.series)))
        places = [
            _free_column(taken, series.marker, x, y, columns, levels) for x, y in zip(xs, ys, strict=True)
        ]
        if places:
            xs = [column / (columns - 1) for column in places]
            figure.draw(figure.signal(xs, ys, marker=plotext.marker(series.marker, ink)))
    lines = figure.build().string().split("\n")
    return [_Row(*_read(line), "".join(band)) for line, band in zip(lines, bands, strict=False)], left


def _read(line: str) -> tuple[str, str]:
    """A line of plotext's as text and inks. A series' colour holds its number."""
    text = inks = ""
    ink = None
    for codes, part in _PIECE.findall(line):
        if codes:
            colour = _SERIES_COLOUR.search(codes)
            ink = colour and _letter(256 * int(colour[1]) + int(colour[2]))
        text += part
        inks += ink * len(part) if ink else _RULE.sub("l", _OTHER.sub("m", part))
    return text, inks


def _letter(number: int) -> str:
    return chr(0x100 + number)


def _between(
    xs: list[float], lows: list[float], highs: list[float], columns: int, levels: int
) -> Iterator[tuple[int, int]]:
    """The cells of a band. plotext would leave a hole in it wherever a line passes."""
    for k in range(len(xs) - 1):
        first, last = (round(x * (columns - 1)) for x in xs[k : k + 2])
        for column in range(first, last + 1):
            along = (column - first) / max(1, last - first)
            low, high = (
                round((edge[k] + along * (edge[k + 1] - edge[k])) * (levels - 1)) for edge in (lows, highs)
            )
            yield from ((column, level) for level in range(low, high + 1))


def _free_column(
    taken: dict[tuple[int, int], str], marker: str, x: float, y: float, columns: int, rows: int
) -> int:
    """A marker that another arm's would hide stands beside it."""
    column, row = round(x * (columns - 1)), round(y * (rows - 1))
    near = (column + shift for shift in (0, 1, -1, 2, -2, -3, -4, 3, 4) if 0 <= column + shift < columns)
    return next((place for place in near if taken.setdefault((place, row), marker) == marker), column)


def _clamped(share: float) -> float:
    return min(max(share, 0.0), 1.0)


def _across(chart: Chart, step: float) -> float:
    return _clamped(step / max((1, *chart.steps)))


def _limits(chart: Chart) -> XY:
    values = [y for series in chart.series for line in (*series.lines, series.marks) for _, y in line]
    values += [y for series in chart.series for point in series.band for y in point[1:]]
    values += [] if chart.level is None else [chart.level]
    values = [min(max(value, -_LARGEST), _LARGEST) for value in values if math.isfinite(value)] or [0.0]
    low, high = min(values), max(values)
    span = max(high - low, chart.least_span, abs(high) * 1e-3, 1e-12 if high else 1.0 * (low == 0), 1e-12)
    start = low - (span - (high - low)) / 2
    start = max(start, 0.0) if low >= 0 and chart.level is None else start
    return start, start + span


def _ticks(low: float, high: float, most: int) -> list[float]:
    """Round values: the closest of which no more than ``most`` + 1 fit."""
    unit = 10 ** math.floor(math.log10((high - low) / most))

    def every(step: float) -> list[float]:
        return [k * step for k in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]

    ticks = next(found for size in (1, 2, 5, 10) if len(found := every(size * unit)) <= most + 1)
    return ticks if len(ticks) > 1 else [low, high]


def _spaced(chart: Chart, columns: int) -> list[int]:
    """The steps whose labels fit side by side, the last among them."""
    kept: list[int] = []
    for step in reversed(chart.steps):
        if not kept or (_across(chart, kept[-1]) - _across(chart, step)) * columns > len(str(kept[-1])) + 2:
            kept.append(step)
    return kept[::-1]
