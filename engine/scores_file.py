"""Scores files: CSV with a row for each arm, seed, step, outcome and item."""

import csv
import gzip
import io
import itertools
import re
import zlib
from pathlib import Path

import pandas as pd

from shamrun.engine.errors import UserError
from shamrun.engine.files import decode, staged
from shamrun.engine.verdict.table import COLUMNS
from shamrun.engine.words import listed

MOST_BYTES = 2 * 1024**3
_HEADER_WITHIN = 50
_DELIMITERS = ",;\t|"


def read_scores(path: Path) -> pd.DataFrame:
    """The file's rows as text, indexed by line number. ``judge`` gives them their types."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            data = file.read(MOST_BYTES + 1) if path.stat().st_size <= MOST_BYTES else None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a whole gzip file ({error}). Copy it again.") from None
    if data is None or len(data) > MOST_BYTES:
        raise UserError(f"{path} holds more than {MOST_BYTES >> 30} GB, the limit for a scores file.")
    text = io.StringIO(decode(data, path), newline=None)
    line, delimiter, header = _find_header(text, path)
    text.seek(0)
    try:
        frame = pd.read_csv(
            text,
            sep=delimiter,
            header=None,
            skiprows=line - 1,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise UserError(
            f"{path} is not a table: {str(error).strip()}. Quote any cell that holds {delimiter!r}."
        ) from None
    frame = frame.set_axis(header, axis="columns").set_axis(pd.Index(frame.index + line, name="line"))
    frame = frame.iloc[1:]
    frame = frame[(frame.apply(lambda column: column.str.strip()) != "").any(axis="columns")]
    # A comma in a score can only be a decimal mark, since no score reaches a thousand.
    frame["score"] = frame["score"].replace(",", ".", regex=True)
    return frame


def write_scores(scores: pd.DataFrame, path: Path) -> None:
    with staged(path) as draft:
        scores.to_csv(draft, index=False, compression="gzip" if path.suffix == ".gz" else None)


def _find_header(text: io.StringIO, path: Path) -> tuple[int, str, list[str]]:
    """The header may lie under a title. It shows which delimiter the file uses."""
    nearest: set[str] = set()
    for number, line in enumerate(itertools.islice(text, _HEADER_WITHIN), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            names = [re.sub(r"\s+", " ", cell).strip().lower() for cell in cells]
            if set(COLUMNS) <= set(names):
                return number, delimiter, names
            nearest = max(nearest, set(COLUMNS) & set(names), key=len)
    absent = [name for name in COLUMNS if name not in nearest]
    fault = f"has no column {listed(absent, 6)}" if nearest else "is not a scores file"
    raise UserError(f"{path} {fault}. It needs a header row with {', '.join(COLUMNS)}.")
