"""Whatever a user or a model wrote reaches the terminal as text, never as markup or escapes."""

from typing import TYPE_CHECKING

from shamrun.engine.core import escape_control_chars

if TYPE_CHECKING:  # `shamrun queue` prints without Rich, and need not wait for it
    from rich.table import Table
    from rich.text import Text

    from shamrun.engine.views import KeyFinding


def plain(value: object, style: str = "") -> "Text":
    from rich.text import Text

    return Text(escape_control_chars(str(value)), style=style)


def one_line(value: object, style: str = "") -> "Text":
    """For a row of a table, where a line break or a tab would move everything after it."""
    text = plain(str(value).replace("\n", "↵").replace("\t", " "), style)
    text.no_wrap, text.overflow = True, "ellipsis"
    return text


def summary_table(lines: "list[KeyFinding]", label_style: str, warning_style: str) -> "Table":
    """A verdict's summary, with its labels in a column."""
    from rich.table import Column, Table

    table = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for label, text, is_warning in lines:
        table.add_row(plain(label, label_style), plain(text, warning_style if is_warning else ""))
    return table
