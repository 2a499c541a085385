"""Sets values in the text of a protocol, and leaves its comments and layout as they are."""

import math
from collections.abc import Mapping
from typing import Any

import yaml

from shamrun.engine.core import UserError
from shamrun.engine.protocol.document import read_yaml_document
from shamrun.engine.protocol.overrides import nest_dotted, with_overrides


def flow_yaml(value: Any) -> str:
    """A value as one line of YAML, which may also stand inside brackets."""
    text = yaml.safe_dump(
        [value], default_flow_style=True, sort_keys=False, width=math.inf, allow_unicode=True
    )
    return text.strip()[1:-1]


def set_values(text: str, values: Mapping[str, Any]) -> str:
    """The text with these values, which are given by their dotted names."""
    expected = read_yaml_document(text, "protocol.yaml").data
    for name, value in values.items():
        text = _set_value(text, name.split("."), value)
        expected = with_overrides(
            expected, read_yaml_document(flow_yaml(nest_dotted({name: value})), name).data
        )
    try:
        is_right = read_yaml_document(text, "protocol.yaml").data == expected
    except UserError:
        is_right = False
    if not is_right:
        lines = ", ".join(f"`{name}: {flow_yaml(value)}`" for name, value in values.items())
        raise UserError(
            f"The protocol shares these settings through an alias, so set them yourself: {lines}."
        )
    return text


def _set_value(text: str, keys: list[str], value: Any) -> str:
    node: Any = yaml.compose(text.replace("\xa0", " "), Loader=yaml.SafeLoader)
    for depth, key in enumerate(keys):
        entry = next((pair for pair in node.value if pair[0].value == key), None)
        rest = nest_dotted({".".join(keys[depth + 1 :]): value}) if keys[depth + 1 :] else value
        if entry is None:
            return _add_entry(text, node, f"{key}: {flow_yaml(rest)}")
        key_node, node = entry
        if depth == len(keys) - 1 or not isinstance(node, yaml.MappingNode):
            return f"{text[: key_node.end_mark.index]}: {flow_yaml(rest)}{text[_end_of(node) :]}"
    return text


def _add_entry(text: str, mapping: yaml.MappingNode, entry: str) -> str:
    if not mapping.value:
        return f"{text[: mapping.start_mark.index]}{{{entry}}}{text[mapping.end_mark.index :]}"
    end = _end_of(mapping.value[-1][1])
    if mapping.flow_style:
        return f"{text[:end]}, {entry}{text[end:]}"
    newline = "\r\n" if "\r\n" in text else "\n"
    end = text.find(newline, end) if newline in text[end:] else len(text)  # after the line's comment
    return f"{text[:end]}{newline}{' ' * mapping.value[0][0].start_mark.column}{entry}{text[end:]}"


def _end_of(node: yaml.Node) -> int:
    """Where a value ends. The mark of a block is at the next key, after any comments in between."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return _end_of(last[1] if isinstance(node, yaml.MappingNode) else last)
    return int(node.end_mark.index)
