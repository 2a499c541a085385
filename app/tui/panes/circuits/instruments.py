"""The menu of the standard instruments, which run on the checkpoint at the cursor."""

import asyncio

from shamrun.app.tui.keys import is_typing
from shamrun.app.tui.panes.pane import Pane
from shamrun.app.tui.state.study_session import StudySession
from shamrun.app.tui.widgets.dialog import Dialog
from shamrun.app.tui.widgets.instrument_summary import render_instrument_summary
from shamrun.engine.circuits import STANDARD_INSTRUMENTS, summarize_request
from shamrun.engine.views import HeatmapQuery
from shamrun.engine.workflows import run_standard_instrument


async def choose_and_run_instrument(pane: Pane[StudySession], query: HeatmapQuery) -> None:
    """Ask which instrument to run, wait for its job, and show its summary."""
    by_key = {str(number): instrument for number, instrument in enumerate(STANDARD_INSTRUMENTS, 1)}
    menu = Dialog(
        f"Run an instrument on {query.run} step {query.step}",
        [f"{key}  {instrument.name}: {instrument.help}" for key, instrument in by_key.items()],
        {key: instrument.name for key, instrument in by_key.items()},
    )
    if (choice := await pane.app.push_screen_wait(menu)) is None:
        return
    instrument, helpers = by_key[choice], pane.session.helpers
    pane.say(f"Running {instrument.name}…")
    request = await pane.attempt(helpers.quick.ask(run_standard_instrument, instrument.name, query))
    if request and (summary := await pane.attempt(helpers.results.ask(summarize_request, request))):
        while is_typing(pane):  # or what is being typed would go to the dialog
            await asyncio.sleep(0.1)
        pane.app.clear_notifications()
        pane.app.push_screen(Dialog(instrument.name, [render_instrument_summary(summary)]))
