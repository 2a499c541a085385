"""The app itself: which screen is up, the theme, and the actions that need no study."""

import asyncio
import os
import re
import signal
from collections.abc import Callable, Iterable
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any, ClassVar

from textual import events, work
from textual.app import App, SystemCommand
from textual.binding import BindingType
from textual.screen import Screen

from shamrun.app.tui import theme
from shamrun.app.tui.keys import is_typing
from shamrun.app.tui.panes.pane import complain
from shamrun.app.tui.screens.panes_screen import PanesScreen
from shamrun.app.tui.screens.start_screen import StartScreen
from shamrun.app.tui.screens.study_screen import StudyScreen
from shamrun.app.tui.state.session import Helpers, ScoresFileSession, Session
from shamrun.app.tui.state.study_session import StudySession
from shamrun.app.tui.widgets.dialog import Dialog, confirm
from shamrun.app.tui.widgets.fields import Editor, LineInput
from shamrun.engine.core import UserError, escape_control_chars, write_new_file
from shamrun.engine.study import Source, Study
from shamrun.engine.workflows import read_preferences, remember

# Rich's SVG would fetch its font from a web site each time that it is opened.
_WEB_FONT = re.compile(r"@font-face \{.*?\}", re.DOTALL)


class Workbench(App[None]):
    TITLE = "shamrun"
    CSS = (files("shamrun.assets") / "workbench.tcss").read_text(encoding="utf-8")
    BINDINGS: ClassVar[list[BindingType]] = []
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (120, "wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "short"), (40, "tall")]  # noqa: RUF012
    NOTIFICATION_TIMEOUT = 4

    def __init__(self, source: Source | None, helpers: Helpers, run: bool = False) -> None:
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)
        self.helpers, self._first, self._run_first = helpers, source, run
        self.session: Session | None = None
        self.animation_level = "none"
        self._light = read_preferences().light
        for light in (False, True):
            self.register_theme(theme.theme(light))
        self._dress()

    def on_mount(self) -> None:
        if not self.is_headless:
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)
        first = self._first and self._screen_of(self._first, self._run_first)
        self.push_screen(first or StartScreen(self.helpers.quick))

    def on_start_screen_chosen(self, chosen: StartScreen.Chosen) -> None:
        while self.screen is not self.main_screen:  # a dialog that was opened meanwhile
            self.pop_screen()
        self.switch_screen(self._screen_of(chosen.source, chosen.run))

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Paste):
            return self.focused.paste(event.text) if isinstance(self.focused, Editor | LineInput) else None
        if not isinstance(event, events.Key) or event.is_forwarded:
            return await super().on_event(event)
        if event.key.startswith("alt+") and event.character:  # Esc and a key that arrived together
            await self.on_event(events.Key("escape", None))
            event = events.Key(event.character, event.character)
        if isinstance(self.screen, Dialog):
            await self.screen.ready.wait()
        takers = (
            node for node in (self.screen, self.focused) if isinstance(node, Dialog | Editor | LineInput)
        )
        return None if any(node.take(event) for node in takers) else await super().on_event(event)

    @property
    def main_screen(self) -> PanesScreen | StartScreen:
        return next(screen for screen in self.screen_stack if isinstance(screen, PanesScreen | StartScreen))

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        return screen.commands() if isinstance(screen, PanesScreen | StartScreen) else []

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in ("quit", "suspend_process") or not is_typing(self.screen)

    def action_keys(self) -> None:
        self.push_screen(self.main_screen.help())

    def action_other_study(self) -> None:
        self._leave_study(lambda: self.switch_screen(StartScreen(self.helpers.quick)))

    async def action_quit(self) -> None:
        self._leave_study(self.exit)

    def action_light_or_dark(self) -> None:
        self._light = not self._light
        self.console.pop_theme()
        self._dress()
        self.main_screen.redraw()
        self.helpers.quick.do(remember, None, self._light)

    def action_save_view(self) -> None:
        self.clear_notifications()
        self.call_after_refresh(self._save_view)

    @work
    async def _save_view(self) -> None:
        screen = self.main_screen
        name = (
            f"{screen.session.path.name}-{screen.pane.id}" if isinstance(screen, PanesScreen) else "shamrun"
        )
        picture = _WEB_FONT.sub("", self.export_screenshot(title="shamrun", simplify=True))
        try:
            path = await self.helpers.quick.do(write_new_file, Path(f"{name}.svg").absolute(), picture)
            self.notify(escape_control_chars(f"Saved {path}"), markup=False)
        except UserError as error:
            complain(screen, f"The view was not saved in the current folder. {error}")

    def _leave_study(self, then: Callable[[], object]) -> None:
        screen = self.main_screen
        if isinstance(screen, StudyScreen):
            screen.editor.buffer.shelve()
        if (
            isinstance(screen, StudyScreen)
            and screen.editor.buffer.is_unsaved
            and screen.editor.buffer.shelf_trouble
        ):
            body = [
                (
                    "Your edits are not saved, and could not be kept for later. "
                    f"{screen.editor.buffer.shelf_trouble}"
                )
            ]
            confirm(self, "Lose your edits?", body, "lose them", then)
        else:
            then()

    def _screen_of(self, source: Source, run: bool = False) -> PanesScreen:
        source = replace(source, path=source.path.resolve())
        if isinstance(source, Study) or not source.flags:  # the list of recent ones opens a file with none
            self.helpers.quick.do(remember, source.path)
        if isinstance(source, Study):
            self.session = session = StudySession(source, self.helpers)
            return StudyScreen(session, run)
        self.session = ScoresFileSession(source, self.helpers)
        return PanesScreen(self.session)

    def _dress(self) -> None:
        self.console.push_theme(
            theme.styles(self._light, self.no_color, self.console.color_system == "truecolor")
        )
        self.theme = f"{'ansi-' * self.no_color}{'light' if self._light else 'dark'}"
