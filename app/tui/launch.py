"""Runs the workbench on the terminal, and says what to print when it has closed."""

import gc
import shlex
from contextlib import suppress

from shamrun.app.tui.app import Workbench
from shamrun.app.tui.screens.start_dialogs import FETCHING
from shamrun.app.tui.state.session import Helpers
from shamrun.app.tui.state.study_session import StudySession
from shamrun.app.tui.terminal import exit_with_terminal, keep_pastes_whole
from shamrun.engine.core import UserError
from shamrun.engine.study import Source
from shamrun.engine.views import has_work


def run_workbench(source: Source | None, run: bool) -> tuple[str, int]:
    """Run the workbench until the user quits. Return a message to print, and the exit status."""
    exit_with_terminal()
    keep_pastes_whole()
    app = Workbench(source, Helpers(), run)
    # Drawing makes many short-lived objects. At the defaults, collecting them delays a key by 100 ms.
    gc.freeze()
    gc.set_threshold(5000, 4, 1000)
    app.run(mouse=False)  # which leaves selecting text to the terminal
    app.helpers.quick.close()
    app.helpers.results.close()
    message = exit_message(app.session) if isinstance(app.session, StudySession) else ""
    return message, app.return_code or 0


def exit_message(session: StudySession) -> str:
    """The verdict, and whether jobs continue. The queue is read again, since the screen may be behind."""
    jobs_continue = session.busy == FETCHING
    with suppress(UserError):
        jobs_continue = jobs_continue or has_work(session.path)
    sentences = []
    if session.decided:
        sentences.append(f"Verdict: {session.decided.headline}.")
    if jobs_continue:
        sentences.append("The jobs go on in the background.")
    if sentences:
        sentences.append(f"`shamrun {shlex.quote(str(session.path))}` opens the study again.")
    return " ".join(sentences)
