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
_HEADER_WITHIN = 50
_NOT_BLANK = re.compile(r"\S")


def decode_utf8(data: bytes, source: object) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{source}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def find_header(text: str, wanted: Collection[str]) -> tuple[int, str, list[str]]:
    """A table's header may lie under a title. It is the line that names most of the wanted columns.

    Return how many lines come before it, its delimiter, and its cells.
    """
    lines = [line[:10_000] for line in islice(io.StringIO(text[: 1024**2], newline=None), _HEADER_WITHIN)]
    readings = [
        (
            number,
            delimiter,
            [
                cell.strip()
                for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            ],
        )
        for number, line in enumerate(lines or [""])
        for delimiter in ",;\t|"
    ]
    names = {name.casefold() for name in wanted}
    return max(readings, key=lambda found: (len(names & {*map(str.casefold, found[2])}), len(found[2]) > 1))


def json_documents(text: str, source: object, unique_keys: bool = False) -> Iterator[tuple[int, Any]]:
    """Those of JSON Lines, or the one of a JSON file, each with the line on which it starts."""
    line, last, end = 1, 0, 0

    def checked(entries: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(entries)) < len(entries):
            raise UserError(f"{source}, line {line}: a key is given twice. Keep one.")
        return found

    decoder = json.JSONDecoder(object_pairs_hook=checked if unique_keys else None)
    while start := _NOT_BLANK.search(text, end):
        line, last = line + text.count("\n", last, start.start()), start.start()
        try:
            document, end = decoder.raw_decode(text, last)
        except UserError:
            raise
        except (ValueError, RecursionError) as error:
            where, why = (
                getattr(error, "lineno", line),
                getattr(error, "msg", "too deep, or a number too long"),
            )
            raise UserError(
                f"{source}, line {where}: this is not JSON ({why}). Mend it, or save the file again."
            ) from None
        if _is_too_deep(document):
            raise UserError(
                f"{source}, line {line}: this nests more than {MAX_JSON_DEPTH} levels deep, the limit."
            )
        yield line, document


def _is_too_deep(document: Any) -> bool:
    level = [document]
    for _ in range(MAX_JSON_DEPTH + 1):
        holders = [value for value in level if isinstance(value, dict | list)]
        if not holders:
            return False
        level = [
            value for holder in holders for value in (holder.values() if isinstance(holder, dict) else holder)
        ]
    return True
