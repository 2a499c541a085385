"""Runs the workbench on the terminal, and returns the message to print once it has closed."""

import gc
import shlex
from contextlib import suppress

from shamrun.app.tui.app import Workbench
from shamrun.app.tui.screens.start_dialogs import FETCHING_MODEL
from shamrun.app.tui.state.session import HelperProcesses
from shamrun.app.tui.state.study_session import StudySession
from shamrun.app.tui.terminal import exit_with_terminal, install_safe_paste_parser
from shamrun.engine.core import UserError
from shamrun.engine.study import VerdictSource
from shamrun.engine.views import has_active_jobs


def run_workbench(source: VerdictSource | None, run_at_once: bool) -> tuple[str, int]:
    """Run the workbench until the user quits. Return a message to print, and the exit status."""
    exit_with_terminal()
    install_safe_paste_parser()
    app = Workbench(source, HelperProcesses(), run_at_once)
    # Drawing makes many short-lived objects. With the default thresholds, collecting them
    # delays a key press by 100 ms.
    gc.freeze()
    gc.set_threshold(5000, 4, 1000)
    app.run(mouse=False)  # without the mouse, the terminal's own text selection still works
    app.helpers.quick.close()
    app.helpers.results.close()
    message = exit_message(app.session) if isinstance(app.session, StudySession) else ""
    return message, app.return_code or 0


def exit_message(session: StudySession) -> str:
    """The message to print after quitting: the verdict, and whether jobs continue.

    The queue is read again here, because the session's view of it may be out of date.
    """
    jobs_continue = session.busy_with == FETCHING_MODEL
    with suppress(UserError):
        jobs_continue = jobs_continue or has_active_jobs(session.path)
    sentences = []
    if session.final_verdict:
        sentences.append(f"Verdict: {session.final_verdict.headline}.")
    if jobs_continue:
        sentences.append("The jobs continue in the background.")
    if sentences:
        sentences.append(f"`shamrun {shlex.quote(str(session.path))}` opens the study again.")
    return " ".join(sentences)
