"""Tries the saved protocol on the model, and shows what was found."""

import asyncio
from collections.abc import Iterator

from rich.text import Text

from shamrun.app.text import plain
from shamrun.app.tui.keys import is_typing
from shamrun.app.tui.panes.pane import Pane
from shamrun.app.tui.state.study_session import StudySession
from shamrun.app.tui.widgets.dialog import Dialog
from shamrun.engine.core import UserError
from shamrun.engine.views import PreflightSummary
from shamrun.engine.workflows import preflight_saved_protocol


async def show_preflight(pane: Pane[StudySession]) -> None:
    session = pane.session
    session.set_busy("trying the protocol")
    pane.say("Trying it on the model, as a job that pane 2 shows.")
    try:
        dialog = Dialog(
            "Preflight", [*_lines(await session.helpers.quick.ask(preflight_saved_protocol, session.path))]
        )
    except UserError as error:
        dialog = Dialog("The preflight could not run", [str(error)])
    finally:
        session.set_busy(None)
    while is_typing(pane):  # or what is being typed would close it
        await asyncio.sleep(0.1)
    pane.app.push_screen(dialog)


def _lines(ready: PreflightSummary) -> Iterator[Text]:
    yield from (plain(f"✗ {problem}", "bad") for problem in ready.problems)
    for title, sentences in ready.sections.items():
        yield plain(title, "heading")
        yield from (plain(text, "warn" * is_warning) for text, is_warning in sentences)
