"""The terminal itself: pasting, lending it to another program, and noticing that it has gone."""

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


class _WholePastes(XTermParser):
    """Textual reads an escape code inside a paste as keys, so that a pasted log could freeze a protocol."""

    _held = ""

    def feed(self, data: str) -> Iterable[Message]:
        text, self._held = self._held + data, ""
        while data and BRACKETED_PASTE_START in text:
            before, _, rest = text.partition(BRACKETED_PASTE_START)
            pasted, ended, text = rest.partition(BRACKETED_PASTE_END)
            if not ended:
                text, self._held = before, BRACKETED_PASTE_START + rest
                break
            safe = escape_control_chars(pasted.replace("\r\n", "\n").replace("\r", "\n"))
            yield from super().feed(before + BRACKETED_PASTE_START + safe + ended)
        if text or not data:
            yield from super().feed(text)


def keep_pastes_whole() -> None:
    linux_driver.XTermParser = _WholePastes  # type: ignore[attr-defined]


def exit_with_terminal() -> None:
    """Where no SIGHUP arrives, as under nohup or su, Textual would spin on the dead terminal for ever.

    Nothing needs saving first: edits were sent away as they were typed, and jobs are not this process's.
    """

    def watch() -> None:
        terminal = select.poll()
        terminal.register(0, 0)  # a hangup is reported without being asked for
        terminal.poll()
        os._exit(128 + signal.SIGHUP)

    threading.Thread(target=watch, daemon=True).start()


def edit_outside(app: App[Any], file: Path) -> None:
    editor = (
        os.environ.get("VISUAL") or os.environ.get("EDITOR") or shutil.which("nano") or shutil.which("vi")
    )
    if not editor:
        raise UserError("No editor was found. Set EDITOR, as in `export EDITOR=vim`.")
    interrupt = signal.signal(signal.SIGINT, lambda *_: None)  # a Ctrl+C is meant for the editor
    try:
        with app.suspend():
            # As git does it: the setting is a shell command, and the file's name is quoted.
            status = subprocess.run(f"{editor} {shlex.quote(str(file))}", shell=True, check=False).returncode
    finally:
        signal.signal(signal.SIGINT, interrupt)
    if status:
        raise UserError(f"The editor, {editor}, ended with status {status}. Check $VISUAL and $EDITOR.")
