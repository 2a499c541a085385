"""Runs the installed command on a pseudo-terminal."""

import os
import select
import subprocess
import termios
import time
from contextlib import suppress

import pyte

from support.commands import SHAMRUN

_NOT_INHERITED = ("COLUMNS", "LINES", "COLORTERM")


class Terminal:
    """One run of ``shamrun`` on an emulated terminal. Extra keyword arguments are environment variables."""

    def __init__(self, *arguments, size=(80, 24), hangs_up=True, cwd=None, prefix=(), **extra_env):
        """With ``hangs_up`` false the terminal is not the controlling one, so closing it sends no signal."""
        self._master_fd, slave_fd = os.openpty()
        termios.tcsetwinsize(slave_fd, size[::-1])
        environment = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
        new_session = ["setsid", "--ctty"] if hangs_up else ["setsid"]
        self.process = subprocess.Popen(
            [*new_session, *prefix, SHAMRUN, *arguments],
            stdin=slave_fd,
            stdout=slave_fd,
            stderr=slave_fd,
            cwd=cwd,
            env=environment | {"TERM": "xterm-256color", "LANG": "C.UTF-8"} | extra_env,
        )
        os.close(slave_fd)
        self.raw = b""
        """All the bytes that have been drawn, including escape codes."""
        self.screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self.screen)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.hang_up()

    @property
    def text(self):
        return "\n".join(self.screen.display)

    def send(self, keys):
        os.write(self._master_fd, keys.encode())

    def read(self, seconds):
        """The output that arrives within the time. It is not drawn on the screen."""
        with suppress(OSError):
            if select.select([self._master_fd], [], [], seconds)[0]:
                return os.read(self._master_fd, 1 << 20)
        return b""

    def draw(self, data):
        """Pass output to the emulated screen."""
        self.raw += data
        self._stream.feed(data)

    def until(self, condition, seconds=90):
        """Draw the output until ``condition()`` is true."""
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, f"it never happened; the screen is\n{self.text}"
            self.draw(self.read(0.05))

    def sees(self, *texts):
        """Wait until all of the texts are on the screen."""
        self.until(lambda: all(text in self.text for text in texts))

    def wait_for_exit(self):
        """Draw the remaining output, and return the exit status."""
        deadline = time.monotonic() + 60
        while (data := self.read(0.05)) or self.process.poll() is None:
            assert time.monotonic() < deadline, self.text
            self.draw(data)
        return self.process.returncode

    def hang_up(self):
        """Close the terminal, as when an SSH connection drops."""
        if self._master_fd is not None:
            os.close(self._master_fd)
        self._master_fd = None
