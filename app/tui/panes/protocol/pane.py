"""The editor, checked as it is typed in, and what stands beside it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal, Vertical

from shamrun.app.text import plain
from shamrun.app.tui.keys import is_typing, key, scrolling
from shamrun.app.tui.panes.pane import Pane, complain
from shamrun.app.tui.panes.protocol import side
from shamrun.app.tui.panes.protocol.buffer import Buffer
from shamrun.app.tui.panes.protocol.power import PowerPanel
from shamrun.app.tui.panes.protocol.preflight import show_preflight
from shamrun.app.tui.state.study_session import StudySession
from shamrun.app.tui.terminal import edit_outside
from shamrun.app.tui.widgets.dialog import Dialog, coloured_diff
from shamrun.app.tui.widgets.fields import Editor
from shamrun.app.tui.widgets.sheet import Sheet
from shamrun.engine.core import UserError, pluralize
from shamrun.engine.protocol import Guide, Problem, Protocol, guide_at
from shamrun.engine.study import PROTOCOL_FILE, list_work
from shamrun.engine.workflows import Checked, edit


class ProtocolPane(Pane[StudySession]):
    TITLE = "Protocol"
    WHILE_TYPING = ("leave", "save")
    BINDINGS: ClassVar[list[BindingType]] = [
        key("enter,e", "enter", "Enter the editor", "edit"),
        key("escape", "leave", "Leave the editor"),
        key("s,ctrl+s", "save", "Save", "save"),
        key("n", "next_fault", "Enter the editor at the next fault", "next fault"),
        key("E", "hand_off", "Save, and edit the file in $EDITOR", "$EDITOR"),
        key("d", "diff", "Show the diff from the freeze, and what would be rerun", "diff"),
        key("i", "invariants", "Show the runs and the invariants in full", "invariants"),
        key("c", "preflight", "Save, and try the prompts, the graders and a step of training", "try"),
        key("p", "power", "Show the chance of promotion in full, with its mends", "power"),
        key("u", "revert", "Drop the unsaved edits", "revert"),
        *scrolling("the protocol"),
    ]

    def __init__(self, session: StudySession) -> None:
        super().__init__(session)
        self.editor = Editor()
        self.checked: Checked | None = None
        self.buffer = Buffer(self, self.editor, self._entitle)
        self._refused: Checked | None = None
        self._valid: Checked | None = None
        """The last text that had no fault."""
        self._guide: Guide | None = None
        self.power = PowerPanel(session)
        self._runs = Sheet(self._draw_runs, "runs", "Runs")
        self._help = Sheet(self._draw_help, "help")

    def compose(self) -> ComposeResult:
        with Horizontal():
            yield self.editor
            with Vertical(id="side"):
                yield self._runs
                yield self.power
                yield Sheet(
                    lambda *_: side.invariants(self.session, self._protocol, False), "same", "Invariants (i)"
                )
        yield self._help

    def on_mount(self) -> None:
        self.editor.read_only = True
        self.run_worker(self.buffer.watch(self._on_loaded), group="file")

    @property
    def _protocol(self) -> Protocol | None:
        return self._valid.protocol if self._valid else None

    @property
    def problems(self) -> list[Problem]:
        return self.checked.problems if self.checked else []

    def redraw(self) -> None:
        self.editor.follow_theme()
        self._entitle()
        if self.display:
            self.power.follow(self._protocol)
        super().redraw()

    def queue_changed(self) -> None:
        self._runs.redraw()

    def hints(self) -> list[tuple[str, str]]:
        if is_typing(self):
            return [("Esc", "leave the editor"), ("Ctrl+S", "save"), ("Ctrl+Z", "undo"), ("Ctrl+Y", "redo")]
        useless = {"n": not self.problems, "d": not self.session.protocol, "u": not self.buffer.is_unsaved}
        return [pair for pair in super().hints() if not useless.get(pair[0])]

    def copied(self) -> str:
        return self.editor.text

    def show_refusal(self, problems: list[Problem]) -> None:
        """Faults that only a freeze finds, such as a missing model. They stand until the next edit or try."""
        self._refused = Checked(self.editor.text, problems) if problems else None
        self.recheck()
        if problems:
            self.editor.move_cursor(
                (min(problems[0].line, self.editor.document.line_count) - 1, 0), center=True
            )

    def recheck(self) -> None:
        """Called when the frozen protocol or the results change, since edits are measured against them."""
        if self.buffer.loaded.is_set():
            self._check()

    def on_text_area_changed(self) -> None:
        self.buffer.shelve()
        self._check()

    def on_text_area_selection_changed(self) -> None:
        self._look_up()

    def action_enter(self) -> None:
        if self.buffer.unreadable:
            complain(self, self.buffer.unreadable)
        else:
            self.screen.set_focus(self.editor)

    def action_leave(self) -> None:
        self.screen.set_focus(self)

    def action_move(self, rows: int) -> None:
        line = max(0, min(self.editor.cursor_location[0] + rows, self.editor.document.line_count - 1))
        self.editor.move_cursor((line, 0))

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(1, self.editor.size.height - 1))

    def action_next_fault(self) -> None:
        if not (
            lines := [min(problem.line, self.editor.document.line_count) - 1 for problem in self.problems]
        ):
            return self.say("The protocol has no fault.")
        line = next((line for line in lines if line > self.editor.cursor_location[0]), lines[0])
        self.editor.move_cursor((line, len(self.editor.document.get_line(line))), center=True)
        return self.action_enter()

    @work(group="saving")
    async def action_save(self) -> None:
        if not self.buffer.is_unsaved:
            self.say("There is nothing to save.")
        await self.buffer.save()

    @work(group="saving")
    async def action_hand_off(self) -> None:
        if self.buffer.unreadable or await self.buffer.save():
            try:
                edit_outside(self.app, self.session.path / PROTOCOL_FILE)
            except UserError as error:
                complain(self, error)
            await self.buffer.look_at_file()

    @work(group="saving")
    async def action_revert(self) -> None:
        if not self.buffer.is_unsaved:
            return self.say("There are no unsaved edits.")
        question = Dialog(
            "Drop the unsaved edits?", [f"The editor goes back to {PROTOCOL_FILE}."], {"y": "drop"}
        )
        if await self.app.push_screen_wait(question):
            await self.buffer.revert()
        return None

    def action_diff(self) -> None:
        if not self.session.protocol:
            self.say("The protocol is not frozen yet, so any edit is free. Press r to freeze and run it.")
        elif self.problems:
            self.say("Mend the protocol's faults first. Press n to go to one.")
        elif not self.checked or not self.checked.changes:
            self.say("Nothing has changed since the freeze. Comments and layout do not count.")
        else:
            body = [f"This would leave {list_work(self.checked.jobs)}.", ""]
            self.app.push_screen(
                Dialog("Changes since the freeze", [*body, *coloured_diff(self.checked.diff)])
            )

    @work(group="preflight")
    async def action_preflight(self) -> None:
        if not self.session.busy and await self.buffer.save():
            await show_preflight(self)
            self.power.follow(self._protocol, again=True)  # with the baselines that it measured

    def action_power(self) -> None:
        self.app.push_screen(Dialog("Power", [*self.power.lines(True)]))

    def action_invariants(self) -> None:
        runs = self._draw_runs(min(self.size.width, 100) - 8, 0)
        body = [
            *runs,
            "",
            Text("Invariants", "heading"),
            *side.invariants(self.session, self._protocol, True),
        ]
        self.app.push_screen(Dialog("Runs and invariants", body))

    def _on_loaded(self) -> None:
        self._check()
        self._look_up()

    @work(group="check", exclusive=True)
    async def _check(self) -> None:
        text = self.editor.text
        try:
            self._show(await self.session.helpers.quick.ask(edit.check_text, self.session.path, text))
        except UserError as error:
            self._show(Checked(text, [], warnings=[str(error)]))

    @work(group="guide", exclusive=True)
    async def _look_up(self) -> None:
        with suppress(UserError):
            self._guide = await self.session.helpers.quick.ask(
                guide_at, self.editor.text, *self.editor.cursor_location
            )
        self._help.redraw()

    def _show(self, checked: Checked) -> None:
        self._valid = checked if checked.protocol else self._valid
        self.checked = checked = (
            self._refused if self._refused and self._refused.text == checked.text else checked
        )
        self.editor.mark_faults({problem.line for problem in checked.problems})
        self.redraw()
        self.screen.refresh_bindings()

    def _entitle(self) -> None:
        states = ["unsaved"] * self.buffer.is_unsaved + ["changed on disk too"] * self.buffer.moved_on
        if self.checked and self.checked.changes:
            states.append("differs from the freeze")
        title = Text(", ".join([PROTOCOL_FILE, *states]))
        if title.plain != self.editor.border_title:
            self.editor.border_title = title
        count = len(self.problems)
        self._runs.entitle("Runs, as last valid" if count and self._protocol else "Runs")
        self._help.entitle(f"✗ {pluralize(count, 'fault')}" if count else "✓ Valid" * bool(self.checked))

    def _draw_help(self, *_: int) -> Iterator[Text]:
        if self.buffer.unreadable:
            yield plain(self.buffer.unreadable, "bad")
            return
        if self.buffer.is_gone:
            frozen = " The frozen text is in the study's folder frozen/." * bool(self.session.protocol)
            yield Text(f"{PROTOCOL_FILE} is gone. Put it back, or write it here and save.{frozen}", "bad")
        line = self.editor.cursor_location[0] + 1
        if self.problems:
            yield side.fault(next((p for p in self.problems if p.line >= line), self.problems[0]))
        elif self.checked and self.checked.warnings:
            never = "This design can never be promoted. " * bool(self.checked.protocol)
            yield plain(never + self.checked.warnings[0], "warn")
        if self._guide:
            yield side.field_help(self._guide)

    def _draw_runs(self, width: int, _: int) -> Iterator[Text]:
        if (protocol := self._protocol or self.session.protocol) is None:
            yield Text("The runs appear once the protocol is valid.", "muted")
            return
        yield from side.matrix(self.session, protocol, self._valid, width)
        if self.checked and self.checked.changes:
            yield from side.amendment(self.checked)
        else:
            yield from side.design(protocol)
