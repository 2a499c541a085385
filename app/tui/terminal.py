"""Deals with the terminal: pasted text, running the user's editor in it, and noticing that it has closed."""

import os
import select
import shlex
import shutil
import signal
import subprocess
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from textual._xterm_parser import BRACKETED_PASTE_END, BRACKETED_PASTE_START, XTermParser
from textual.app import App
from textual.drivers import linux_driver
from textual.message import Message

from shamrun.engine.core import UserError, escape_control_chars


class _SafePasteParser(XTermParser):
    """An input parser that waits for the end of a paste, and escapes the control characters in it.

    Textual's own parser reads an escape code inside a paste as keys, so a pasted log could freeze a protocol.
    """

    _unfinished_paste = ""

    def feed(self, data: str) -> Iterable[Message]:
        """Parse the next piece of input. Empty ``data`` means that the input has ended."""
        text = self._unfinished_paste + data
        self._unfinished_paste = ""
        while data and BRACKETED_PASTE_START in text:
            before, _, rest = text.partition(BRACKETED_PASTE_START)
            pasted, end_marker, text = rest.partition(BRACKETED_PASTE_END)
            if not end_marker:
                self._unfinished_paste = BRACKETED_PASTE_START + rest
                text = before
                break
            escaped = escape_control_chars(pasted.replace("\r\n", "\n").replace("\r", "\n"))
            yield from super().feed(before + BRACKETED_PASTE_START + escaped + end_marker)
        if text or not data:
            yield from super().feed(text)


def install_safe_paste_parser() -> None:
    """Make Textual treat everything in a paste as text, and none of it as keys."""
    linux_driver.XTermParser = _SafePasteParser  # type: ignore[attr-defined]


def exit_with_terminal() -> None:
    """Start a thread that ends this process as soon as its terminal closes.

    Where no SIGHUP arrives, as under nohup or su, Textual would otherwise poll the closed terminal for ever.
    Nothing needs saving first: edits are backed up as they are typed, and jobs run in other processes.
    """

    def exit_on_hangup() -> None:
        poller = select.poll()
        poller.register(0, 0)  # standard input, with no events: poll always reports a hangup
        poller.poll()
        os._exit(128 + signal.SIGHUP)

    threading.Thread(target=exit_on_hangup, daemon=True).start()


def run_external_editor(app: App[Any], file: Path) -> None:
    """Suspend the app, and open the file in $VISUAL, $EDITOR, nano or vi until that editor exits."""
    editor = (
        os.environ.get("VISUAL") or os.environ.get("EDITOR") or shutil.which("nano") or shutil.which("vi")
    )
    if not editor:
        raise UserError("No editor was found. Set EDITOR, as in `export EDITOR=vim`.")
    previous_handler = signal.signal(signal.SIGINT, lambda *_: None)  # a Ctrl+C is meant for the editor
    try:
        with app.suspend():
            # As in git, the setting is a shell command, and the file's name is quoted.
            status = subprocess.run(f"{editor} {shlex.quote(str(file))}", shell=True, check=False).returncode
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    if status:
        raise UserError(f"The editor, {editor}, ended with status {status}. Check $VISUAL and $EDITOR.")
