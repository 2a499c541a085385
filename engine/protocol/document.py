"""Reads YAML into plain data that remembers its lines.

Every scalar stays text, and the schema decides its type. That is why ``5e-4`` is a number, while a
revision such as ``1234e56`` or an arm named ``no`` is not mistaken for one, as YAML 1.1 would have it.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from shamrun.engine.core import UserError

Location = tuple[str | int, ...]
MOST_CHARACTERS = 200_000
MOST_VALUES = 10_000
DEEPEST = 16
_MERGE = "tag:yaml.org,2002:merge"
TO_FILL = "TODO"
"""A value that starts with this word is a gap for the user to fill in."""


class Problem(NamedTuple):
    location: Location
    message: str
    line: int = 1

    @property
    def field(self) -> str:
        return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.location).lstrip(".")


class ProtocolError(UserError):
    def __init__(self, source: str, problems: Iterable[Problem]) -> None:
        self.source = source
        self.problems = sorted(problems, key=lambda problem: problem.line)
        lines = [
            f"{source}, line {p.line}: {p.field + ': ' if p.field else ''}{p.message}" for p in self.problems
        ]
        super().__init__("\n".join(lines[:20] + [f"... and {len(lines) - 20} more."] * (len(lines) > 20)))

    def __reduce__(self) -> tuple[Any, ...]:
        return ProtocolError, (self.source, self.problems)


@dataclass
class Document:
    source: str
    data: Any = None
    lines: dict[Location, int] = field(default_factory=dict)

    def error(self, problems: Iterable[Problem]) -> ProtocolError:
        """Each problem takes the line of its field or, where that is absent, of the nearest section."""

        def line(location: Location) -> int:
            return self.lines.get(location) or (line(location[:-1]) if location else 1)

        return ProtocolError(self.source, (p._replace(line=line(p.location)) for p in problems))


def read_document(text: str, source: str, noun: str = "protocol") -> Document:
    def refuse(message: str, line: int = 1) -> ProtocolError:
        return ProtocolError(source, [Problem((), message, line)])

    if len(text) > MOST_CHARACTERS:
        raise refuse(f"This is longer than {MOST_CHARACTERS:,} characters, the limit for a {noun}.")
    too_deep = f"This nests more than {DEEPEST} levels deep, the limit for a {noun}."
    try:
        # Text copied from a web page has no-break spaces, which look like any other.
        root = yaml.compose(text.replace("\xa0", " "), Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        raise refuse(*_syntax(error, text)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise refuse(
            "There is a control character here. Delete it, and save the file as UTF-8.", line
        ) from None
    except RecursionError:
        raise refuse(too_deep) from None
    if not isinstance(root, yaml.MappingNode):
        fix = " `shamrun init` writes one to start from." * (noun == "protocol")
        raise refuse(f"A {noun} is a list of `key: value` lines.{fix}")

    document = Document(source)
    problems: list[Problem] = []
    values = characters = 0

    def plain(node: yaml.Node, location: Location, depth: int) -> Any:
        nonlocal values, characters
        values += 1
        characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if values > MOST_VALUES or characters > MOST_CHARACTERS:
            most = f"{MOST_VALUES:,} values" if values > MOST_VALUES else f"{MOST_CHARACTERS:,} characters"
            raise refuse(f"With its aliases this holds more than {most}, the limit for a {noun}.")
        if depth > DEEPEST:
            raise refuse(too_deep, node.start_mark.line + 1)
        document.lines.setdefault(location, node.start_mark.line + 1)
        if isinstance(node, yaml.ScalarNode):
            if "arguments" in location[:-1] and node.style is None:
                return _typed(node)
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [plain(child, (*location, k), depth + 1) for k, child in enumerate(node.value)]
        inherited: dict[str, Any] = {}
        for child in (child for key, child in node.value if key.tag == _MERGE):
            for parent in child.value if isinstance(child, yaml.SequenceNode) else [child]:
                if not isinstance(parent, yaml.MappingNode):
                    raise refuse(
                        "`<<` takes a section's alias, as in `<<: *task`.", child.start_mark.line + 1
                    )
                inherited = plain(parent, location, depth + 1) | inherited
        mapping = {}
        for key, child in (pair for pair in node.value if pair[0].tag != _MERGE):
            characters += len(key.value)
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise refuse(
                    "A key must be a plain word. Put quotes around a value that starts with {.", line
                )
            here = (*location, key.value)
            if key.value in mapping:
                problems.append(
                    Problem(here, f"Already given on line {document.lines[here]}. Keep one.", line)
                )
            else:
                document.lines[here] = line
                mapping[key.value] = plain(child, here, depth + 1)
        return inherited | mapping

    document.data = plain(root, (), 0)
    if problems:
        raise ProtocolError(source, problems)
    return document


def _typed(node: yaml.ScalarNode) -> Any:
    """A function's argument has no schema, so it is a number or a truth value if it looks like one."""
    if re.fullmatch(r"[-+]?\d{1,100}", node.value):
        return int(node.value)
    if re.fullmatch(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?", node.value):
        return float(node.value)
    if node.tag.endswith(":null"):
        return None
    return {"true": True, "false": False, "none": None}.get(node.value.lower(), node.value)


def _syntax(error: yaml.MarkedYAMLError, text: str) -> tuple[str, int]:
    mark = error.problem_mark
    assert mark is not None
    began = error.context_mark.line + 1 if error.context_mark else mark.line + 1
    if text[mark.index : mark.index + 1] == "\t":
        return "YAML does not allow a tab here. Use spaces.", mark.line + 1
    if text[mark.index :].startswith("```"):
        return (
            "A Markdown fence is not part of the file. Delete the lines that start with ```.",
            mark.line + 1,
        )
    where = f" ({error.context}, from line {began})" if error.context and began != mark.line + 1 else ""
    fix = "Check the indentation and brackets, and put quotes around any text that holds a colon."
    return f"This is not valid YAML: {error.problem}{where}. {fix}", mark.line + 1
