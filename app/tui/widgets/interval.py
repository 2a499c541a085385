"""A gate's intervals, drawn against their thresholds on one scale."""

from collections.abc import Callable, Iterator, Sequence

from rich.text import Text

from shamrun.app.text import plain
from shamrun.app.tui.widgets.sheet import row
from shamrun.engine.core import format_points, format_points_interval
from shamrun.engine.views import Bar

_LEAST_TRACK = 20


def draw_bars(bars: Sequence[Bar], name: Callable[[str], Text], width: int, faint: bool) -> Iterator[Text]:
    values = [v for bar in bars for v in (bar.low, bar.high, bar.passes_above, bar.fails_below or 0.0)]
    low, span = min(values), max(max(values) - min(values), 1e-9)
    names = [name(bar.against) for bar in bars]
    figures = [format_points_interval(bar.estimate, bar.low, bar.high) for bar in bars]
    right = max(map(len, figures))
    left = max(8, min(max(text.cell_len for text in names), width - right - 4 - _LEAST_TRACK))
    track = max(width - left - right - 4, 5)

    def place(value: float) -> int:
        return 1 + round((value - low) / span * (track - 3))

    measure = ""
    for bar, label, figure in zip(bars, names, figures, strict=True):
        if measure != (measure := bar.measure):
            yield plain(f" {measure}, against", "muted")
        yield row([label, _track(bar, place, track, faint), figure], [left, track, -right])
    bounds = sorted({format_points(bar.passes_above) for bar in bars}, key=float)
    key = f" │ passes above {bounds[0]}" + f" to {bounds[-1]}" * (len(bounds) > 1)
    if (fails := next((bar.fails_below for bar in bars if bar.fails_below), None)) is not None:
        key += f"   ┊ with no sign of a lead, fails below {format_points(fails)}"
    yield Text(key, "muted")


def _track(bar: Bar, place: Callable[[float], int], width: int, faint: bool) -> Text:
    threshold = place(bar.passes_above)

    def side(value: float) -> int:
        """Rounding never moves a limit onto the threshold, or across it."""
        return (
            max(place(value), threshold + 1) if value > bar.passes_above else min(place(value), threshold - 1)
        )

    start, end = side(bar.low), side(bar.high)
    ink = "muted" if faint else "good" if bar.passed else "bad" if bar.failed else "warn"
    cells = [(" ", "")] * width
    if bar.fails_below is not None:
        cells[place(bar.fails_below)] = ("┊", "muted")
    cells[start : end + 1] = [("━", ink)] * (end + 1 - start)
    cells[threshold] = ("┿" if start < threshold < end else "│", "")
    cells[side(bar.estimate)] = ("●", ink)
    return Text.assemble(*cells)
