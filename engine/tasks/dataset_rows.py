"""A row of a user's dataset, and the limits on a dataset's size. The readers of all formats share these."""

from pathlib import Path
from typing import Any, NamedTuple

from shamrun.engine.core import UserError

MAX_BYTES = 2 * 1024**3
MAX_ROWS = 2_000_000


class DatasetRow(NamedTuple):
    """One row of a dataset, before it is made into an item."""

    where: str
    """The row's location for error messages, such as "train.csv, line 7"."""
    columns: dict[str, Any]


def number_rows(records: list[Any], path: Path) -> list[DatasetRow]:
    """Make rows of the records of a file that has no line numbers. They are numbered from 1."""
    return [DatasetRow(f"{path.name}, row {number}", record) for number, record in enumerate(records, 1)]


def require_row_count(row_count: int, name: str) -> None:
    """Raise ``UserError`` if the dataset with this name has no rows, or too many."""
    if not row_count:
        raise UserError(f"{name} has no rows. Give it one for each item.")
    if row_count > MAX_ROWS:
        raise UserError(
            f"{name} has more than {MAX_ROWS:,} rows, the limit for a dataset. Save a part of it."
        )


def require_byte_limit(size: int, path: Path) -> None:
    """Raise ``UserError`` if a dataset of this many bytes is too large."""
    if size > MAX_BYTES:
        raise UserError(f"{path.name} holds more than {MAX_BYTES >> 30} GB, the limit for a dataset.")
