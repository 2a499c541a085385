"""Keeps the editor's text and protocol.yaml in step, never losing text or writing over another's."""

import asyncio
import uuid
from collections.abc import Callable
from contextlib import suppress

from shamrun.app.tui.panes.pane import Pane, complain
from shamrun.app.tui.state.session import POLL_SECONDS
from shamrun.app.tui.state.study_session import StudySession
from shamrun.app.tui.widgets.dialog import Dialog, coloured_diff
from shamrun.app.tui.widgets.fields import Editor
from shamrun.engine.core import UserError
from shamrun.engine.workflows import ChangedOnDiskError, edit


class Buffer:
    def __init__(self, pane: Pane[StudySession], editor: Editor, retitle: Callable[[], None]) -> None:
        self._pane, self._editor, self._retitle = pane, editor, retitle
        self._quick, self._path = pane.session.helpers.quick, pane.session.path
        self.loaded = asyncio.Event()
        self.unreadable: str | None = None
        self.moved_on = False
        """Whether the file has changed since the editing began."""
        self.shelf_trouble: str | None = None
        """Why unsaved text could not be kept for later."""
        self._base: str | None = None
        """The file as it was when the editing began."""
        self._clean = ""
        """The same, with the editor's own line endings."""
        self._saving = asyncio.Lock()
        self._name_on_shelf, self._shelved = uuid.uuid4().hex, False

    @property
    def is_unsaved(self) -> bool:
        return self._editor.text != self._clean

    @property
    def is_gone(self) -> bool:
        return self._base is None and self.loaded.is_set()

    async def watch(self, on_loaded: Callable[[], None]) -> None:
        has_adopted = False
        while True:
            await self.look_at_file()
            if not (has_adopted or self.unreadable or self.is_unsaved):
                has_adopted = True
                with suppress(UserError):
                    await self._adopt()
            if not self.loaded.is_set():
                self.loaded.set()
                on_loaded()
            self.shelve()  # again, since a workbench that opens later takes the kept copy
            await asyncio.sleep(POLL_SECONDS)

    async def save(self) -> bool:
        """Whether the file now holds the editor's text. Call it from a worker, since it may ask."""
        await self.loaded.wait()
        async with self._saving:
            return await self._save()

    async def revert(self) -> None:
        self._load(self._base)
        await self.look_at_file()

    async def look_at_file(self) -> None:
        base, before = self._base, (self.moved_on, self.unreadable)
        try:
            on_disk = await self._quick.ask(edit.read_saved, self._path)
            self.unreadable = None
        except UserError as error:
            on_disk, self.unreadable = base, f"{error} Press E to open it in $EDITOR."
        if self._base == base:  # or else it was saved meanwhile, and this reading is old
            self.moved_on = on_disk != base
            if self.moved_on and not self.is_unsaved:
                self._load(on_disk)
        self._editor.read_only = self.unreadable is not None
        if (self.moved_on, self.unreadable) != before:
            self._pane.redraw()

    def shelve(self) -> None:
        """Keep unsaved text for later, or drop what was kept once there is none."""
        if self.loaded.is_set() and (self.is_unsaved or self._shelved):
            self._shelved = self.is_unsaved
            text = self._editor.text if self.is_unsaved else None
            call = self._quick.do(edit.keep_unsaved, self._path, self._name_on_shelf, text, self._base)
            call.add_done_callback(self._note_trouble)
        self._retitle()

    def _note_trouble(self, call: "asyncio.Future[None]") -> None:
        error = call.exception()
        if error and self.shelf_trouble is None and self._pane.is_attached:
            complain(self._pane, f"Unsaved text would not survive a quit. {error}")
        self.shelf_trouble = str(error) if error else None

    async def _save(self) -> bool:
        text, base = self._editor.text, self._base
        while self.is_unsaved:
            try:
                await self._quick.do(edit.save, self._path, text, base)
            except ChangedOnDiskError as error:
                choices = {"m": "save mine over it", "d": "take the disk's"}
                dialog = Dialog("The file has changed", [str(error), "", *coloured_diff(error.diff)], choices)
                if (choice := await self._pane.app.push_screen_wait(dialog)) == "m":
                    base = error.on_disk
                    continue
                if choice == "d":
                    self._load(error.on_disk)
                    self._pane.say("Loaded from disk. Ctrl+Z in the editor brings yours back.")
                return False
            except UserError as error:
                complain(self._pane, error)
                return False
            self._base, self._clean, self.moved_on = text, text, False
            self.shelve()
            break
        return True

    async def _adopt(self) -> None:
        if unsaved := await self._quick.do(edit.adopt_unsaved, self._path, self._name_on_shelf):
            self._shelved = True
            if unsaved.text != self._clean:
                self._editor.rewrite(unsaved.text)
                self._base, self.moved_on = unsaved.base, unsaved.base != self._base
                when = f"{unsaved.time.astimezone():%d %b %H:%M}"
                self._pane.say(f"Your unsaved edits of {when} are back. In pane 1, s saves and u drops them.")

    def _load(self, on_disk: str | None) -> None:
        (self._editor.rewrite if self.loaded.is_set() else self._editor.load_text)(on_disk or "")
        self._base, self._clean, self.moved_on = on_disk, self._editor.text, False
