"""Drives the workbench with real keys, and reads its screen."""

import asyncio
import re
import time

from shamrun.app.tui.widgets.dialog import Dialog


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def pane(self):
        return self.app.main_screen.pane

    @property
    def session(self):
        return self.app.session

    @property
    def lines(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def text(self):
        """The screen, and the toasts on it."""
        return "\n".join([*self.lines, *(toast.message for toast in self.app._notifications)])

    async def press(self, *keys):
        await self.pilot.press(*keys)

    async def type(self, text):
        await self.press(*text)

    async def until(self, condition, seconds=60):
        """The limit only keeps a broken test from hanging."""
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, f"it never happened; the screen is\n{self.text}"
            assert self.app.is_running
            await asyncio.sleep(0.02)
        return value

    async def sees(self, *texts):
        """Also where a text has wrapped within a box."""

        def shown():
            screen = self.text
            flowed = " ".join(re.sub("[│┃]", " ", screen).split())
            return all(text in screen or text in flowed for text in texts)

        await self.until(shown)

    async def no_longer_sees(self, text):
        await self.until(lambda: text not in self.text)

    async def answer(self, question, *keys):
        await self.sees(question)
        dialog = self.app.screen
        assert isinstance(dialog, Dialog)
        await self.press(*keys)
        await self.until(lambda: dialog not in self.app.screen_stack)
