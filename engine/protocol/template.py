"""Fills a prompt's template from a row. It goes over the template once, so braces in the data stay text."""

import difflib
import json
import re
import unicodedata
from collections.abc import Callable
from typing import Any

from shamrun.engine.core import UserError, join_names
from shamrun.engine.tasks import Row, WrittenList, WrittenNumber

_FIELD = re.compile(
    r"\{\{(?P<escaped>[^{}]*)\}\}|\{(?P<name>[^\W\d][\w. -]*)(?::(?P<style>json|lines|commas))?\}"
)


def fields_in(template: str) -> list[str]:
    return [match["name"] for match in _FIELD.finditer(template) if match["name"]]


def styles_in(template: str) -> dict[str, str | None]:
    """Each field, with the style after its colon if it has one."""
    return {match["name"]: match["style"] for match in _FIELD.finditer(template) if match["name"]}


def filled(template: str, text_of: Callable[[str, str | None], str]) -> str:
    """``text_of`` is given each field's name and style."""
    return _FIELD.sub(
        lambda match: text_of(match["name"], match["style"]) if match["name"] else f"{{{match['escaped']}}}",
        template,
    )


def path_to(row: Row, name: str) -> list[str]:
    """The keys that lead to a field. It may be in any letter case, and a dot reaches into an object."""
    value: Any = row.columns
    path = []
    for part in [name] if name in value else name.split("."):
        known = {key.strip().casefold(): key for key in value} if isinstance(value, dict) else {}
        if (key := known.get(part.strip().casefold())) is None:
            near = difflib.get_close_matches(part.casefold(), known, 1)
            fix = f"Did you mean {known[near[0]]}?" if near else "Name one of those in the protocol."
            raise UserError(
                f"{row.where} has no field {name}. It has {join_names(known.values(), 12) or 'none'}. {fix}"
            )
        path.append(part if part in value else key)
        value = value[path[-1]]
    return path


def value_of(row: Row, name: str) -> Any:
    value: Any = row.columns
    for key in path_to(row, name):
        value = value[key]
    return value


def has_field(row: Row, name: str) -> bool:
    try:
        return bool(path_to(row, name))
    except UserError:
        return False


def as_text(value: Any) -> str:
    """The same for a value however its file typed it."""
    if value is None or value != value:
        return ""
    if isinstance(value, WrittenNumber | WrittenList):
        return value.text
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return unicodedata.normalize("NFC", str(value)).replace("\r\n", "\n").strip()


def text_for_prompt(row: Row, name: str, style: str | None) -> str:
    """A field as the model reads it. A list or an object is written as JSON only in the style ``json``."""
    value = value_of(row, name)
    if not isinstance(value, list | dict):
        return as_text(value)
    if style == "json":
        return json.dumps(value, ensure_ascii=False, default=str)
    parts = [*value.values()] if isinstance(value, dict) else value
    is_flat = not any(isinstance(part, list | dict) for part in parts)
    are_numbers = isinstance(value, list) and all(isinstance(part, int | float) for part in parts)
    if is_flat and (style or are_numbers):
        keys = [f"{key}: " for key in value] if isinstance(value, dict) else [""] * len(parts)
        return ("\n" if style == "lines" else ", ").join(map(str.__add__, keys, map(as_text, parts)))
    ways = [f"{{{name}:{each}}}" for each in (("lines", "commas", "json") if is_flat else ("json",))]
    if isinstance(value, dict) and value:
        kind, other = "an object", f"or name one of its fields, such as {{{name}.{next(iter(value))}}}"
    else:
        kind, other = "a list", f"or, if it holds the options, set `choices: {name}`"
    raise UserError(
        f"{row.where}: {name} is {kind}. Say how to write it, with {join_names(ways, 3, 'or')}; {other}."
    )
