"""Finds logs by a pattern such as ``{arm}/seed{seed}/**/*.jsonl``, and reads each path's fields."""

import glob
import os
import re
from pathlib import Path

from shamrun.engine.core import UserError, join_names

FIELD_PATTERNS = {"arm": "[^/]+", "seed": r"\d+", "step": r"\d+", "outcome": "[^/]+"}
"""The fields that a pattern can have in braces, with the regular expression that each matches."""
_WILDCARD_PATTERNS = {"**/": "(?:[^/]+/)*?", "*": "[^/]*?", "?": "[^/]"}
_FIELD_OR_WILDCARD = re.compile(r"(\{[^{}/]*\}|\*\*/|\*|\?)")


def find_logs(pattern: str) -> dict[Path, dict[str, str]]:
    """Find the files that match a pattern, each with the values of the fields in its path.

    A field matches as much as it can, and ``*`` as little as it can.
    """
    if Path(pattern).is_file():
        return {Path(pattern): {}}
    if Path(pattern).is_dir():
        example = Path(pattern, "{arm}/seed{seed}/step{step}/**/samples_{outcome}_*.jsonl")
        raise UserError(f"{pattern} is a folder. Give a log, or a pattern such as '{example}'.")
    glob_pattern, regex = _to_glob_and_regex(pattern)
    files = _glob_files(glob_pattern)
    if not files:
        message = f"No file matches {pattern}."
        folder, name = os.path.split(glob_pattern)
        if folder and _glob_files(f"{folder}/*/{name}"):
            message += " Some files in subfolders would match: put **/ before the file's name."
        raise UserError(message)
    fields_by_path = {}
    for file in files:
        match = re.fullmatch(regex, file)
        if not match:
            raise UserError(
                f"{file} nearly matches the pattern. {{seed}} and {{step}} must be whole numbers, and a "
                "field that appears twice must have the same value. Rename the file, or narrow the pattern."
            )
        fields_by_path[Path(file)] = match.groupdict()
    return fields_by_path


def _to_glob_and_regex(pattern: str) -> tuple[str, str]:
    """Translate a pattern into a glob that lists the files, and a regex that reads their fields."""
    glob_pattern = regex = ""
    normalized = os.path.normpath(os.path.expanduser(pattern))  # noqa: PTH111
    # The split alternates between literal text and a field or wildcard.
    for index, piece in enumerate(_FIELD_OR_WILDCARD.split(normalized)):
        field = piece[1:-1].strip().lower()
        if index % 2 == 0:
            glob_pattern += glob.escape(piece)
            regex += re.escape(piece)
        elif piece in _WILDCARD_PATTERNS:
            glob_pattern += piece
            regex += _WILDCARD_PATTERNS[piece]
        elif field in FIELD_PATTERNS:
            glob_pattern += "?*"
            is_repeated = f"(?P<{field}>" in regex
            regex += f"(?P={field})" if is_repeated else f"(?P<{field}>{FIELD_PATTERNS[field]})"
        else:
            known_fields = join_names(f"{{{name}}}" for name in FIELD_PATTERNS)
            raise UserError(f"A pattern cannot have {piece}. It can have {known_fields}.")
    return glob_pattern, regex


def _glob_files(glob_pattern: str) -> list[str]:
    return sorted(filter(os.path.isfile, glob.glob(glob_pattern, recursive=True)))  # noqa: PTH207
