"""The frame around the panes, and the keys that work in all of them."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen

from shamrun.app.tui.keys import EVERYWHERE, command, is_typing, key, key_bar, key_table, keys_of
from shamrun.app.tui.panes.pane import Pane
from shamrun.app.tui.panes.trajectories import TrajectoriesPane
from shamrun.app.tui.panes.verdict import VerdictPane
from shamrun.app.tui.screens import frame
from shamrun.app.tui.state.session import Session, SessionChanged, cycled
from shamrun.app.tui.widgets.dialog import Dialog
from shamrun.app.tui.widgets.sheet import Sheet
from shamrun.engine.core import escape_control_chars, join_names, pluralize
from shamrun.engine.report import write_new_report

Panes = dict[int, type[Pane[Any]]]
"""By their keys."""
CURSOR = [
    key("]", "step(1)", "The next checkpoint"),
    key("[", "step(-1)", "The checkpoint before"),
    key("}", "step(1000)", "The last checkpoint"),
    key("{", "step(-1000)", "The first checkpoint"),
    key("a", "switch(1, 0)", "The next arm"),
    key("A", "switch(0, 1)", "The next seed"),
]


def frame_keys(panes: Panes) -> list[Binding]:
    return [
        *(key(str(number), f"show({number})", f"Go to {pane.TITLE}") for number, pane in panes.items()),
        key("tab", "cycle(1)", "Go to the next pane"),
        key("shift+tab", "cycle(-1)", "Go to the pane before"),
        key("P", "report", "Write the report, as an HTML file in the current folder"),
        key("y", "copy", "Copy the pane's text or numbers"),
        key("O", "app.other_study", "Open another study"),
    ]


class PanesScreen(Screen[None], inherit_bindings=False):
    """As it stands, this is the screen of a scores file. A study's has more panes."""

    AUTO_FOCUS = ""
    PANES: ClassVar[Panes] = {3: TrajectoriesPane, 4: VerdictPane}
    KEYS: ClassVar[list[Binding]] = frame_keys(PANES)
    BINDINGS: ClassVar[list[BindingType]] = [*KEYS, *CURSOR, *EVERYWHERE]

    def __init__(self, session: Session, first: type[Pane[Any]] = TrajectoriesPane) -> None:
        super().__init__()
        self.session = session
        self.panes = {kind: kind(session) for kind in self.PANES.values()}
        self.pane = self.panes[first]
        titles = {number: pane.TITLE for number, pane in self.PANES.items()}
        self._header = Sheet(lambda width, _: [frame.header(session, width)], "header")
        self._tabs = Sheet(lambda width, _: [frame.tab_line(session, titles, self.pane.TITLE, width)], "tabs")
        self._ruler = Sheet(lambda width, _: [frame.ruler(session, width)], "ruler")
        self._keys = Sheet(self._draw_keys, "keys")

    def compose(self) -> ComposeResult:
        yield self._header
        yield self._tabs
        for pane in self.panes.values():
            pane.display = pane is self.pane
            yield pane
        yield self._ruler
        yield self._keys

    @classmethod
    def key_groups(cls) -> dict[str, list[Binding]]:
        panes = cls.PANES.values()
        shared = f"The cursor, in {join_names(pane.TITLE for pane in panes if pane.USES_CURSOR)}"
        return {"Everywhere": cls.KEYS + EVERYWHERE, shared: CURSOR} | {
            pane.TITLE: keys_of(pane) for pane in panes
        }

    def on_mount(self) -> None:
        self.bindings_updated_signal.subscribe(self, lambda _: self._keys.redraw())
        self.show(type(self.pane))
        self.run_worker(self.session.watch(self.post_message), group="session")

    def on_session_changed(self, message: SessionChanged) -> None:
        if message.results_changed:
            self.redraw()
        else:
            for sheet in (self._header, self._tabs, self._keys):
                sheet.redraw()
            self.pane.queue_changed()

    def show(self, kind: type[Pane[Any]]) -> None:
        self.pane.display = self.pane is self.panes[kind]
        self.pane = self.panes[kind]
        self.pane.display = True
        self._ruler.display = self.pane.USES_CURSOR
        self.set_focus(self.pane, scroll_visible=False)
        for part in (self._tabs, self._ruler, self._keys, self.pane):
            part.redraw()

    def redraw(self) -> None:
        for sheet in (self._header, self._tabs, self._ruler, self._keys):
            sheet.redraw()
        for pane in self.panes.values():  # a hidden one draws nothing, but fetches what it will need
            pane.redraw()

    def commands(self) -> Iterator[SystemCommand]:
        """Every action, for the palette. One of another pane goes there first."""
        for binding in (*self.KEYS, *EVERYWHERE):
            yield command(binding, partial(self._command, None, binding))
        for binding in CURSOR:
            yield command(
                binding, partial(self._command, None if self.pane.USES_CURSOR else TrajectoriesPane, binding)
            )
        for kind in self.panes:
            for binding in keys_of(kind):
                yield command(binding, partial(self._command, kind, binding), kind.TITLE)

    def help(self) -> Dialog:
        groups = self.key_groups()
        return Dialog("Keys", key_table({self.pane.TITLE: groups.pop(self.pane.TITLE)} | groups))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("step", "switch") and not (self.pane.USES_CURSOR and self.session.has_layout):
            return False
        return not is_typing(self)

    def action_show(self, number: int) -> None:
        self.show(self.PANES[number])

    def action_cycle(self, by: int) -> None:
        self.show(cycled([*self.panes], type(self.pane), by))

    def action_step(self, by: int) -> None:
        self.session.move_step(by)
        self._cursor_moved()

    def action_switch(self, arms: int, seeds: int) -> None:
        self.session.move_run(arms, seeds)
        self._cursor_moved()

    @work(group="report")
    async def action_report(self) -> None:
        if not self.session.has_layout:
            return self.pane.say(self.session.obstacle or "")
        self.pane.say("Writing the report…")
        path = Path(f"{self.session.path.name.partition('.csv')[0]}-report.html").absolute()
        if written := await self.pane.attempt(
            self.session.helpers.results.do(write_new_report, self.session.source, path)
        ):
            self.pane.say(f"Wrote {written}")
        return None

    def action_copy(self) -> None:
        if text := escape_control_chars(self.pane.copied().replace("\r\n", "\n")):
            self.app.copy_to_clipboard(text)
            self.pane.say(f"Sent {pluralize(len(text.splitlines()), 'line')} to your terminal's clipboard.")
        else:
            self.pane.say("There is nothing here to copy.")

    async def _command(self, kind: type[Pane[Any]] | None, binding: Binding) -> None:
        self.show(kind or type(self.pane))
        await self.app.run_action(binding.action, self.pane if binding in keys_of(self.pane) else self)

    def _cursor_moved(self) -> None:
        self._ruler.redraw()
        self.pane.redraw()

    def _urgent_hints(self) -> list[tuple[str, str]]:
        return []

    def _draw_keys(self, width: int, _: int) -> Iterator[Text]:
        pairs = self.pane.hints()
        if is_typing(self):
            yield key_bar(pairs, [], width)
            return
        if self.pane.USES_CURSOR and self.session.has_layout:
            pairs = [("[ ]", "step"), *pairs[:3], ("a", "arm"), ("A", "seed"), *pairs[3:]]
        pairs += [("P", "report")] * bool(self.session.decided)
        pairs = [*self._urgent_hints(), *pairs, ("y", "copy"), (":", "commands")]
        yield key_bar(pairs, [("?", "keys"), ("q", "quit")], width)
