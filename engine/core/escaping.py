"""Escapes the text of users and models, so that a terminal or a spreadsheet shows it as text."""

import re

CONTROL_CHARS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control characters other than tab and newline, marks that reorder text, and lone surrogates."""
_FORMULA = re.compile(r"'*\s*(?![+-]?[\d.]+$)[=+@-]")


def escape_control_chars(text: str) -> str:
    """Replace each control character with its Python escape sequence, so a terminal cannot act on it."""
    return CONTROL_CHARS.sub(lambda match: ascii(match.group())[1:-1], text)


def escape_csv_formula(cell: object) -> str:
    """Put an apostrophe before a cell that starts like a formula, so that a spreadsheet does not run it."""
    return f"'{cell}" if _FORMULA.match(str(cell)) else str(cell)


def unescape_csv_formula(cell: str) -> str:
    """Remove the apostrophe that ``escape_csv_formula`` added."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
