"""Looks up the fields of a dataset's row, and fills a prompt's template with them.

A template names a field as ``{name}``, or with a style as ``{name:json}``, ``{name:lines}`` or
``{name:commas}``. ``{{name}}`` gives the text ``{name}``. A template is filled in one pass, so braces in
the data stay text.
"""

import difflib
import json
import re
import unicodedata
from collections.abc import Callable
from typing import Any

from shamrun.engine.core import UserError, join_names
from shamrun.engine.tasks import DatasetRow, ListWithText, NumberWithText

_FIELD = re.compile(
    r"\{\{(?P<escaped>[^{}]*)\}\}|\{(?P<name>[^\W\d][\w. -]*)(?::(?P<style>json|lines|commas))?\}"
)


def template_fields(template: str) -> list[str]:
    """The names of the fields in a template, in order."""
    return [match["name"] for match in _FIELD.finditer(template) if match["name"]]


def template_styles(template: str) -> dict[str, str | None]:
    """For each field in a template, the style after its colon, or ``None``."""
    return {match["name"]: match["style"] for match in _FIELD.finditer(template) if match["name"]}


def fill_template(template: str, field_text: Callable[[str, str | None], str]) -> str:
    """Replace each field of a template with ``field_text(name, style)``."""

    def replacement(match: re.Match[str]) -> str:
        if match["name"]:
            return field_text(match["name"], match["style"])
        return "{" + match["escaped"] + "}"

    return _FIELD.sub(replacement, template)


def row_field_path(row: DatasetRow, name: str) -> list[str]:
    """The keys that lead to a row's field. Letter case is ignored, and a dot reaches into an object."""
    value: Any = row.columns
    parts = [name] if name in value else name.split(".")
    path = []
    for part in parts:
        keys = {key.strip().casefold(): key for key in value} if isinstance(value, dict) else {}
        key = keys.get(part.strip().casefold())
        if key is None:
            similar = difflib.get_close_matches(part.casefold(), keys, n=1)
            fix = f"Did you mean {keys[similar[0]]}?" if similar else "Name one of those in the protocol."
            raise UserError(
                f"{row.where} has no field {name}. It has {join_names(keys.values(), 12) or 'none'}. {fix}"
            )
        path.append(part if part in value else key)  # an exact match wins
        value = value[path[-1]]
    return path


def row_field_value(row: DatasetRow, name: str) -> Any:
    """The value of a row's field. Raises ``UserError`` if the row has no such field."""
    value: Any = row.columns
    for key in row_field_path(row, name):
        value = value[key]
    return value


def row_has_field(row: DatasetRow, name: str) -> bool:
    """Whether a row has a field. Letter case is ignored, and a dot reaches into an object."""
    try:
        return bool(row_field_path(row, name))
    except UserError:
        return False


def as_text(value: Any) -> str:
    """Convert a value to text, with the same result whichever file format it was read from."""
    if value is None or value != value:  # only NaN differs from itself
        return ""
    if isinstance(value, NumberWithText | ListWithText):
        return value.text
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return unicodedata.normalize("NFC", str(value)).replace("\r\n", "\n").strip()


def format_field(row: DatasetRow, name: str, style: str | None) -> str:
    """The text of a field in a prompt. An object needs a style, and so does a list, unless of numbers."""
    value = row_field_value(row, name)
    if not isinstance(value, list | dict):
        return as_text(value)
    if style == "json":
        return json.dumps(value, ensure_ascii=False, default=str)
    elements = list(value.values()) if isinstance(value, dict) else value
    is_flat = not any(isinstance(element, list | dict) for element in elements)
    is_number_list = isinstance(value, list) and all(isinstance(element, int | float) for element in value)
    if not (is_flat and (style or is_number_list)):
        raise _missing_style_error(row, name, value, is_flat)
    separator = "\n" if style == "lines" else ", "
    if isinstance(value, dict):
        return separator.join(f"{key}: {as_text(element)}" for key, element in value.items())
    return separator.join(map(as_text, value))


def _missing_style_error(
    row: DatasetRow, name: str, value: list[Any] | dict[str, Any], is_flat: bool
) -> UserError:
    styles = ("lines", "commas", "json") if is_flat else ("json",)
    suggestions = join_names([f"{{{name}:{style}}}" for style in styles], 3, "or")
    if isinstance(value, dict) and value:
        kind = "an object"
        alternative = f"or name one of its fields, such as {{{name}.{next(iter(value))}}}"
    else:
        kind = "a list"
        alternative = f"or, if it holds the options, set `choices: {name}`"
    return UserError(
        f"{row.where}: {name} is {kind}. Say how to write it, with {suggestions}; {alternative}."
    )
