"""Dialogs that ask a question or show a page of text. Esc always closes one, with the result ``None``."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from rich.console import RenderableType
from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.events import Key
from textual.screen import ModalScreen
from typing_extensions import override

from shamrun.app.text import safe_text
from shamrun.app.tui.keys import bind_key, draw_hints, is_typing, key_label, scroll_keys
from shamrun.app.tui.widgets.fields import LineInput, YamlEditor
from shamrun.app.tui.widgets.text_panel import TextPanel
from shamrun.engine.core import UserError

_CLOSING_KEYS = ("q", "n", "?")
Accept = Callable[[str], Awaitable[object]]
"""Acts on what the user entered, or raises ``UserError``."""


class Dialog(ModalScreen[str | None], inherit_bindings=False):
    """A box of text over the screen, which may ask for a key or for a line of text.

    ``choices`` maps each key that answers to its meaning, and the result is the key that was pressed.
    With a ``prompt``, the result is the line that was typed, which starts as ``value``. If there is an
    ``accept``, it gets that line first. If it raises ``UserError``, the dialog stays open with the error.
    """

    BINDINGS: ClassVar[list[BindingType]] = [
        bind_key("escape,ctrl+c", "leave", "Leave"),
        *scroll_keys("the text"),
    ]

    def __init__(
        self,
        title: str,
        body: Sequence[RenderableType],
        choices: Mapping[str, str] | None = None,
        prompt: str | None = None,
        value: str = "",
        accept: Accept | None = None,
    ) -> None:
        super().__init__()
        self._accept = accept
        self.error: str | None = None
        """Why the last entry was not accepted."""
        self.choices = dict(choices or {})
        self._paragraphs = body
        self.body = TextPanel(self._draw_body, "dialog-body", title)
        self.line_input = LineInput(value=value, placeholder=prompt) if prompt else None
        self.ready = asyncio.Event()
        """Set once the dialog can take keys. The app holds back keys that are typed before then."""

    @override
    def compose(self) -> ComposeResult:
        with Vertical():
            yield self.body
            with Vertical(id="dialog-footer"):
                if self.line_input:
                    yield self.line_input
                yield TextPanel(self._draw_choices, "choices")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Leave Home and End to the input line while the user types in it."""
        jumps_to_an_end = action == "move" and parameters[0] not in (1, -1)
        return not (is_typing(self) and jumps_to_an_end)

    def on_mount(self) -> None:
        """Focus the input line, if there is one, and start to take keys."""
        if self.line_input:
            self.set_focus(self.line_input)
            self.line_input.select_all()
        self.ready.set()

    def consume_key(self, event: Key) -> bool:
        """Handle a key that answers or closes the dialog. Return whether the key was used."""
        if self.line_input:
            if event.key != "enter":
                return False
            if answer := self.line_input.value.strip():
                self._submit(answer)
            else:
                self.notify(f"{self.line_input.placeholder} is needed. Esc goes back.", severity="warning")
        elif event.key in self.choices:
            self._close_with(event.key)
        elif event.character in _CLOSING_KEYS:
            self._close_with(None)
        else:
            return False
        return True

    def action_leave(self) -> None:
        """Close the dialog without an answer."""
        self._close_with(None)

    def action_move(self, rows: int) -> None:
        """Scroll the text by rows."""
        self.body.scroll_by(rows)

    def action_page(self, pages: int) -> None:
        """Scroll the text by pages."""
        self.body.scroll_by_pages(pages)

    def _submit(self, entry: str) -> None:
        if self._accept is None:
            self._close_with(entry)
        else:
            self.ready.clear()  # the keys that follow belong to this dialog if it stays open
            self.run_worker(self._try_entry(self._accept, entry))

    async def _try_entry(self, accept: Accept, entry: str) -> None:
        try:
            await accept(entry)
            self._close_with(entry)
        except UserError as error:
            self.error = str(error)
            self.body.redraw(top_row=0)
            self.body.refresh(layout=True)
            if self.line_input:
                self.line_input.select_all()
        finally:
            self.ready.set()

    def _close_with(self, answer: str | None) -> None:
        if self.is_active:  # a second key may arrive after the first has closed the dialog
            self.dismiss(answer)

    def _draw_body(self, *_: int) -> list[RenderableType]:
        error = [safe_text(self.error, "bad")] if self.error else []
        return [*error, *(safe_text(part) if isinstance(part, str) else part for part in self._paragraphs)]

    def _draw_choices(self, *_: int) -> Iterator[Text]:
        hints = [(key_label(key), meaning) for key, meaning in self.choices.items()]
        yield draw_hints([*hints, ("Esc", "go back" if hints else "close")])


class YamlDialog(Dialog):
    """A dialog with a YAML editor. Its result is the edited text."""

    BINDINGS: ClassVar[list[BindingType]] = [bind_key("ctrl+s", "apply", "Apply")]

    def __init__(self, title: str, body: Sequence[RenderableType], text: str, accept: Accept) -> None:
        super().__init__(title, body, choices={"ctrl+s": "apply"}, accept=accept)
        self.editor = YamlEditor()
        self.editor.load_text(text)

    @override
    def compose(self) -> ComposeResult:
        with Vertical(classes="editing"):
            yield self.body
            yield self.editor
            yield TextPanel(self._draw_choices, "choices")

    def on_mount(self) -> None:
        """Focus the editor."""
        self.editor.match_app_theme()
        self.set_focus(self.editor)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Leave the scrolling keys to the editor."""
        return action in ("leave", "apply")

    def consume_key(self, event: Key) -> bool:
        """Use no key, so that every character reaches the editor."""
        return False

    def action_apply(self) -> None:
        """Close the dialog, if the edited text is accepted."""
        self._submit(self.editor.text)


def confirm(
    app: App[Any], question: str, body: Sequence[str], yes_label: str, on_yes: Callable[[], object]
) -> None:
    """Ask a yes-or-no question, and call ``on_yes`` if the user presses ``y``."""

    def on_answer(answer: str | None) -> None:
        if answer:
            on_yes()

    app.push_screen(Dialog(question, body, choices={"y": yes_label}), on_answer)


def coloured_diff(diff: str) -> list[RenderableType]:
    """The lines of a unified diff, with additions and removals in colour."""
    styles = {"+": "good", "-": "bad", "@": "muted"}
    return [safe_text(line, styles.get(line[:1], "")) for line in diff.splitlines()]
