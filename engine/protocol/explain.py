"""Turns the schema's validation errors into sentences that name the mend."""

import difflib
import re
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from shamrun.engine.core import join_names
from shamrun.engine.protocol.document import Location, Problem
from shamrun.engine.protocol.schema import Arm, Protocol, Training
from shamrun.engine.protocol.trl import Trl, why_not

_EXPECTED = {
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "float_parsing": "a number, such as 0.0005 or 5e-4",
    "float_type": "a number, such as 0.0005 or 5e-4",
    "finite_number": "a finite number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "string_type": "text; put quotes around it",
    "string_too_short": "some text",
    "string_pattern_mismatch": "a name of lower-case letters, digits, _ and -, starting with a letter",
    "tuple_type": "a list in square brackets",
    "dict_type": "a section of `name: value` lines",
    "model_type": "a section of `key: value` lines",
    "greater_than": "above {gt}",
    "greater_than_equal": "at least {ge}",
    "less_than": "below {lt}",
    "less_than_equal": "at most {le}",
    "literal_error": "{expected}",
    "too_short": "a list of at least {min_length}",
    "too_long": "a list of at most {max_length}",
}
_OPEN = ("invariants", "chat_options")
"""The sections whose keys are the user's own."""


def explain(error: ValidationError) -> list[Problem]:
    details = error.errors()
    # A misspelt key is also a missing one, and a list whose entries are all faulty is also too short.
    echoes = {(*d["loc"][:-1], _nearest(d["loc"])) for d in details if d["type"] == "extra_forbidden"}
    echoes |= {d["loc"][:k] for d in details for k in range(len(d["loc"]))}
    kept = (d for d in details if d["type"] not in ("missing", "too_short") or d["loc"] not in echoes)
    return [Problem(detail["loc"], _sentence(detail)) for detail in kept]


def sections(section: type[BaseModel] = Protocol, at: str = "") -> Iterator[tuple[str, type[BaseModel]]]:
    """Every section of the schema, with its dotted name."""
    yield at, section
    for name, info in section.model_fields.items():
        if inner := _section_of(info):
            yield from sections(inner, f"{at}.{name}".lstrip("."))


def _sentence(detail: ErrorDetails) -> str:
    location, kind = detail["loc"], detail["type"]
    if kind == "extra_forbidden":
        return _unknown(location)
    location = location[: 1 + next((k for k, key in enumerate(location) if key in _OPEN), len(location))]
    keys = [key for key in location if isinstance(key, str)]
    info = _holder(location).model_fields[keys[-1]]
    example = f"`{keys[-1]}: {info.examples[0]}`" if info.examples else None
    if kind == "missing":
        return f"Missing. {info.description} Add it, as in {example}."
    bounds = {
        key: f"{v:,.10g}" if isinstance(v, int | float) else v for key, v in detail.get("ctx", {}).items()
    }
    expected = f"Must be {_EXPECTED[kind].format(**bounds)}" if kind in _EXPECTED else detail["msg"]
    fix = f"For example: {example}." if example and kind != "literal_error" else info.description
    return f"{expected}, but is {_given(detail['input'])}. {fix}"


def _unknown(location: Location) -> str:
    key, holder = str(location[-1]), _holder(location)
    if re.match(r"\d", key):
        return "Unknown key. If this is part of a number, write it with a decimal point and no commas."
    if ":" in key:
        return "Unknown key. Put a space after the colon."
    if holder in (Trl, Training) and (why := why_not(key)):
        return why
    homes = [at or "the top level" for at, section in sections() if key in section.model_fields]
    if holder is Arm and "training" in homes:
        return "An arm sets only its reward, so that nothing else can differ. Move this under training."
    if nearest := _nearest(location):
        return f"Unknown key. Did you mean {nearest}?"
    if homes:
        return f"Unknown key here. Move it to {join_names(homes, last='or')}."
    return f"Unknown key. Remove it, or use one of {', '.join(holder.model_fields)}."


def _nearest(location: Location) -> str | None:
    matches = difflib.get_close_matches(str(location[-1]).lower(), _holder(location).model_fields, 1, 0.7)
    return matches[0] if matches else None


def _holder(location: Location) -> type[BaseModel]:
    """The section in which the last key of a location stands."""
    return dict(sections())[".".join([key for key in location if isinstance(key, str)][:-1])]


def _section_of(info: FieldInfo) -> type[BaseModel] | None:
    outer = (info.annotation, *get_args(info.annotation))
    candidates = (*outer, *(inner for kind in outer for inner in get_args(kind)))
    return next((c for c in candidates if isinstance(c, type) and issubclass(c, BaseModel)), None)


def _given(value: Any) -> str:
    if value is None or value in ("", [], {}):
        return "empty"
    if isinstance(value, str):
        return repr(value[:60])
    return "a section" if isinstance(value, dict) else "a list"
