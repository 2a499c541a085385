"""Drives the workbench with real key presses, and reads its screen and its state.

Prefer ``until`` with the state of the session or the pane. Use ``sees`` to check that a name or a number is
drawn, and not to match a sentence.
"""

import asyncio
import re
import time
from contextlib import asynccontextmanager
from typing import NamedTuple

from shamrun.app.tui.app import Workbench
from shamrun.app.tui.widgets.dialog import Dialog

POLL_SECONDS = 0.02


class Notification(NamedTuple):
    message: str
    severity: str


class RecordingWorkbench(Workbench):
    """A workbench that lists its notifications, which Textual does not draw in tests."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.recorded_notifications = []

    def notify(self, message, *, severity="information", **options):
        self.recorded_notifications.append(Notification(message, severity))
        super().notify(message, severity=severity, **options)

    def clear_notifications(self):
        self.recorded_notifications.clear()
        super().clear_notifications()


@asynccontextmanager
async def open_workbench(source, helpers, size, run_at_once):
    """Run a workbench without a terminal, and give the ``User`` who drives it."""
    app = RecordingWorkbench(source, helpers, run_at_once)
    async with app.run_test(size=size) as pilot:
        yield User(pilot)
        # A real exit cancels the workers first. run_test alone would remove the widgets that they still use.
        app.exit()
        while app.is_running:
            await asyncio.sleep(0.001)


class User:
    """Presses keys in a running workbench, and waits for what they do."""

    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app

    @property
    def pane(self):
        return self.app.main_screen.pane

    @property
    def session(self):
        return self.app.session

    @property
    def verdict(self):
        """The final verdict, such as ``promoted``, or ``None`` while there is none."""
        final = self.session and self.session.final_verdict
        return final.word if final else None

    @property
    def dialog(self):
        """The open dialog, if there is one."""
        return self.app.screen if isinstance(self.app.screen, Dialog) else None

    @property
    def lines(self):
        """The rows of the screen, as plain text."""
        # Textual's only public view of the composed screen is an SVG, which is too slow to poll.
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def text(self):
        """The screen, and the notifications that have not been cleared."""
        messages = [notification.message for notification in self.app.recorded_notifications]
        return "\n".join([*self.lines, *messages])

    async def press(self, *keys):
        await self.pilot.press(*keys)

    async def type(self, text):
        await self.press(*text)

    async def until(self, condition, seconds=60):
        """Wait until ``condition()`` is true, and return it. The time limit only stops a test that hangs."""
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, f"it never happened; the screen is\n{self.text}"
            assert self.app.is_running
            await asyncio.sleep(POLL_SECONDS)
        return value

    def shows(self, *texts):
        """Whether all of the texts are on the screen now. A text may be wrapped within a box."""
        screen = self.text
        unwrapped = " ".join(re.sub("[│┃]", " ", screen).split())
        return all(text in screen or text in unwrapped for text in texts)

    async def sees(self, *texts):
        """Wait until all of the texts are on the screen."""
        await self.until(lambda: self.shows(*texts))

    async def no_longer_sees(self, text):
        await self.until(lambda: text not in self.text)

    async def gets_message(self, *texts, severity="information"):
        """Wait for a notification that has all of the texts in it."""
        await self.until(
            lambda: any(
                notification.severity == severity and all(text in notification.message for text in texts)
                for notification in self.app.recorded_notifications
            )
        )

    async def gets_error(self, *texts):
        """Wait for an error notification that has all of the texts in it."""
        await self.gets_message(*texts, severity="error")

    async def gets_dialog(self, *texts, seconds=60):
        """Wait for a dialog that shows all of the texts, and return it."""
        return await self.until(lambda: self.shows(*texts) and self.dialog, seconds)

    async def answer(self, text, *keys):
        """Wait for a dialog that shows the text, press the keys, and wait until it has closed."""
        dialog = await self.gets_dialog(text)
        await self.press(*keys)
        await self.until(lambda: dialog not in self.app.screen_stack)
