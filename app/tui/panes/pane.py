"""The base class of the panes, and how they show messages."""

from collections.abc import Awaitable, Iterator
from typing import ClassVar, Generic, TypeVar

from rich.padding import Padding
from textual.message import Message
from textual.widget import Widget

from shamrun.app.text import safe_text
from shamrun.app.tui.keys import KeyHint, hints_of, is_typing
from shamrun.app.tui.state.session import Session
from shamrun.app.tui.widgets.text_panel import TextPanel
from shamrun.engine.core import UserError, escape_control_chars

T = TypeVar("T")
SessionT = TypeVar("SessionT", bound=Session, covariant=True)


class Pane(Widget, Generic[SessionT], can_focus=True, inherit_bindings=False):
    """One tab of the workbench. It shows part of a session, and has its own keys."""

    TITLE: ClassVar[str]
    USES_CURSOR: ClassVar[bool] = False
    """Whether the pane shows one run at one step. All such panes share the session's cursor."""
    ACTIONS_WHILE_TYPING: ClassVar[tuple[str, ...]] = ()
    """The actions whose keys still work while a text field has the focus."""

    class RulerChanged(Message):
        """Tells the screen that ``computed_steps`` has changed."""

    def __init__(self, session: SessionT) -> None:
        super().__init__(id=self.TITLE.lower())
        self.session = session

    def redraw(self) -> None:
        """Redraw the pane. Called when it is shown, and when the results, the cursor or the theme change."""
        for panel in self.query(TextPanel):
            panel.redraw()

    def queue_changed(self) -> None:
        """Redraw what depends on the queue. Called when only the state of the queue has changed."""
        self.redraw()

    def hints(self) -> list[KeyHint]:
        """The pane's entries in the key bar, with the most useful first."""
        return hints_of(self)

    def computed_steps(self) -> frozenset[int] | None:
        """The checkpoints that the ruler marks as computed, or ``None`` if the pane computes nothing."""
        return None

    def text_to_copy(self) -> str:
        """The text that ``y`` copies to the clipboard."""
        raise NotImplementedError

    def watch_has_focus(self, _has_focus: bool) -> None:
        """Do nothing. Textual would restyle every child, although no style depends on a pane's focus."""

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Disable the pane's keys while the user types, except for ``ACTIONS_WHILE_TYPING``."""
        return not is_typing(self) or action in self.ACTIONS_WHILE_TYPING

    def show_message(self, message: str) -> None:
        """Show a notification in place of any earlier ones."""
        self.app.clear_notifications()
        self.notify(escape_control_chars(message), markup=False)

    async def await_or_show_error(self, call: Awaitable[T]) -> T | None:
        """Return the result of a call. If it raises ``UserError``, show the error and return ``None``."""
        try:
            return await call
        except UserError as error:
            show_error(self, error)
            return None


def show_error(widget: Widget, error: object) -> None:
    """Show an error as a notification, which stays longer than others."""
    widget.notify(escape_control_chars(str(error)), severity="error", timeout=12, markup=False)


def draw_placeholder(*sentences: str) -> Iterator[Padding]:
    """The text that a panel shows when it has no content."""
    yield Padding(safe_text(" ".join(sentences)), (1, 2))
