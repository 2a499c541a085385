"""The panel that shows the statistical power of the protocol that is being edited."""

import asyncio
from collections.abc import Iterator

from rich.text import Text
from textual import work

from shamrun.app.text import safe_text
from shamrun.app.tui.state.study_session import StudySession
from shamrun.app.tui.widgets.text_panel import TextPanel
from shamrun.engine.core import UserError
from shamrun.engine.protocol import Protocol
from shamrun.engine.workflows import PowerForecast, forecast_power

_DEBOUNCE_SECONDS = 0.3
"""How long to wait for another edit before the power is computed again."""


class PowerPanel(TextPanel):
    """Shows the chance that the protocol's design promotes a real gain."""

    def __init__(self, session: StudySession) -> None:
        super().__init__(lambda _, height: self.draw_forecast(in_full=height > 6), "power", "Power (p)")
        self._session = session
        self._protocol: Protocol | None = None
        """The protocol of the latest forecast that was requested."""
        self._remaining_jobs: object = None
        """The jobs that the study had left at that time."""
        self.forecast: PowerForecast | None = None
        self._why_no_forecast = "It appears once the protocol is valid."

    def update_forecast(self, protocol: Protocol | None, force: bool = False) -> None:
        """Compute the power again if the protocol has changed or a job has finished.

        A finished job matters because its results are pilot data for the estimate of the noise.
        """
        if not protocol:
            return
        results = self._session.results
        remaining_jobs = results.jobs if results else []
        if protocol != self._protocol:
            self.forecast = None
            self._why_no_forecast = "Computing…"
        elif remaining_jobs == self._remaining_jobs and not force:
            return
        self._load_forecast(protocol, delay=_DEBOUNCE_SECONDS if self._protocol else 0.0)
        self._protocol = protocol
        self._remaining_jobs = remaining_jobs

    def findings_for(self, protocol: Protocol) -> list[str]:
        """The main finding and the warnings, if the forecast is ready and is about this protocol."""
        if not self.forecast or protocol != self._protocol:
            return []
        return [*self.forecast.findings[:1], *self.forecast.warnings]

    def draw_forecast(self, in_full: bool) -> Iterator[Text]:
        """The forecast: its warnings, findings and assumptions, or only its summary."""
        result = self.forecast
        if result is None:
            yield safe_text(self._why_no_forecast, "muted")
        elif in_full:
            yield from (safe_text(warning, "warn") for warning in result.warnings)
            yield from map(safe_text, result.findings)
            yield from (safe_text(assumption, "muted") for assumption in result.assumptions)
        else:
            yield safe_text(result.summary, "warn" if result.is_weak else "")

    @work(exclusive=True, group="power")
    async def _load_forecast(self, protocol: Protocol, delay: float) -> None:
        await asyncio.sleep(delay)
        try:
            self.forecast = await self._session.helpers.results.call(
                forecast_power, self._session.path, protocol
            )
            self._why_no_forecast = "None: this design can never be promoted."  # shown if that gave None
        except UserError as error:
            self.forecast = None
            self._why_no_forecast = str(error)
        self.redraw()
