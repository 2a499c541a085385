"""Scores files: CSV with a row for each arm, seed, step, outcome and item."""

import gzip
import io
import zlib
from contextlib import suppress
from pathlib import Path

import pandas as pd

from shamrun.engine.core import (
    UserError,
    atomic_path,
    decode_utf8,
    escape_csv_formula,
    find_header,
    join_names,
    unescape_csv_formula,
)
from shamrun.engine.verdict import COLUMNS

MOST_BYTES = 2 * 1024**3


def read_scores(path: Path) -> pd.DataFrame:
    """The file's rows as text, indexed by line number. ``judge`` gives them their types."""
    try:
        with gzip.open(path) if _is_packed(path) else path.open("rb") as file:
            # Its size is counted first, so that a small file that unpacks to too much takes no memory.
            size = file.seek(MOST_BYTES + 1) if _is_packed(path) else path.stat().st_size
            file.seek(0)
            data = file.read() if size <= MOST_BYTES else None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a whole gzip file ({error}). Copy it again.") from None
    if data is None:
        raise UserError(f"{path} holds more than {MOST_BYTES >> 30} GB, the limit for a scores file.")
    before, delimiter, cells = find_header(decode_utf8(data, path), COLUMNS)
    line, header = before + 1, [" ".join(cell.split()).lower() for cell in cells]
    if absent := [name for name in COLUMNS if name not in header]:
        fault = (
            f"has no column {join_names(absent, 6)}" if len(absent) < len(COLUMNS) else "is not a scores file"
        )
        raise UserError(f"{path} {fault}. It needs a header row with {', '.join(COLUMNS)}.")
    try:
        frame = pd.read_csv(
            io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig"),
            sep=delimiter,
            header=None,
            skiprows=before,
            dtype="category",
            low_memory=False,  # in chunks, merging their categories would take quadratic time
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise UserError(
            f"{path} is not a table: {str(error).strip()}. Quote any cell that holds {delimiter!r}."
        ) from None
    frame = frame.apply(
        lambda column: column.map(lambda cell: unescape_csv_formula(cell).strip()).astype("category")
    )
    frame = frame.set_axis(header, axis="columns").set_axis(pd.Index(frame.index + line, name="line"))
    # Files that were joined end to end repeat their header.
    is_header = frame.iloc[:, header.index("step")].map(lambda cell: cell.lower() == "step").astype(bool)
    return frame[(frame != "").any(axis="columns") & ~is_header]


def header_of(path: Path) -> list[str]:
    """The cells of a file's first line, or none if it is no text."""
    with (
        suppress(OSError, EOFError, UnicodeDecodeError, zlib.error),
        gzip.open(path) if _is_packed(path) else path.open("rb") as file,
    ):
        return file.readline(1000).decode().strip().split(",")
    return []


def require_scores_name(path: Path) -> None:
    if not path.name.lower().endswith((".csv", ".csv.gz")):
        raise UserError(f"A scores file is CSV. End the name {path} in .csv or .csv.gz.")
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file to write.")


def write_scores(scores: pd.DataFrame, path: Path) -> None:
    texts = [name for name in scores.columns if not pd.api.types.is_numeric_dtype(scores[name])]
    safe = scores.assign(
        **{name: scores[name].astype("category").map(escape_csv_formula, "ignore") for name in texts}
    )
    with atomic_path(path) as draft:
        safe.to_csv(draft, index=False, compression="gzip" if _is_packed(path) else None)


def _is_packed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"
