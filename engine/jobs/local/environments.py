"""The environment variables of those who submit jobs.

Any variable may hold a secret, so these never reach the disk. A holder process keeps each set in memory for
as long as a job needs it. The database has only the set's name, which is a salted hash.
"""

import fcntl
import hashlib
import json
import os
import re
import sqlite3
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from shamrun.engine.jobs.local import environment_holder, logout
from shamrun.engine.jobs.local.daemon import variables_outside_jobs
from shamrun.engine.jobs.local.folder import QueueFolder
from shamrun.engine.jobs.local.launch import LaunchSettings, is_stored
from shamrun.engine.jobs.local.settings import set_setting, setting

_OF_THE_LOGIN = re.compile(
    r"(_|(OLD)?PWD|SHLVL|STY|DISPLAY|XAUTHORITY|COLUMNS|LINES|LS_COLORS|COLORTERM|GPG_TTY|MOTD_SHOWN|"
    r"INVOCATION_ID|JOURNAL_STREAM|KRB5CCNAME|DO_NOT_TRACK)$|SSH_|TMUX|(LC_)?TERM|WINDOW|XDG_SESSION_|DBUS_|"
    r"VSCODE_|KMP_"
)
"""These differ between two logins of one user, or are set by libraries. They are no part of a set's name."""
_LAUNCHES_IN_USE = """
WITH RECURSIVE stopped(id) AS (
    SELECT id FROM jobs WHERE state IN ('failed', 'cancelled')
    UNION SELECT job FROM needs JOIN stopped ON need = stopped.id
)
SELECT launch FROM launches WHERE id IN (
    SELECT launch FROM jobs WHERE state = 'running' OR (state = 'queued' AND id NOT IN stopped)
)
"""


def keep(home: QueueFolder, connection: sqlite3.Connection, earlier: str | None = None) -> str:
    """Keep this process's variables in memory, and return their name.

    Those of the set named ``earlier`` that this process lacks are kept with them. So a user can follow a
    study from a new login without taking its API key away.
    """
    variables = variables_outside_jobs((read(home, earlier) or {}) | dict(os.environ))
    if not _holder_pid(home, name := _name(connection, variables)):
        subprocess.run(
            [
                *logout.command_prefix(),
                sys.executable,
                "-I",
                "-S",
                environment_holder.__file__,
                str(home.path),
                name,
            ],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=variables,
            cwd="/",
            start_new_session=True,
            check=False,
        )
    return name


def read(home: QueueFolder, name: str | None) -> dict[str, str] | None:
    """The variables with this name, or ``None`` if they are gone, as after a restart of the machine."""
    with suppress(psutil.Error):
        if name and (pid := _holder_pid(home, name)):
            return psutil.Process(pid).environ()
    return None


def restore_if_same(home: QueueFolder, connection: sqlite3.Connection) -> None:
    """Keep this process's variables if they are exactly a set that jobs need and that is gone."""
    lost = {name for name in _needed(connection) if not _holder_pid(home, name)}
    if lost and _name(connection, os.environ) in lost:
        keep(home, connection)


def release_unused(home: QueueFolder, connection: sqlite3.Connection) -> None:
    """End the holders that no job needs. The caller's write transaction keeps submitters out meanwhile."""
    needed = _needed(connection)
    if home.is_locked("ready") and (ready := setting(connection, "ready")):
        needed.add(LaunchSettings.from_json(ready).variables or "")
    for path in (home.path / "environments").glob("*.*"):
        if path.stem not in needed:
            path.unlink(missing_ok=True)


def _needed(connection: sqlite3.Connection) -> set[str]:
    launches = (LaunchSettings.from_json(text) for (text,) in connection.execute(_LAUNCHES_IN_USE))
    return {launch.variables for launch in launches if launch.variables}


def _name(connection: sqlite3.Connection, variables: Mapping[str, str]) -> str:
    if (salt := setting(connection, "salt")) is None:
        set_setting(connection, "salt", salt := os.urandom(16).hex())
    named = {
        name: value
        for name, value in variables.items()
        if not (_OF_THE_LOGIN.match(name) or is_stored(name, value))
    }
    return _slow_hash(json.dumps(named, sort_keys=True), salt)


@cache
def _slow_hash(text: str, salt: str) -> str:
    """A password hash, so that a weak password among the variables cannot be guessed from it."""
    return hashlib.scrypt(text.encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=12).hex()


def _holder_pid(home: QueueFolder, name: str) -> int | None:
    """Only a live holder has its file locked, so a process id that has been reused is never believed."""
    paths = (home.path / "environments").glob(f"{name}.*")
    return next((int(path.suffix[1:]) for path in paths if _is_locked(path)), None)


def _is_locked(path: Path) -> bool:
    with suppress(FileNotFoundError), path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
