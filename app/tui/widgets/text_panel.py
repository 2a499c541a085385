"""The scrolling widget in which the workbench shows all of its text, tables and charts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from rich.console import RenderableType
from rich.segment import Segment
from rich.text import Text
from textual.filter import LineFilter
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget
from typing_extensions import override

from shamrun.app.text import safe_text

Drawing = Iterable[RenderableType | Strip]
"""The content of a panel from top to bottom: Rich renderables, or rows that are already rendered."""


class TextPanel(Widget):
    """Shows what ``draw(width, height)`` yields. It renders only as far as the user has scrolled."""

    def __init__(self, draw: Callable[[int, int], Drawing], id: str, title: str = "") -> None:
        super().__init__(id=id)
        self.draw = draw
        self.top_row = 0
        """The index of the first row in view."""
        self._rendered_rows: list[Strip] = []
        self._remaining_rows: Iterator[Strip] = iter(())
        self._rendered_size: Size | None = None
        """The size for which the rows were rendered, or ``None`` if they are out of date."""
        self._rows_on_screen: dict[int, list[Segment]] = {}
        """What each line of the widget showed when it was last painted."""
        self._title: Text | None = None
        self.set_title(title)

    def set_title(self, title: str | Text) -> None:
        """Set the title in the border. An unchanged title causes no repaint."""
        title = safe_text(title) if isinstance(title, str) else title
        if title != self._title:
            self._title = title
            self.border_title = title

    def redraw(self, top_row: int | None = None) -> None:
        """Call ``draw`` again, and scroll to ``top_row`` if it is given."""
        self._rendered_size = None
        if not self.size.height:  # the panel is hidden, and will be drawn when it is shown
            self.refresh()
        self.scroll_by(0 if top_row is None else top_row - self.top_row)

    def scroll_by(self, rows: int) -> bool:
        """Scroll down by a number of rows, or up if it is negative. Return whether the view moved."""
        old_top = self.top_row
        new_top = max(0, old_top + rows)
        if height := self.size.height:
            row_count = len(self._render_first_rows(new_top + height + 1))
            new_top = max(0, min(new_top, row_count - height))
            self._show_scroll_arrows(more_above=new_top > 0, more_below=row_count > new_top + height)
        self.top_row = new_top
        self._repaint_changed_rows()
        return new_top != old_top

    def scroll_by_pages(self, pages: int) -> bool:
        """Scroll by a number of pages, which overlap by one row. Return whether the view moved."""
        return self.scroll_by(pages * max(1, self.size.height - 1))

    def as_text(self, width: int | None = None) -> str:
        """All of the content as plain text, including what is scrolled out of view."""
        rows = self._generate_rows(width or self.size.width, self.size.height)
        return "\n".join(row.text.rstrip() for row in rows)

    def on_resize(self) -> None:
        """Fit the scroll position to the new size."""
        self.scroll_by(0)

    @override
    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(list(islice(self._generate_rows(width, viewport.height), viewport.height)))

    def get_line_filters(self) -> Sequence[LineFilter]:
        """Skip Textual's line filters unless colour is off.

        With colour on, its only filter translates the 16 named colours, which the workbench does not use.
        """
        return super().get_line_filters() if self.app.no_color else ()

    @override
    def render_line(self, y: int) -> Strip:
        index = self.top_row + y
        rows = self._render_first_rows(index + 1)
        row = rows[index] if index < len(rows) else Strip([])
        self._rows_on_screen[y] = list(row)
        return row.adjust_cell_length(self.size.width).apply_style(self._base_style)

    @override
    def render_lines(self, crop: Region) -> list[Strip]:
        self._base_style = self.rich_style  # it is slow to compute, so it is not read for each line
        return super().render_lines(crop)

    def _show_scroll_arrows(self, more_above: bool, more_below: bool) -> None:
        arrows = []
        if more_above:
            arrows.append("↑")
        if more_below:
            arrows.append("↓ more")
        subtitle = " ".join(arrows)
        if subtitle != (self.border_subtitle or ""):
            self.border_subtitle = subtitle

    def _repaint_changed_rows(self) -> None:
        """Send only the rows that differ from the screen, which matters over a slow connection."""
        width, height = self.size
        rows_in_view = self._rendered_rows[self.top_row : self.top_row + height]
        changed_regions = []
        for y in range(height):
            segments = list(rows_in_view[y]) if y < len(rows_in_view) else []
            if self._rows_on_screen.get(y) != segments:
                changed_regions.append(Region(0, y, width, 1))
        if changed_regions:
            self.refresh(*changed_regions)

    def _render_first_rows(self, count: int) -> list[Strip]:
        """Render up to row ``count``, if the content is that long. Return all rows rendered so far."""
        if self._rendered_size != self.size:
            self._rendered_size = self.size
            self._rendered_rows = []
            self._remaining_rows = self._generate_rows(*self.size)
        self._rendered_rows += islice(self._remaining_rows, max(0, count - len(self._rendered_rows)))
        return self._rendered_rows

    def _generate_rows(self, width: int, height: int) -> Iterator[Strip]:
        console = self.app.console
        options = console.options.update(width=max(width, 1), height=None, markup=False, highlight=False)
        for part in self.draw(max(width, 1), height):
            if isinstance(part, Strip):
                yield part
            elif isinstance(part, Text) and part.cell_len <= width and part.plain.isprintable():
                # Text that fits on one row does not need Rich's slower layout.
                style = console.get_style(part.style)
                yield Strip(part.render(console)).apply_style(style)
            else:
                yield from map(Strip, console.render_lines(part, options, pad=False))
