"""Reads the rows of a CSV or TSV file, and converts its columns of numbers and of lists."""

import ast
import csv
import io
import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from shamrun.engine.core import UserError, find_table_header, join_names
from shamrun.engine.tasks.dataset_rows import MAX_BYTES, MAX_ROWS, DatasetRow, require_row_count

_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d+)?([eE][-+]?\d\d?)?")


class NumberWithText(float):
    """A number that remembers the text of its cell, such as ``2.50``.

    The user's functions see a number, and a prompt shows the text.
    """

    text: str


class ListWithText(list[Any]):
    """A list that remembers the text of its cell, which is JSON or a list as pandas writes it."""

    text: str


def read_csv_rows(
    text: str, path: Path, used_fields: Collection[str], columns: Sequence[str]
) -> list[DatasetRow]:
    """Parse the text of a CSV file.

    ``used_fields`` are the fields that the task refers to. They show which line is the header.
    ``columns`` name the columns if the file has no header.
    """
    csv.field_size_limit(MAX_BYTES - 1)
    skipped_lines, delimiter = _find_table_start(text, path, used_fields, columns)
    lines = islice(io.StringIO(text, newline=None), skipped_lines, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header = list(columns) or [name.strip() for name in next(reader, [])]
        non_blank = ((skipped_lines + reader.line_num, cells) for cells in reader if "".join(cells).strip())
        records = list(islice(non_blank, MAX_ROWS + 1))
    except csv.Error as error:
        line = skipped_lines + reader.line_num
        raise UserError(f"{path.name}, line {line}: {error}. Check its quotes.") from None
    require_row_count(len(records), path.name)
    if repeated_names := [name for name in header if name and header.count(name) > 1]:
        raise UserError(f"{path.name} has more than one column {repeated_names[0]}. Rename one.")

    rows = []
    for line, cells in records:
        if "".join(cells[len(header) :]).strip():
            raise UserError(
                f"{path.name}, line {line} has more cells than there are columns. "
                f"Put quotes around any cell that contains {delimiter!r}."
            )
        if [cell.strip().casefold() for cell in cells] == _casefold_all(header):
            continue  # files that were concatenated repeat their header
        named_cells = {name: cell for name, cell in zip(header, cells, strict=False) if name}
        rows.append(DatasetRow(f"{path.name}, line {line}", named_cells))
    _convert_columns(rows)
    return rows


def _find_table_start(
    text: str, path: Path, used_fields: Collection[str], columns: Sequence[str]
) -> tuple[int, str]:
    """Return the number of lines before the table, and the table's delimiter."""
    skipped_lines, delimiter, header = find_table_header(text, columns or used_fields)
    if columns and _casefold_all(header) != _casefold_all(columns):
        return 0, _find_delimiter_without_header(text, path, len(columns))
    # A name of one letter proves nothing, since a cell such as B may be an answer.
    names = {name.casefold() for name in used_fields if len(name) > 1}
    if not columns and names and text.strip() and names.isdisjoint(_casefold_all(header)):
        expected = join_names(dict.fromkeys(used_fields), 6, "or")
        first_row = join_names((repr(cell[:30]) for cell in header), 8)
        raise UserError(
            f"{path.name} seems to have no header: no line names {expected}. Its first row is {first_row}. "
            "Name its columns in order, as in `columns: [question, answer]`, or use the names that it has."
        )
    return skipped_lines, delimiter


def _find_delimiter_without_header(text: str, path: Path, column_count: int) -> str:
    """Return the first delimiter that splits the first row into enough cells."""
    for delimiter in "\t,;|" if ".tsv" in path.name else ",;\t|":
        reader = csv.reader(io.StringIO(text[: 1024**2], newline=None), delimiter=delimiter)
        first_row = next((cells for cells in reader if any(cells)), [])
        if len(first_row) >= column_count:
            return delimiter
    raise UserError(f"The first row of {path.name} has fewer cells than the {column_count} `columns`.")


def _casefold_all(texts: Sequence[str]) -> list[str]:
    return [text.casefold() for text in texts]


def _convert_columns(rows: list[DatasetRow]) -> None:
    """Convert, in place, each column that holds only numbers or only lists.

    The user's functions then get the same types as they would from a JSON file.
    """
    if not rows:
        return
    for name in rows[0].columns:
        cells = [row.columns.get(name, "").strip() for row in rows]
        if not any(cells):
            continue
        for parse in (_parse_number, _parse_list):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                values = [parse(cell) if cell else None for cell in cells]
                for row, value in zip(rows, values, strict=True):
                    row.columns[name] = value


def _parse_number(cell: str) -> int | float:
    if not _JSON_NUMBER.fullmatch(cell):
        raise ValueError(cell)
    value: int | float = json.loads(cell)
    if repr(value) != cell:
        value = NumberWithText(value)
        value.text = cell
    return value


def _parse_list(cell: str) -> ListWithText:
    if not cell.startswith("["):
        raise ValueError(cell)
    try:
        values = ListWithText(json.loads(cell))
    except ValueError:
        values = ListWithText(ast.literal_eval(cell))
    values.text = cell
    return values
