"""The queue's SQLite file. It holds no result, so a lost or damaged one is simply begun anew.

Each transaction opens the file afresh, and so notices when it has been deleted. The journal is a
rollback one that keeps its space: unlike a write-ahead log, it works on a full disk and over NFS.
"""

import os
import signal
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TypeVar

from shamrun.engine.core import UserError, open_private
from shamrun.engine.jobs.local.folder import QueueFolder
from shamrun.engine.jobs.local.upgrade import DATABASE_VERSION, database_version, upgrade_queue

T = TypeVar("T")
_RESERVE_BYTES = 2 * 1024**2
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS launches (id INTEGER PRIMARY KEY, launch TEXT NOT NULL UNIQUE);
CREATE TABLE IF NOT EXISTS jobs (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL,
    kind TEXT NOT NULL,
    title TEXT NOT NULL,
    study TEXT,
    function TEXT NOT NULL,
    arguments TEXT NOT NULL,
    launch INTEGER NOT NULL REFERENCES launches,
    memory INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    position INTEGER NOT NULL,
    state TEXT NOT NULL DEFAULT 'queued',
    claim TEXT,  -- names this one stretch of running, since ids start again in a new database
    cancelling INTEGER NOT NULL DEFAULT 0,
    withdrawn INTEGER NOT NULL DEFAULT 0,  -- its submitter no longer wants it, so it is not to be retried
    memory_to_regain INTEGER NOT NULL DEFAULT 0,  -- what was free before another process took some
    waiting INTEGER NOT NULL DEFAULT 0,
    pid INTEGER,
    done INTEGER NOT NULL DEFAULT 0,
    total INTEGER NOT NULL,
    timed_units INTEGER NOT NULL DEFAULT 0,
    timed_seconds REAL NOT NULL DEFAULT 0,
    kills INTEGER NOT NULL DEFAULT 0,
    note TEXT,
    submitted REAL NOT NULL,
    started REAL,
    ended REAL
);
CREATE INDEX IF NOT EXISTS jobs_in_order ON jobs (state, priority, position);
CREATE INDEX IF NOT EXISTS jobs_by_end ON jobs (ended);
CREATE INDEX IF NOT EXISTS jobs_by_key ON jobs (key);
CREATE INDEX IF NOT EXISTS jobs_by_study ON jobs (study, kind);
CREATE TABLE IF NOT EXISTS needs (job INTEGER, need INTEGER, PRIMARY KEY (job, need)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS needed_by ON needs (need);
CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
PRAGMA user_version = {DATABASE_VERSION};
COMMIT;
"""


class UnwritableError(UserError):
    pass


class Database:
    def __init__(self, home: QueueFolder) -> None:
        self.home = home
        self.path = home.path / "queue.sqlite3"
        self._reserve = home.path / "reserve"

    def read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return self._recovering(work, "BEGIN")

    def write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run ``work`` in a transaction, a second time if the first had to be undone."""
        return self._recovering(work, "BEGIN IMMEDIATE")

    def keep_reserve(self) -> None:
        """Hold a little disk space back, for when the database has to grow on a full disk."""
        with suppress(OSError), open_private(self._reserve) as file:
            file.write(os.urandom(max(0, _RESERVE_BYTES - file.tell())))

    def _recovering(self, work: Callable[[sqlite3.Connection], T], begin: str) -> T:
        for _ in range(3):
            inode = self._create()
            try:
                return self._transact(work, begin)
            except sqlite3.DatabaseError as error:
                failure, code = error, error.sqlite_errorcode & 0xFF
                if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                    self._set_aside(inode)
                elif code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
                    self._reserve.unlink(missing_ok=True)
                elif code == sqlite3.SQLITE_BUSY:
                    raise UnwritableError(
                        f"{self.path} is locked. End any suspended shamrun command."
                    ) from error
                elif code != sqlite3.SQLITE_READONLY:  # which is what writing to a deleted file gives
                    raise
        raise UnwritableError(f"The queue cannot write {self.path}: {failure}. Free some space there.")

    def _transact(self, work: Callable[[sqlite3.Connection], T], begin: str) -> T:
        with (
            _ctrl_z_deferred(),
            closing(sqlite3.connect(self.path, timeout=60, isolation_level=None)) as connection,
        ):
            connection.execute("PRAGMA journal_mode = PERSIST")
            version = database_version(connection)
            if version == 0:
                connection.executescript(_SCHEMA)
            elif version < DATABASE_VERSION:
                upgrade_queue(self.home, connection)
            connection.execute(begin)
            result = work(connection)
            connection.execute("COMMIT")
            return result

    def _create(self) -> int:
        """Make the file, if need be, before SQLite would with wider permissions."""
        try:
            return self.path.stat().st_ino
        except FileNotFoundError:
            self.home.make()
            with open_private(self.path) as file:
                return os.fstat(file.fileno()).st_ino

    def _set_aside(self, inode: int) -> None:
        with self.home.lock("repair"), suppress(FileNotFoundError):
            if self.path.stat().st_ino == inode:  # or else another process has begun a new one
                self.path.replace(self.path.with_suffix(".damaged"))


@contextmanager
def _ctrl_z_deferred() -> Iterator[None]:
    """A client that was suspended inside a transaction would hold up the worker until it woke."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    pressed: list[int] = []
    previous = signal.signal(signal.SIGTSTP, lambda number, _: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, previous)
        if pressed:
            signal.raise_signal(signal.SIGTSTP)
