"""The one widget that shows text."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.text import Text
from textual.filter import LineFilter
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from shamrun.app.text import plain

Drawing = Iterable[RenderableType | Strip]
_PIECE = re.compile(r".{1,2000}(?:\s|$)|.{2000}")


class Sheet(Widget):
    """Shows what ``draw(width, height)`` yields. It takes only as much as is scrolled into view."""

    def __init__(self, draw: Callable[[int, int], Drawing], id: str, title: str = "") -> None:
        super().__init__(id=id)
        self.draw, self.top = draw, 0
        self._rows: list[Strip] = []
        self._painted: dict[int, list[Segment]] = {}
        self._rest: Iterator[Strip] = iter(())
        self._drawn_for: Size | None = None
        self.entitle(title)

    def entitle(self, title: str | Text) -> None:
        title = plain(title) if isinstance(title, str) else title
        if title != getattr(self, "_title", None):
            self._title = self.border_title = title

    def redraw(self, top: int | None = None) -> None:
        self._drawn_for = None
        if not self.size.height:  # it is hidden, and will be drawn when it is shown
            self.refresh()
        self.scroll_by(0 if top is None else top - self.top)

    def scroll_by(self, rows: int) -> bool:
        """Whether there was room to move."""
        before, height = self.top, self.size.height
        wanted = max(0, self.top + rows)
        if height:
            known = len(self._take(wanted + height + 1))
            wanted = max(0, min(wanted, known - height))
            more = " ".join(["↑"] * (wanted > 0) + ["↓ more"] * (known > wanted + height))
            if more != (self.border_subtitle or ""):
                self.border_subtitle = more
        self.top = wanted
        # Only the rows that differ are sent, which matters over a slow link.
        now = self._rows[wanted : wanted + height]
        changed = [y for y in range(height) if self._painted.get(y) != (list(now[y]) if y < len(now) else [])]
        if changed:
            self.refresh(*(Region(0, y, self.size.width, 1) for y in changed))
        return wanted != before

    def page(self, pages: int) -> bool:
        return self.scroll_by(pages * max(1, self.size.height - 1))

    def as_text(self, width: int | None = None) -> str:
        rows = self._strips(width or self.size.width, self.size.height)
        return "\n".join(row.text.rstrip() for row in rows)

    def on_resize(self) -> None:
        self.scroll_by(0)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(list(islice(self._strips(width, viewport.height), viewport.height)))

    def get_line_filters(self) -> Sequence[LineFilter]:
        """With colour, Textual's one filter only translates the 16 named colours, which are not used here."""
        return super().get_line_filters() if self.app.no_color else ()

    def render_line(self, y: int) -> Strip:
        rows, width = self._take(self.top + y + 1), self.size.width
        row = rows[self.top + y] if self.top + y < len(rows) else Strip([])
        self._painted[y] = list(row)
        return row.adjust_cell_length(width).apply_style(self._ground)

    def render_lines(self, crop: Region) -> list[Strip]:
        self._ground = self.rich_style  # which is slow to work out
        return super().render_lines(crop)

    def _take(self, count: int) -> list[Strip]:
        if self._drawn_for != self.size:
            self._drawn_for, self._rows = self.size, []
            self._rest = self._strips(*self.size)
        self._rows += islice(self._rest, max(0, count - len(self._rows)))
        return self._rows

    def _strips(self, width: int, height: int) -> Iterator[Strip]:
        console = self.app.console
        options = console.options.update(width=max(width, 1), height=None, markup=False, highlight=False)
        for part in self.draw(max(width, 1), height):
            if isinstance(part, Strip):
                yield part
            elif isinstance(part, Text) and part.cell_len <= width and part.plain.isprintable():
                style = console.get_style(part.style)
                yield Strip(part.render(console)).apply_style(style)
            else:
                yield from map(Strip, console.render_lines(part, options, pad=False))


def wrapped(console: Console, text: str, width: int, found: str = "") -> Iterator[Text]:
    """The rows of a text of any length, wrapped only as they are needed. ``found`` is marked."""
    for line in text.replace("\r\n", "\n").split("\n"):
        for piece in (match.group() for match in _PIECE.finditer(line)) if line else [""]:
            safe = plain(piece)
            if found:
                safe.highlight_words([found], "reverse", case_sensitive=False)
            yield from safe.wrap(console, max(width, 1), overflow="fold", tab_size=4)


def window(count: int, selected: int, height: int, top: int) -> range:
    """The rows of a list to show, moved from ``top`` no more than it takes to hold the selected one."""
    first = max(0, min(max(top, selected - height + 1), selected, count - height))
    return range(first, min(count, first + height))


def row(cells: Sequence[Text | str], widths: Sequence[int], selected: bool = False) -> Text:
    """A row of a table. A negative width aligns its cell to the right."""
    line = Text("▸" if selected else " ", style="selected" if selected else "")
    for cell, width in zip(cells, widths, strict=True):
        if width:
            text = Text(cell) if isinstance(cell, str) else cell.copy()
            text.truncate(abs(width), overflow="ellipsis")
            text.align("left" if width > 0 else "right", abs(width))
            line.append_text(text).append(" ")
    return line


def tabs(names: Iterable[str], current: str, gap: int = 0) -> Text:
    return Text(" " * gap).join(Text(f" {name} ", "current" if name == current else "") for name in names)
