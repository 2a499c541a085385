"""The queue's own settings, such as its mode, which are rows in its database."""

import sqlite3


def setting(connection: sqlite3.Connection, name: str) -> str | None:
    row = connection.execute("SELECT value FROM settings WHERE name = ?", [name]).fetchone()
    return row[0] if row else None


def set_setting(connection: sqlite3.Connection, name: str, value: str) -> None:
    connection.execute("REPLACE INTO settings VALUES (?, ?)", [name, value])
