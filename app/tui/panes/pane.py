"""What every pane has."""

from collections.abc import Awaitable, Iterator
from typing import ClassVar, Generic, TypeVar

from rich.padding import Padding
from textual.widget import Widget

from shamrun.app.text import plain
from shamrun.app.tui.keys import hinted, is_typing
from shamrun.app.tui.state.session import Session
from shamrun.app.tui.widgets.sheet import Sheet
from shamrun.engine.core import UserError, escape_control_chars

T = TypeVar("T")
Viewed = TypeVar("Viewed", bound=Session, covariant=True)


class Pane(Widget, Generic[Viewed], can_focus=True, inherit_bindings=False):
    TITLE: ClassVar[str]
    USES_CURSOR: ClassVar[bool] = False
    """Whether it shows one run at one step, which all such panes share."""
    WHILE_TYPING: ClassVar[tuple[str, ...]] = ()
    """The actions whose keys still work inside an editor."""

    def __init__(self, session: Viewed) -> None:
        super().__init__(id=self.TITLE.lower())
        self.session = session

    def redraw(self) -> None:
        """Called when the pane is shown, and when the results, the cursor or the theme change."""
        for sheet in self.query(Sheet):
            sheet.redraw()

    def queue_changed(self) -> None:
        self.redraw()

    def hints(self) -> list[tuple[str, str]]:
        return hinted(self)

    def copied(self) -> str:
        """What ``y`` copies."""
        raise NotImplementedError

    def watch_has_focus(self, _has_focus: bool) -> None:
        """Textual would restyle every child, though no style depends on a pane's focus."""

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not is_typing(self) or action in self.WHILE_TYPING

    def say(self, message: str) -> None:
        self.app.clear_notifications()
        self.notify(escape_control_chars(message), markup=False)

    async def attempt(self, call: Awaitable[T]) -> T | None:
        """The call's result or, once its error has been shown, ``None``."""
        try:
            return await call
        except UserError as error:
            complain(self, error)
            return None


def complain(widget: Widget, error: object) -> None:
    widget.notify(escape_control_chars(str(error)), severity="error", timeout=12, markup=False)


def notice(*sentences: str) -> Iterator[Padding]:
    """What an empty view says."""
    yield Padding(plain(" ".join(sentences)), (1, 2))
