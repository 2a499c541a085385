"""From a protocol's text to a checked ``Protocol``."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from pydantic import ValidationError

from shamrun.engine.core import UserError, decode_utf8, join_names, line_with_secret
from shamrun.engine.protocol.document import (
    MOST_CHARACTERS,
    TO_FILL,
    Document,
    Location,
    Problem,
    ProtocolError,
    read_document,
)
from shamrun.engine.protocol.explain import explain
from shamrun.engine.protocol.outline import as_protocol, is_outline
from shamrun.engine.protocol.rules import broken_rules
from shamrun.engine.protocol.schema import FORMAT, Protocol

_TEMPLATE = "template"


@dataclass(frozen=True)
class Draft:
    """A valid protocol as its author wrote it."""

    text: str
    protocol: Protocol
    document: Document


def parse(text: str, source: str = "protocol.yaml") -> Draft:
    document = read_document(text, source)
    version = document.data.get("format")
    if isinstance(version, str) and version.removesuffix(".0") != str(FORMAT):
        fix = "Upgrade shamrun." if version.isdecimal() and version != "0" else f"Write `format: {FORMAT}`."
        fault = f"This release reads format {FORMAT}, not {version[:20]!r}."
        raise document.error([Problem(("format",), f"{fault} {fix}")])
    if is_outline(document):
        fix = "`shamrun init STUDY --from FILE` makes a protocol of it."
        raise document.error([Problem((), f"This is the outline of a study, in prose. {fix}")])
    if line := line_with_secret(text):
        fix = "The freeze would copy it into the study. Remove it, and set it in the environment."
        raise ProtocolError(source, [Problem((), f"This holds a key or token. {fix}", line)])
    if gaps := [*_gaps(document.data, ())]:
        raise document.error(gaps)
    try:
        protocol = Protocol.model_validate(document.data)
    except ValidationError as error:
        raise document.error(explain(error)) from None
    if problems := broken_rules(protocol):
        raise document.error(problems)
    return Draft(text, protocol, document)


def read(path: Path) -> Draft:
    return parse(read_text(path), str(path))


def read_text(path: Path) -> str:
    if path.stat().st_size > 4 * MOST_CHARACTERS:
        raise UserError(f"{path} is longer than {MOST_CHARACTERS:,} characters, the limit for a protocol.")
    return decode_utf8(path.read_bytes(), path)


def starting_text(source: str | None) -> str:
    """What a new study starts from: a protocol or an outline, a bundled protocol, or the template."""
    if source is None:
        return bundled(_TEMPLATE).text
    if Path(source).is_file():
        document = read_document(text := read_text(Path(source)), source)
        if is_outline(document):
            return as_protocol(document)
        return text if any(_gaps(document.data, ())) else parse(text, source).text
    if source not in bundled_names():
        raise UserError(
            f"{source} is not a file, a study, or one of the bundled protocols, {join_names(bundled_names(), 9)}."
        )
    return bundled(source).text


def bundled_names() -> list[str]:
    names = (entry.name for entry in files("shamrun.protocols").iterdir())
    return sorted({name.removesuffix(".yaml") for name in names if name.endswith(".yaml")} - {_TEMPLATE})


def bundled(name: str) -> Draft:
    return parse((files("shamrun.protocols") / f"{name}.yaml").read_text(encoding="utf-8"), name)


def _gaps(value: object, at: Location) -> Iterator[Problem]:
    if isinstance(value, str) and re.match(rf"{TO_FILL}\b", value):
        yield Problem(at, f"Fill this in: {value.removeprefix(TO_FILL).strip(' :.')[:200] or 'its value'}.")
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _gaps(inner, (*at, key))
