"""Runs the preflight, which tries the saved protocol on the model, and shows what it found."""

from collections.abc import Iterator

from rich.text import Text

from shamrun.app.text import safe_text
from shamrun.app.tui.keys import wait_while_typing
from shamrun.app.tui.panes.pane import Pane
from shamrun.app.tui.state.study_session import StudySession
from shamrun.app.tui.widgets.dialog import Dialog
from shamrun.engine.core import UserError
from shamrun.engine.views import PreflightSummary
from shamrun.engine.workflows import preflight_saved_protocol


async def show_preflight(pane: Pane[StudySession]) -> None:
    """Run the preflight as a job, wait for it, and show its summary or its error in a dialog."""
    session = pane.session
    session.set_busy("trying the protocol")
    pane.show_message("Trying the protocol on the model. Press 2 to watch the job.")
    try:
        summary = await session.helpers.quick.call(preflight_saved_protocol, session.path)
        dialog = Dialog("Preflight", list(_draw_summary(summary)))
    except UserError as error:
        dialog = Dialog("The preflight could not run", [str(error)])
    finally:
        session.set_busy(None)
    await wait_while_typing(pane)
    pane.app.push_screen(dialog)


def _draw_summary(summary: PreflightSummary) -> Iterator[Text]:
    yield from (safe_text(f"✗ {problem}", "bad") for problem in summary.problems)
    for title, sentences in summary.sections.items():
        yield safe_text(title, "heading")
        yield from (safe_text(text, "warn" if is_warning else "") for text, is_warning in sentences)
