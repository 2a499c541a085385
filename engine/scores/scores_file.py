"""Reads and writes scores files: CSV with a row for each arm, seed, step, outcome and item."""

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
    find_table_header,
    join_names,
    unescape_csv_formula,
)
from shamrun.engine.verdict import REQUIRED_COLUMNS

MAX_BYTES = 2 * 1024**3


def _read_bytes(path: Path) -> bytes:
    """Read a file, which may be gzipped, unless it is too large."""
    try:
        with gzip.open(path) if _is_gzipped(path) else path.open("rb") as file:
            # Its size is counted first, so that a small file with a huge content takes no memory.
            size = file.seek(MAX_BYTES + 1) if _is_gzipped(path) else path.stat().st_size
            file.seek(0)
            data = file.read() if size <= MAX_BYTES else None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a complete gzip file ({error}). Copy it again.") from None
    if data is None:
        raise UserError(f"{path} holds more than {MAX_BYTES >> 30} GB, the limit for a scores file.")
    return data


def read_scores(path: Path) -> pd.DataFrame:
    """Read the rows of a scores file as text, indexed by line number. ``judge`` converts their types."""
    data = _read_bytes(path)
    skipped_lines, delimiter, cells = find_table_header(decode_utf8(data, path), REQUIRED_COLUMNS)
    header = [" ".join(cell.split()).lower() for cell in cells]
    if missing := [name for name in REQUIRED_COLUMNS if name not in header]:
        if len(missing) == len(REQUIRED_COLUMNS):
            problem = "is not a scores file"
        else:
            problem = f"has no column {join_names(missing, 6)}"
        raise UserError(f"{path} {problem}. It needs a header row with {', '.join(REQUIRED_COLUMNS)}.")
    try:
        frame = pd.read_csv(
            io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig"),
            sep=delimiter,
            header=None,
            skiprows=skipped_lines,
            dtype="category",
            low_memory=False,  # in chunks, merging their categories would take quadratic time
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise UserError(
            f"{path} is not a table: {str(error).strip()}. "
            f"Put quotes around any cell that contains {delimiter!r}."
        ) from None
    frame = frame.apply(
        lambda column: column.map(lambda cell: unescape_csv_formula(cell).strip()).astype("category")
    )
    line_numbers = pd.Index(frame.index + skipped_lines + 1, name="line")
    frame = frame.set_axis(header, axis="columns").set_axis(line_numbers)
    # Files that were concatenated repeat their header.
    is_header = frame.iloc[:, header.index("step")].map(lambda cell: cell.lower() == "step").astype(bool)
    has_content = (frame != "").any(axis="columns")
    return frame[has_content & ~is_header]


def read_csv_header(path: Path) -> list[str]:
    """Read the cells of a CSV file's first line. The list is empty if the file cannot be read as text."""
    with (
        suppress(OSError, EOFError, UnicodeDecodeError, zlib.error),
        gzip.open(path) if _is_gzipped(path) else path.open("rb") as file,
    ):
        return file.readline(1000).decode().strip().split(",")
    return []


def require_scores_file_name(path: Path) -> None:
    """Raise ``UserError`` unless a scores file can have this path."""
    if not path.name.lower().endswith((".csv", ".csv.gz")):
        raise UserError(f"A scores file is CSV. End the name {path} in .csv or .csv.gz.")
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file to write.")


def write_scores(scores: pd.DataFrame, path: Path) -> None:
    """Write a scores file atomically. Text that a spreadsheet would run as a formula is escaped."""
    text_columns = [name for name in scores.columns if not pd.api.types.is_numeric_dtype(scores[name])]
    escaped = scores.assign(
        **{name: scores[name].astype("category").map(escape_csv_formula, "ignore") for name in text_columns}
    )
    with atomic_path(path) as temporary_path:
        escaped.to_csv(temporary_path, index=False, compression="gzip" if _is_gzipped(path) else None)


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"
