"""The two widgets that take typed text. Neither receives keys until the user enters it.

Textual inserts a letter at once, but runs Backspace or End only after the key has passed up the widget tree.
Keys that arrive together over a slow connection would then take effect out of order. So every binding here
has priority, and the app passes all other keys to ``consume_key``. Both happen in the app's one event loop.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, ClassVar

from rich.text import Text
from textual import events
from textual.binding import BindingType
from textual.widgets import Input, TextArea

from shamrun.app.tui.keys import bindings_of
from shamrun.engine.core import CONTROL_CHARS


class YamlEditor(TextArea):
    """A multi-line editor for YAML, which can underline the lines that have errors."""

    BINDINGS: ClassVar[list[BindingType]] = [
        replace(binding, priority=True) for binding in bindings_of(TextArea)
    ]

    def __init__(self) -> None:
        super().__init__(language="yaml", show_line_numbers=True, tab_behavior="indent", id="editor")
        self.cursor_blink = False
        self._error_lines: Collection[int] = ()

    def match_app_theme(self) -> None:
        """Use the syntax colours that suit the app's dark or light theme."""
        theme = "css" if self.app.current_theme.dark else "github_light"
        if self.theme != theme:
            self.theme = theme

    def mark_error_lines(self, line_numbers: Collection[int]) -> None:
        """Underline these lines and no others. The first line is number 1."""
        if line_numbers != self._error_lines:
            self._error_lines = line_numbers
            self.notify_style_update()  # this clears Textual's cache of drawn lines
            self.refresh()

    def replace_all(self, text: str) -> None:
        """Replace all of the text, as one edit that can be undone."""
        cursor = self.cursor_location
        self.history.checkpoint()
        self.replace(text, (0, 0), self.document.end)
        self.history.checkpoint()
        self.move_cursor(self.clamp_visitable(cursor))

    def get_line(self, line_index: int) -> Text:
        """A line as it is drawn: with control characters replaced, and underlined if it has an error."""
        line = Text(CONTROL_CHARS.sub("�", self.document.get_line(line_index)), end="", no_wrap=True)
        if line_index + 1 in self._error_lines:
            indent = len(line.plain) - len(line.plain.lstrip())
            line.stylize(self.app.console.get_style("error_line"), start=indent)
        return line

    def consume_key(self, event: events.Key) -> bool:
        """Insert what a key types. Enter keeps the indentation. Return whether the key was used."""
        if event.is_printable:
            text = event.character or ""
        elif event.key == "enter":
            text = "\n" + self._indent_at_cursor()
        elif event.key == "tab":
            text = "  "
        else:
            text = ""
        self.paste(text)
        return bool(text)

    def paste(self, text: str) -> None:
        """Insert text in place of the selection, unless the editor is read-only."""
        if text and not self.read_only:
            self.replace(text, *self.selection, maintain_selection_offset=False)

    def _indent_at_cursor(self) -> str:
        line, column = min(self.selection)
        before_cursor = self.document.get_line(line)[:column]
        return " " * (len(before_cursor) - len(before_cursor.lstrip(" ")))


class LineInput(Input):
    """A field for one line of text."""

    BINDINGS: ClassVar[list[BindingType]] = [
        replace(binding, priority=True) for binding in bindings_of(Input)
    ]

    def __init__(self, **options: Any) -> None:
        super().__init__(compact=True, select_on_focus=False, max_length=2000, **options)
        self.cursor_blink = False

    def consume_key(self, event: events.Key) -> bool:
        """Insert a printable key. Return whether the key was used."""
        if event.is_printable and event.character:
            self.replace(event.character, *self.selection)
        return event.is_printable

    def paste(self, text: str) -> None:
        """Insert text in place of the selection, with its lines joined by spaces."""
        self.replace(" ".join(text.split()), *self.selection)

    def validate_value(self, value: str) -> str:
        """Remove control characters. Textual calls this whenever the value is set."""
        return CONTROL_CHARS.sub("", value)
