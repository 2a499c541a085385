"""Questions, and pages to read. Esc always leaves one, with ``None``."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from rich.console import RenderableType
from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.events import Key
from textual.screen import ModalScreen

from shamrun.app.text import plain
from shamrun.app.tui.keys import hints, is_typing, key, scrolling
from shamrun.app.tui.widgets.fields import Editor, LineInput
from shamrun.app.tui.widgets.sheet import Sheet


class Dialog(ModalScreen[str | None], inherit_bindings=False):
    """Ends with one of the keys in ``choices`` or, given a ``prompt``, with the line that was typed."""

    BINDINGS: ClassVar[list[BindingType]] = [key("escape,ctrl+c", "leave", "Leave"), *scrolling("the text")]

    def __init__(
        self,
        title: str,
        body: Sequence[RenderableType],
        choices: Mapping[str, str] | None = None,
        prompt: str | None = None,
        value: str = "",
    ) -> None:
        super().__init__()
        self.choices = dict(choices or {})
        self.body = Sheet(lambda *_: [plain(p) if isinstance(p, str) else p for p in body], "body", title)
        self.line = LineInput(value=value, placeholder=prompt) if prompt else None
        self.ready = asyncio.Event()

    def compose(self) -> ComposeResult:
        with Vertical():
            yield self.body
            with Vertical(id="answer"):
                if self.line:
                    yield self.line
                yield Sheet(self._hints, "choices")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not (is_typing(self) and action == "move" and parameters[0] not in (1, -1))

    def on_mount(self) -> None:
        if self.line:
            self.set_focus(self.line)
            self.line.select_all()
        self.ready.set()

    def take(self, event: Key) -> bool:
        if self.line and event.key == "enter":
            if answer := self.line.value.strip():
                self._end(answer)
            else:
                self.notify(f"{self.line.placeholder} is needed. Esc goes back.", severity="warning")
            return True
        if self.line or not (event.key in self.choices or event.character in ("q", "n", "?")):
            return False
        self._end(event.key if event.key in self.choices else None)
        return True

    def action_leave(self) -> None:
        self._end(None)

    def action_move(self, rows: int) -> None:
        self.body.scroll_by(rows)

    def action_page(self, pages: int) -> None:
        self.body.page(pages)

    def _end(self, answer: str | None) -> None:
        if self.is_active:  # a second key may already be on its way
            self.dismiss(answer)

    def _hints(self, *_: int) -> Iterator[Text]:
        pairs = [(name.title() if name[1:] else name, meaning) for name, meaning in self.choices.items()]
        yield hints([*pairs, ("Esc", "go back" if pairs else "close")])


class TextDialog(Dialog):
    """Ends with the text that was edited."""

    BINDINGS: ClassVar[list[BindingType]] = [key("ctrl+s", "apply", "Apply")]

    def __init__(self, title: str, body: Sequence[RenderableType], text: str) -> None:
        super().__init__(title, body, {"ctrl+s": "apply"})
        self.editor = Editor()
        self.editor.load_text(text)

    def compose(self) -> ComposeResult:
        with Vertical(classes="editing"):
            yield self.body
            yield self.editor
            yield Sheet(self._hints, "choices")

    def on_mount(self) -> None:
        self.editor.follow_theme()
        self.set_focus(self.editor)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action in ("leave", "apply")

    def take(self, event: Key) -> bool:
        return False

    def action_apply(self) -> None:
        self._end(self.editor.text)


def confirm(app: App[Any], question: str, body: Sequence[str], verb: str, then: Callable[[], object]) -> None:
    def answered(agreed: str | None) -> None:
        if agreed:
            then()

    app.push_screen(Dialog(question, body, {"y": verb}), answered)


def coloured_diff(diff: str) -> list[RenderableType]:
    inks = {"+": "good", "-": "bad", "@": "muted"}
    return [plain(line, inks.get(line[:1], "")) for line in diff.splitlines()]
