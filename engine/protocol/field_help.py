"""The help for each field of a protocol, and which field is under the cursor in the editor."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, get_args, get_origin

import yaml
from pydantic.fields import FieldInfo

from shamrun.engine.protocol.document import MAX_YAML_CHARACTERS, MAX_YAML_DEPTH
from shamrun.engine.protocol.explain import schema_sections

_BOUND_WORDS = {"gt": "above", "ge": "from", "lt": "below", "le": "up to", "max_length": "length up to"}


@dataclass(frozen=True)
class FieldHelp:
    """What the workbench and docs/fields.md say about one field of a protocol."""

    name: str
    meaning: str
    """The field's description in the schema."""
    default: str
    """``required``, the default value, or empty if ``meaning`` says how the default is worked out."""
    values: list[str]
    """The allowed values, or their bounds."""
    keys: list[str]
    """The keys inside the field, if it is a section."""


def describe_field(name: str, info: FieldInfo) -> FieldHelp:
    """Build the help for a field from pydantic's information about it."""
    default = "required" if info.is_required() else ""
    if isinstance(info.default, str | int | float):
        default = f"`{str(info.default).lower()}`"
    section = dict(schema_sections()).get(name)
    return FieldHelp(
        name=name,
        meaning=info.description or "",
        default=default,
        values=_allowed_values(info),
        keys=list(section.model_fields) if section else [],
    )


def _allowed_values(info: FieldInfo) -> list[str]:
    values = []
    for annotation in (info.annotation, *get_args(info.annotation)):
        if get_origin(annotation) is Literal:
            values += [f"`{value}`" for value in get_args(annotation)]
    for constraint in info.metadata:
        for bound, words in _BOUND_WORDS.items():
            if hasattr(constraint, bound):
                values.append(f"{words} {getattr(constraint, bound):,}")
    return values


def field_help_at(text: str, line: int, column: int) -> FieldHelp:
    """The help for the field at a cursor position in a protocol's text.

    Lines and columns count from 0. The text need not be valid, since it is being typed.
    """
    sections = dict(schema_sections())
    keys = _keys_at(text[:MAX_YAML_CHARACTERS], line, column)
    for depth in range(len(keys), 0, -1):  # the innermost key that the schema knows
        section = sections.get(".".join(keys[: depth - 1]))
        if section and (info := section.model_fields.get(keys[depth - 1])):
            return describe_field(".".join(keys[:depth]), info)
    return FieldHelp(
        name="protocol",
        meaning="What will be run, and what will count as success.",
        default="",
        values=[],
        keys=list(sections[""].model_fields),
    )


@dataclass
class _OpenCollection:
    """A YAML mapping or list that the parser is inside."""

    is_mapping: bool
    key: str | None = None
    """The last key that was read in this mapping."""
    expects_value: bool = False
    """Whether the next node is a value rather than a key."""


def _keys_at(text: str, line: int, column: int) -> list[str]:
    """The keys that lead to the last word before the cursor.

    If the cursor is before the first word of its line, they lead to that word.
    """
    stack: list[_OpenCollection] = []
    keys: list[str] = []
    line_of_keys = -1
    with suppress(yaml.YAMLError):
        for event in yaml.parse(text.replace("\xa0", " "), Loader=yaml.SafeLoader):
            if isinstance(event, yaml.CollectionEndEvent):
                stack.pop()
            if not isinstance(event, yaml.NodeEvent) or event.start_mark is None:
                continue
            start = event.start_mark
            is_past_cursor = (start.line, start.column) > (line, column)
            if start.line > line or (line_of_keys == line and is_past_cursor) or len(stack) > MAX_YAML_DEPTH:
                break
            if stack and stack[-1].is_mapping:
                mapping = stack[-1]
                if not mapping.expects_value:
                    mapping.key = getattr(event, "value", None)
                mapping.expects_value = not mapping.expects_value
            if isinstance(event, yaml.CollectionStartEvent):
                stack.append(_OpenCollection(is_mapping=isinstance(event, yaml.MappingStartEvent)))
            else:
                keys = [collection.key for collection in stack if collection.key]
                line_of_keys = start.line
    return keys
