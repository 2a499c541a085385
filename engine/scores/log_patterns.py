"""Finds logs by a pattern, and reads from each path which eval it is."""

import glob
import os
import re
from pathlib import Path

from shamrun.engine.core import UserError, join_names

FIELDS = {"arm": "[^/]+", "seed": r"\d+", "step": r"\d+", "outcome": "[^/]+"}
_WILDCARDS = {"**/": "(?:[^/]+/)*?", "*": "[^/]*?", "?": "[^/]"}
_PIECES = re.compile(r"(\{[^{}/]*\}|\*\*/|\*|\?)")


def find(pattern: str) -> dict[Path, dict[str, str]]:
    """Each file, with the fields that its path gives. A name takes as much as it can, and * as little."""
    if Path(pattern).is_file():
        return {Path(pattern): {}}
    if Path(pattern).is_dir():
        example = Path(pattern, "{arm}/seed{seed}/step{step}/**/samples_{outcome}_*.jsonl")
        raise UserError(f"{pattern} is a folder. Give a log, or a pattern such as '{example}'.")
    wild, exact = "", ""
    for number, piece in enumerate(_PIECES.split(os.path.normpath(os.path.expanduser(pattern)))):  # noqa: PTH111
        name = piece[1:-1].strip().lower()
        if number % 2 == 0:
            wild, exact = wild + glob.escape(piece), exact + re.escape(piece)
        elif piece in _WILDCARDS:
            wild, exact = wild + piece, exact + _WILDCARDS[piece]
        elif name in FIELDS:
            wild += "?*"
            exact += f"(?P={name})" if f"(?P<{name}>" in exact else f"(?P<{name}>{FIELDS[name]})"
        else:
            raise UserError(
                f"A pattern has no {piece}. It can have {join_names(f'{{{name}}}' for name in FIELDS)}."
            )
    if not (names := _files(wild)):
        folder, name = os.path.split(wild)
        deeper = " Some lie deeper: put **/ before the file's name." * bool(
            folder and _files(f"{folder}/*/{name}")
        )
        raise UserError(f"No file matches {pattern}.{deeper}")
    found = {}
    for name in names:
        if not (match := re.fullmatch(exact, name)):
            raise UserError(
                f"{name} nearly matches the pattern. {{seed}} and {{step}} must be whole numbers, and a "
                "field that stands twice must agree. Rename it, or narrow the pattern."
            )
        found[Path(name)] = match.groupdict()
    return found


def _files(wild: str) -> list[str]:
    return sorted(filter(os.path.isfile, glob.glob(wild, recursive=True)))  # noqa: PTH207
