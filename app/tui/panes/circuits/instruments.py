"""The menu of the standard instruments, which run on the checkpoint at the cursor."""

from shamrun.app.tui.keys import wait_while_typing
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
        choices={key: instrument.name for key, instrument in by_key.items()},
    )
    choice = await pane.app.push_screen_wait(menu)
    if choice is None:
        return
    instrument = by_key[choice]
    helpers = pane.session.helpers
    pane.show_message(f"Running {instrument.name}…")
    running = helpers.quick.call(run_standard_instrument, instrument.name, query)
    request = await pane.await_or_show_error(running)
    if not request:
        return
    summary = await pane.await_or_show_error(helpers.results.call(summarize_request, request))
    if summary:
        await wait_while_typing(pane)
        pane.app.clear_notifications()
        pane.app.push_screen(Dialog(instrument.name, [render_instrument_summary(summary)]))
