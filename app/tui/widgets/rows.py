"""Lays out rows of text: wrapped paragraphs, rows of a table, tabs, and the visible part of a list."""

import re
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.text import Text

from shamrun.app.text import safe_text

# Up to 2,000 characters of a line, ending at a space if possible. Wrapping a huge line at once is slow.
_LINE_CHUNK = re.compile(r".{1,2000}(?:\s|$)|.{2000}")


def wrap_lazily(console: Console, text: str, width: int, highlight: str = "") -> Iterator[Text]:
    """Wrap a text of any length into rows, only as they are needed. Matches of ``highlight`` are marked."""
    for line in text.replace("\r\n", "\n").split("\n"):
        chunks = (match.group() for match in _LINE_CHUNK.finditer(line)) if line else [""]
        for chunk in chunks:
            escaped = safe_text(chunk)
            if highlight:
                escaped.highlight_words([highlight], "reverse", case_sensitive=False)
            yield from escaped.wrap(console, max(width, 1), overflow="fold", tab_size=4)


def visible_range(count: int, selected: int, capacity: int, previous_start: int) -> range:
    """The indices to show of a list of ``count`` entries, of which ``capacity`` fit on the screen.

    The range moves from ``previous_start`` only as far as is needed to include ``selected``.
    """
    start = max(previous_start, selected - capacity + 1)
    start = max(0, min(start, selected, count - capacity))
    return range(start, min(count, start + capacity))


def table_row(cells: Sequence[Text | str], widths: Sequence[int], selected: bool = False) -> Text:
    """A row of a table. A negative width aligns its cell to the right, and a width of 0 hides it."""
    row = Text("▸", style="selected") if selected else Text(" ")
    for cell, width in zip(cells, widths, strict=True):
        if width:
            text = Text(cell) if isinstance(cell, str) else cell.copy()
            text.truncate(abs(width), overflow="ellipsis")
            text.align("left" if width > 0 else "right", abs(width))
            row.append_text(text).append(" ")
    return row


def tab_row(names: Iterable[str], current: str, gap: int = 0) -> Text:
    """A row of tabs that are ``gap`` spaces apart, with the current one highlighted."""
    return Text(" " * gap).join(Text(f" {name} ", "current" if name == current else "") for name in names)
