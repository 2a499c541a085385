"""The two widgets that take typed text. Neither has the keys until it is entered.

Textual inserts a letter at once, but runs Backspace or End only after it has passed up the widget tree.
Keys that arrive together over a slow link would then take effect out of order. So every binding here has
priority, and the app hands the other keys to ``take``, all from its one loop.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, ClassVar

from rich.text import Text
from textual import events
from textual.binding import BindingType
from textual.widgets import Input, TextArea

from shamrun.app.tui.keys import keys_of
from shamrun.engine.core import CONTROL_CHARS


class Editor(TextArea):
    BINDINGS: ClassVar[list[BindingType]] = [replace(binding, priority=True) for binding in keys_of(TextArea)]

    def __init__(self) -> None:
        super().__init__(language="yaml", show_line_numbers=True, tab_behavior="indent", id="editor")
        self.cursor_blink = False
        self._faulty: Collection[int] = ()

    def follow_theme(self) -> None:
        if self.theme != (theme := "css" if self.app.current_theme.dark else "github_light"):
            self.theme = theme

    def mark_faults(self, lines: Collection[int]) -> None:
        if lines != self._faulty:
            self._faulty = lines
            self.notify_style_update()  # which drops the lines that were drawn
            self.refresh()

    def rewrite(self, text: str) -> None:
        """Replace the text, as an edit that can be undone."""
        place = self.cursor_location
        self.history.checkpoint()
        self.replace(text, (0, 0), self.document.end)
        self.history.checkpoint()
        self.move_cursor(self.clamp_visitable(place))

    def get_line(self, line_index: int) -> Text:
        line = Text(CONTROL_CHARS.sub("�", self.document.get_line(line_index)), end="", no_wrap=True)
        if line_index + 1 in self._faulty:
            line.stylize(self.app.console.get_style("fault"), len(line.plain) - len(line.plain.lstrip()))
        return line

    def take(self, event: events.Key) -> bool:
        line, column = min(self.selection)
        before = self.document.get_line(line)[:column]
        indent = " " * (len(before) - len(before.lstrip(" ")))
        typed = (
            event.character if event.is_printable else {"enter": f"\n{indent}", "tab": "  "}.get(event.key)
        )
        self.paste(typed or "")
        return bool(typed)

    def paste(self, text: str) -> None:
        if text and not self.read_only:
            self.replace(text, *self.selection, maintain_selection_offset=False)


class LineInput(Input):
    BINDINGS: ClassVar[list[BindingType]] = [replace(binding, priority=True) for binding in keys_of(Input)]

    def __init__(self, **options: Any) -> None:
        super().__init__(compact=True, select_on_focus=False, max_length=2000, **options)
        self.cursor_blink = False

    def take(self, event: events.Key) -> bool:
        if event.is_printable and event.character:
            self.replace(event.character, *self.selection)
        return event.is_printable

    def paste(self, text: str) -> None:
        self.replace(" ".join(text.split()), *self.selection)

    def validate_value(self, value: str) -> str:
        return CONTROL_CHARS.sub("", value)
