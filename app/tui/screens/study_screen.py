"""The screen of an open study: all six panes, and running it."""

from typing import ClassVar

from textual import work
from textual.binding import Binding, BindingType

from shamrun.app.tui.keys import EVERYWHERE, is_typing, key
from shamrun.app.tui.panes.circuits.pane import CircuitsPane
from shamrun.app.tui.panes.pane import complain
from shamrun.app.tui.panes.protocol.pane import ProtocolPane
from shamrun.app.tui.panes.queue import QueuePane
from shamrun.app.tui.panes.samples import SamplesPane
from shamrun.app.tui.panes.trajectories import TrajectoriesPane
from shamrun.app.tui.panes.verdict import VerdictPane
from shamrun.app.tui.screens.panes_screen import CURSOR, Panes, PanesScreen, frame_keys
from shamrun.app.tui.screens.start_dialogs import run_study
from shamrun.app.tui.state.study_session import StudySession
from shamrun.app.tui.widgets.dialog import Dialog
from shamrun.engine.core import UserError, pluralize
from shamrun.engine.protocol import ProtocolError
from shamrun.engine.study import pruning


class StudyScreen(PanesScreen, inherit_bindings=False):
    PANES: ClassVar[Panes] = dict(
        enumerate([ProtocolPane, QueuePane, TrajectoriesPane, VerdictPane, SamplesPane, CircuitsPane], 1)
    )
    KEYS: ClassVar[list[Binding]] = [
        *frame_keys(PANES),
        key("r", "run", "Save, freeze and run the study, or what is left of it"),
        key(
            "U",
            "run(True)",
            "Regrade the stored completions with this release's graders, as an amendment",
        ),
        key("Z", "prune", "Free the disk by removing the intermediate checkpoints of finished seeds"),
    ]
    BINDINGS: ClassVar[list[BindingType]] = [*KEYS, *CURSOR, *EVERYWHERE]
    session: StudySession

    def __init__(self, session: StudySession, run_at_once: bool = False) -> None:
        super().__init__(session, TrajectoriesPane if session.protocol or run_at_once else ProtocolPane)
        self._run_at_once = self._starting = run_at_once
        self._standing: object = None

    def on_mount(self) -> None:
        if self._run_at_once:
            self._run(agreed=True)

    @property
    def editor(self) -> ProtocolPane:
        return self.query_one(ProtocolPane)

    def redraw(self) -> None:
        results = self.session.results
        if self._standing != (standing := (self.session.study.versions, results and results.jobs)):
            self._standing = standing
            self.editor.recheck()
        super().redraw()

    def action_run(self, regrade: bool = False) -> None:
        if not self._starting:
            self._starting = True
            self._run(agreed=False, regrade=regrade)

    @work(group="prune", exclusive=True)
    async def action_prune(self) -> None:
        helpers, path = self.session.helpers.quick, self.session.path
        try:
            found = await helpers.ask(pruning.plan_pruning, path)
            if not found.paths:
                self.pane.say(" ".join(["There is nothing to remove.", *found.remarks]))
            elif await self.app.push_screen_wait(
                Dialog(f"Remove {found.amount}?", found.remarks, {"y": "remove"})
            ):
                self.pane.say(f"Removed {(await helpers.do(pruning.prune, path)).amount}.")
        except UserError as error:
            complain(self, str(error))

    @work(group="run")
    async def _run(self, agreed: bool, regrade: bool = False) -> None:
        self.editor.show_refusal([])
        try:
            jobs = await run_study(self.editor, agreed, regrade)
        except ProtocolError as error:
            self.show(ProtocolPane)
            self.editor.show_refusal(error.problems)
            complain(self, "The protocol has a fault, so nothing was run. Press n to mend it.")
        except UserError as error:
            self.app.push_screen(Dialog("The study could not start", [str(error)]))
        else:
            if jobs is not None:
                queued = f"{pluralize(jobs, 'job')} in the queue. They go on if you quit."
                self.pane.say(queued if jobs else "Nothing is left to run.")
            if jobs and self.pane is self.editor and not is_typing(self):
                self.show(TrajectoriesPane)
        finally:
            self._starting = False
        self.session.refresh()

    def _urgent_hints(self) -> list[tuple[str, str]]:
        session = self.session
        amends = self.pane is self.editor and self.editor.checked and self.editor.checked.changes
        is_due = amends or not session.protocol or session.is_stalled
        return [("r", "amend and run" if amends else "run")] if is_due else []
