"""The screen with no study open: recent studies, a new one, or a demo."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from rich.text import Text
from textual import work
from textual.app import ComposeResult, SystemCommand
from textual.binding import BindingType
from textual.message import Message
from textual.screen import Screen

from shamrun.app.text import one_line
from shamrun.app.tui.keys import EVERYWHERE, command, hinted, key, key_bar, key_table, scrolling
from shamrun.app.tui.panes.pane import complain
from shamrun.app.tui.state.helper_process import HelperProcess
from shamrun.app.tui.widgets.dialog import Dialog, confirm
from shamrun.app.tui.widgets.sheet import Sheet, row, window
from shamrun.engine.core import UserError
from shamrun.engine.study import Source, open_source
from shamrun.engine.workflows import Known, create, known_studies

START_KEYS = [
    key("enter", "choose", "Open the selected entry", "open"),
    key("n", "new", "Make a new study", "new study"),
    key("d", "demo('binding')", "Run the demo of a real gain", "demo"),
    key("D", "demo('mirage')", "Run the demo of a false gain"),
    key("o", "open", "Open a study or a scores file by its path", "open a path"),
    *scrolling("the list"),
]
_ABOUT = "Did the reward cause the gain? shamrun trains beside placebo rewards, and gives a verdict."


class _Entry(NamedTuple):
    key: str
    name: str
    about: str
    choose: Callable[[], object]


class StartScreen(Screen[None], inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [*START_KEYS, *EVERYWHERE]

    class Chosen(Message):
        def __init__(self, source: Source, run: bool) -> None:
            super().__init__()
            self.source, self.run = source, run

    def __init__(self, helper_process: HelperProcess) -> None:
        super().__init__()
        self.known: list[Known] | None = None
        self._backstage = helper_process
        self._selected = self._top = 0
        self._list = Sheet(self._draw_list, "studies", "Studies")

    def compose(self) -> ComposeResult:
        yield Sheet(lambda *_: [Text("shamrun", "heading")], "header")
        yield Sheet(lambda *_: [Text(_ABOUT)], "about")
        yield self._list
        yield Sheet(lambda width, _: [key_bar(hinted(self), [("?", "keys"), ("q", "quit")], width)], "keys")

    @work
    async def on_mount(self) -> None:
        try:
            self.known = await self._backstage.ask(known_studies)
        except UserError as error:
            complain(self, error)
        self.redraw()

    def redraw(self) -> None:
        for sheet in self.query(Sheet):
            sheet.redraw()

    def commands(self) -> Iterator[SystemCommand]:
        for binding in (*START_KEYS, *EVERYWHERE):
            yield command(binding, partial(self.app.run_action, binding.action, self))

    def help(self) -> Dialog:
        return Dialog("Keys", key_table({"Studies": START_KEYS, "Everywhere": EVERYWHERE}))

    def action_move(self, rows: int) -> None:
        self._selected = max(0, min(self._selected + rows, len(self._entries()) - 1))
        self._list.redraw()

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(1, self._list.size.height))

    def action_choose(self) -> None:
        self._entries()[self._selected].choose()

    def action_new(self) -> None:
        body = ["Name its folder. It starts from a commented protocol, and nothing runs until you say."]
        self._ask_for_folder("New study", body, "make it", "my-study", create.create_study)

    def action_open(self) -> None:
        self._ask_for_folder(
            "Open a study",
            ["Give the folder that holds its protocol.yaml, or a scores file."],
            "open",
            "",
            open_source,
        )

    def action_demo(self, name: str) -> None:
        body = [
            f"This makes {name}-demo in the current folder, fetches a model of 270 MB once, and trains it "
            "beside its placebos. On two cores that takes about ten minutes, and it goes on if you quit."
        ]
        begin = partial(self._open, create.create_demo, name, run=True)
        confirm(self.app, f"Run the demo {name}?", body, "run it", begin)

    def _ask_for_folder(
        self, title: str, body: list[str], verb: str, value: str, opener: Callable[[Path], Source]
    ) -> None:
        def answered(typed: str | None) -> None:
            if typed:  # as a shell would read it, or a file manager copies it
                self._open(opener, Path(os.path.expanduser(typed.strip("'\""))))  # noqa: PTH111

        self.app.push_screen(Dialog(title, body, {"enter": verb}, "The study's folder", value), answered)

    @work(exclusive=True, group="opening")
    async def _open(self, opener: Callable[[Any], Source], argument: object, run: bool = False) -> None:
        try:
            self.post_message(self.Chosen(await self._backstage.do(opener, argument), run))
        except UserError as error:
            complain(self, error)

    def _entries(self) -> list[_Entry]:
        return [
            *(
                _Entry(
                    "",
                    known.path.name,
                    f"{known.state:17}  {known.path.parent}",
                    partial(self._open, open_source, known.path),
                )
                for known in self.known or []
            ),
            _Entry("d", "Demo: binding", "a real gain", partial(self.action_demo, "binding")),
            _Entry("D", "Demo: mirage", "a gain that is only format", partial(self.action_demo, "mirage")),
            _Entry("n", "New study", "from a commented protocol", self.action_new),
            _Entry("o", "Open a path", "a study's folder, or a scores file", self.action_open),
        ]

    def _draw_list(self, width: int, height: int) -> Iterator[Text]:
        entries = self._entries()
        shown = window(len(entries), self._selected, height, self._top)
        self._top = shown.start
        left = min(width // 3, max(len(entry.name) for entry in entries) + 2)
        for place in shown:
            entry = entries[place]
            cells = [Text(entry.key, "key"), one_line(entry.name, "bold"), one_line(entry.about, "muted")]
            yield row(cells, [2, left, max(1, width - left - 6)], place == self._selected)
