"""Keeps the editor's text and protocol.yaml in sync."""

import asyncio
import uuid
from collections.abc import Callable
from contextlib import suppress

from shamrun.app.tui.panes.pane import Pane, show_error
from shamrun.app.tui.state.session import POLL_SECONDS
from shamrun.app.tui.state.study_session import StudySession
from shamrun.app.tui.widgets.dialog import Dialog, coloured_diff
from shamrun.app.tui.widgets.fields import YamlEditor
from shamrun.engine.core import UserError
from shamrun.engine.workflows import ChangedOnDiskError, edit


class ProtocolBuffer:
    """Loads protocol.yaml into the editor and saves it, without losing anybody's text.

    Unsaved text is backed up outside the study as it is typed, and restored when the study is next opened.
    If the file has changed on disk, saving asks before it overwrites that change.
    """

    def __init__(
        self, pane: Pane[StudySession], editor: YamlEditor, update_titles: Callable[[], None]
    ) -> None:
        self._pane = pane
        self._editor = editor
        self._update_titles = update_titles
        self._helper = pane.session.helpers.quick
        self._study_path = pane.session.path
        self.loaded = asyncio.Event()
        """Set after the first attempt to read the file and to restore a backup."""
        self.read_error: str | None = None
        """Why the file cannot be read."""
        self.changed_on_disk = False
        """Whether the file has changed since the editing began."""
        self.backup_error: str | None = None
        """Why unsaved text could not be backed up."""
        self._original_text: str | None = None
        """The file as it was when the editing began, or ``None`` if there was no file."""
        self._unedited_text = ""
        """The same text as the editor holds it, which may have other line endings."""
        self._save_lock = asyncio.Lock()
        self._backup_id = uuid.uuid4().hex
        self._has_backup = False

    @property
    def is_unsaved(self) -> bool:
        """Whether the editor has edits that are not in the file."""
        return self._editor.text != self._unedited_text

    @property
    def is_file_missing(self) -> bool:
        """Whether protocol.yaml was not there when it was read."""
        return self._original_text is None and self.loaded.is_set()

    async def watch(self, on_loaded: Callable[[], None]) -> None:
        """Load the file, restore any backup, and then follow the file's changes until this is cancelled."""
        has_tried_to_restore = False
        while True:
            await self.check_file()
            if not (has_tried_to_restore or self.read_error or self.is_unsaved):
                has_tried_to_restore = True
                with suppress(UserError):
                    await self._restore_backup()
            if not self.loaded.is_set():
                self.loaded.set()
                on_loaded()
            self.update_backup()  # at every poll, because a workbench that opens later takes the backup over
            await asyncio.sleep(POLL_SECONDS)

    async def save(self) -> bool:
        """Save any edits, and return whether that succeeded. Call it from a worker: it may open a dialog."""
        await self.loaded.wait()
        async with self._save_lock:
            return await self._save()

    async def revert(self) -> None:
        """Drop the unsaved edits, and show the file as it now is."""
        self._load(self._original_text)
        await self.check_file()

    async def check_file(self) -> None:
        """Read the file again. If it has changed and there are no unsaved edits, load it into the editor."""
        original_text = self._original_text
        previous_state = (self.changed_on_disk, self.read_error)
        try:
            disk_text = await self._helper.call(edit.read_saved_protocol, self._study_path)
            self.read_error = None
        except UserError as error:
            disk_text = original_text
            self.read_error = f"{error} Press E to open it in $EDITOR."
        if self._original_text == original_text:  # otherwise it was saved meanwhile, and disk_text is old
            self.changed_on_disk = disk_text != original_text
            if self.changed_on_disk and not self.is_unsaved:
                self._load(disk_text)
        self._editor.read_only = self.read_error is not None
        if (self.changed_on_disk, self.read_error) != previous_state:
            self._pane.redraw()

    def update_backup(self) -> None:
        """Back up the unsaved text, or delete the backup once nothing is unsaved."""
        if self.loaded.is_set() and (self.is_unsaved or self._has_backup):
            self._has_backup = self.is_unsaved
            text = self._editor.text if self.is_unsaved else None
            call = self._helper.submit(
                edit.store_unsaved_text, self._study_path, self._backup_id, text, self._original_text
            )
            call.add_done_callback(self._record_backup_error)
        self._update_titles()

    def _record_backup_error(self, call: "asyncio.Future[None]") -> None:
        """Remember whether the backup failed, and tell the user when it starts to fail."""
        error = call.exception()
        if error and self.backup_error is None and self._pane.is_attached:
            show_error(self._pane, f"Unsaved edits cannot be backed up, so save before you quit. {error}")
        self.backup_error = str(error) if error else None

    async def _save(self) -> bool:
        text = self._editor.text
        expected_on_disk = self._original_text
        while self.is_unsaved:
            try:
                await self._helper.submit(edit.save_protocol, self._study_path, text, expected_on_disk)
            except ChangedOnDiskError as conflict:
                if not await self._ask_whether_to_overwrite(conflict):
                    return False
                expected_on_disk = conflict.on_disk
            except UserError as error:
                show_error(self._pane, error)
                return False
            else:
                self._original_text = text
                self._unedited_text = text
                self.changed_on_disk = False
                self.update_backup()
                break
        return True

    async def _ask_whether_to_overwrite(self, conflict: ChangedOnDiskError) -> bool:
        """Show how the file differs from the editor. If the user prefers the file, load it."""
        body = [str(conflict), "", *coloured_diff(conflict.diff)]
        choices = {"m": "save mine over it", "d": "load the one on disk"}
        choice = await self._pane.app.push_screen_wait(Dialog("The file has changed", body, choices))
        if choice == "d":
            self._load(conflict.on_disk)
            self._pane.show_message("Loaded from disk. Ctrl+Z in the editor brings your text back.")
        return choice == "m"

    async def _restore_backup(self) -> None:
        backup = await self._helper.submit(edit.adopt_unsaved_text, self._study_path, self._backup_id)
        if not backup:
            return
        self._has_backup = True
        if backup.text != self._unedited_text:
            self._editor.replace_all(backup.text)
            self.changed_on_disk = backup.base != self._original_text
            self._original_text = backup.base
            when = f"{backup.time.astimezone():%d %b %H:%M}"
            self._pane.show_message(
                f"Your unsaved edits of {when} were restored. In pane 1, s saves them and u drops them."
            )

    def _load(self, disk_text: str | None) -> None:
        """Put the file's text in the editor. After the first time, the user can undo this."""
        if self.loaded.is_set():
            self._editor.replace_all(disk_text or "")
        else:
            self._editor.load_text(disk_text or "")
        self._original_text = disk_text
        self._unedited_text = self._editor.text
        self.changed_on_disk = False
