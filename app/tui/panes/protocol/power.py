"""The power of the protocol that is being edited."""

import asyncio
from collections.abc import Iterator

from rich.text import Text
from textual import work

from shamrun.app.text import plain
from shamrun.app.tui.state.study_session import StudySession
from shamrun.app.tui.widgets.sheet import Sheet
from shamrun.engine.core import UserError
from shamrun.engine.protocol import Protocol
from shamrun.engine.workflows import Forecast, forecast

_SETTLING_SECONDS = 0.3


class PowerPanel(Sheet):
    def __init__(self, session: StudySession) -> None:
        super().__init__(lambda _, height: self.lines(height > 6), "power", "Power (p)")
        self._session = session
        self._asked: tuple[Protocol, object] | None = None
        self._forecast: Forecast | None = None
        self._excuse = "It appears once the protocol is valid."

    def follow(self, protocol: Protocol | None, again: bool = False) -> None:
        """Each new result can serve as a pilot, so it is a reason to ask again."""
        results = self._session.results
        if protocol and ((asked := (protocol, results.jobs if results else [])) != self._asked or again):
            if not self._asked or self._asked[0] != protocol:
                self._forecast, self._excuse = None, "Working it out…"
            self._ask(protocol, _SETTLING_SECONDS * bool(self._asked))
            self._asked = asked

    def findings_for(self, protocol: Protocol) -> list[str]:
        found = self._forecast if self._asked and self._asked[0] == protocol else None
        return [*found.findings[:1], *found.warnings] if found else []

    def lines(self, in_full: bool) -> Iterator[Text]:
        if (found := self._forecast) is None:
            yield plain(self._excuse, "muted")
        elif in_full:
            yield from (plain(warning, "warn") for warning in found.warnings)
            yield from map(plain, found.findings)
            yield from (plain(assumption, "muted") for assumption in found.assumptions)
        else:
            yield plain(found.summary, "warn" * found.is_weak)

    @work(exclusive=True, group="power")
    async def _ask(self, protocol: Protocol, delay: float) -> None:
        await asyncio.sleep(delay)
        try:
            self._forecast = await self._session.helpers.results.ask(forecast, self._session.path, protocol)
            self._excuse = "None: this design can never be promoted."
        except UserError as error:
            self._forecast, self._excuse = None, str(error)
        self.redraw()
