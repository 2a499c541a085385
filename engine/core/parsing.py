"""Parses users' text files: UTF-8, the header of a table, and JSON."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from shamrun.engine.core.errors import UserError

MAX_JSON_DEPTH = 100
_MAX_LINES_TO_HEADER = 50
_DELIMITERS = ",;\t|"
_NOT_BLANK = re.compile(r"\S")


def decode_utf8(data: bytes, source: object) -> str:
    """Decode a file's bytes, dropping any byte order mark. ``source`` names the file in an error."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{source}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def find_table_header(text: str, columns: Collection[str]) -> tuple[int, str, list[str]]:
    """Find a table's header, and return the number of lines before it, its delimiter and its cells.

    A title may come before the header, so the header is the line that names the most of ``columns``.
    """
    first_lines = islice(io.StringIO(text[: 1024**2], newline=None), _MAX_LINES_TO_HEADER)
    lines = [line[:10_000] for line in first_lines]
    candidates = [
        (number, delimiter, _split_cells(line, delimiter))
        for number, line in enumerate(lines or [""])
        for delimiter in _DELIMITERS
    ]
    column_names = {name.casefold() for name in columns}

    def rank(candidate: tuple[int, str, list[str]]) -> tuple[int, bool]:
        _, _, cells = candidate
        matches = column_names & {cell.casefold() for cell in cells}
        return len(matches), len(cells) > 1

    return max(candidates, key=rank)


def _split_cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def parse_json_documents(text: str, source: object, unique_keys: bool = False) -> Iterator[tuple[int, Any]]:
    """Yield each document of a JSON or JSON Lines file, with the number of the line on which it starts.

    ``source`` names the file in an error. With ``unique_keys``, a repeated key in an object is an error.
    """
    line = 1
    start = end = 0  # the position of the latest document in the text

    def dict_with_unique_keys(entries: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(entries)
        if len(mapping) < len(entries):
            raise UserError(f"{source}, line {line}: a key is given twice. Keep one.")
        return mapping

    decoder = json.JSONDecoder(object_pairs_hook=dict_with_unique_keys if unique_keys else None)
    while first_character := _NOT_BLANK.search(text, end):
        line += text.count("\n", start, first_character.start())
        start = first_character.start()
        try:
            document, end = decoder.raw_decode(text, start)
        except UserError:
            raise
        except (ValueError, RecursionError) as error:
            error_line = getattr(error, "lineno", line)
            reason = getattr(error, "msg", "too deep, or a number too long")
            raise UserError(
                f"{source}, line {error_line}: this is not JSON ({reason}). Fix it, or save the file again."
            ) from None
        if _is_too_deep(document):
            raise UserError(
                f"{source}, line {line}: this is nested more than {MAX_JSON_DEPTH} levels deep, which is "
                "the limit."
            )
        yield line, document


def _is_too_deep(document: Any) -> bool:
    level = [document]
    for _ in range(MAX_JSON_DEPTH + 1):
        containers = [value for value in level if isinstance(value, dict | list)]
        if not containers:
            return False
        level = []
        for container in containers:
            level.extend(container.values() if isinstance(container, dict) else container)
    return True
