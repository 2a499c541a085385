"""Reads and validates a protocol from a text, a file, or the protocols that come with shamrun."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from pydantic import ValidationError

from shamrun.engine.core import UserError, decode_utf8, join_names, line_with_secret
from shamrun.engine.protocol.comparators import resolve_comparators
from shamrun.engine.protocol.document import (
    MAX_YAML_CHARACTERS,
    PLACEHOLDER,
    Location,
    Problem,
    ProtocolError,
    YamlDocument,
    read_yaml_document,
)
from shamrun.engine.protocol.explain import explain_validation_error
from shamrun.engine.protocol.outline import is_outline, outline_to_protocol
from shamrun.engine.protocol.rules import check_rules
from shamrun.engine.protocol.schema import PROTOCOL_FORMAT, Protocol

_TEMPLATE = "template"
"""The name of the bundled file that a new study starts from by default."""
_MAX_BYTES_PER_CHARACTER = 4


@dataclass(frozen=True)
class ProtocolDraft:
    """A valid protocol that is not frozen, with the text that its author wrote."""

    text: str
    protocol: Protocol
    document: YamlDocument


def parse_protocol(text: str, source: str = "protocol.yaml") -> ProtocolDraft:
    """Parse and validate a protocol's text. Raises ``ProtocolError``, which calls the file ``source``."""
    document = read_yaml_document(text, source)
    _require_supported_format(document)
    if is_outline(document):
        fix = "Convert it to a protocol with `shamrun init STUDY --from FILE`."
        raise document.error([Problem((), f"This is the outline of a study, in prose. {fix}")])
    if line := line_with_secret(text):
        fix = "The freeze would copy it into the study. Remove it, and set it in the environment."
        raise ProtocolError(source, [Problem((), f"This holds a key or token. {fix}", line)])
    if placeholders := list(_find_placeholders(document.data)):
        raise document.error(placeholders)
    try:
        protocol = Protocol.model_validate(document.data)
    except ValidationError as error:
        raise document.error(explain_validation_error(error)) from None
    protocol = resolve_comparators(protocol, document)
    if problems := check_rules(protocol):
        raise document.error(problems)
    return ProtocolDraft(text, protocol, document)


def read_protocol(path: Path) -> ProtocolDraft:
    """Read and validate a protocol file."""
    return parse_protocol(read_protocol_text(path), str(path))


def read_protocol_text(path: Path) -> str:
    """Read a protocol file without validating it. A file that is too large is refused before it is read."""
    if path.stat().st_size > _MAX_BYTES_PER_CHARACTER * MAX_YAML_CHARACTERS:
        raise UserError(
            f"{path} is longer than {MAX_YAML_CHARACTERS:,} characters, the limit for a protocol."
        )
    return decode_utf8(path.read_bytes(), path)


def initial_protocol_text(source: str | None) -> str:
    """The text of a new study's protocol.

    ``source`` is the path of a protocol or an outline, the name of a bundled protocol, or ``None`` for the
    template.
    """
    if source is None:
        return read_bundled_protocol(_TEMPLATE).text
    if Path(source).is_file():
        text = read_protocol_text(Path(source))
        document = read_yaml_document(text, source)
        if is_outline(document):
            return outline_to_protocol(document)
        if any(_find_placeholders(document.data)):  # it cannot be validated until they are filled in
            return text
        return parse_protocol(text, source).text
    if source not in bundled_protocol_names():
        names = join_names(bundled_protocol_names(), 9)
        raise UserError(f"{source} is not a file, a study, or one of the bundled protocols, {names}.")
    return read_bundled_protocol(source).text


def bundled_protocol_names() -> list[str]:
    """The names of the protocols that come with shamrun, apart from the template."""
    names = (entry.name for entry in files("shamrun.protocols").iterdir())
    return sorted({name.removesuffix(".yaml") for name in names if name.endswith(".yaml")} - {_TEMPLATE})


def read_bundled_protocol(name: str) -> ProtocolDraft:
    """Read one of the protocols that come with shamrun."""
    return parse_protocol((files("shamrun.protocols") / f"{name}.yaml").read_text(encoding="utf-8"), name)


def _require_supported_format(document: YamlDocument) -> None:
    version = document.data.get("format")
    if isinstance(version, str) and version.removesuffix(".0") != str(PROTOCOL_FORMAT):
        is_newer = version.isdecimal() and version != "0"
        fix = "Upgrade shamrun." if is_newer else f"Write `format: {PROTOCOL_FORMAT}`."
        cause = f"This release reads format {PROTOCOL_FORMAT}, not {version[:20]!r}."
        raise document.error([Problem(("format",), f"{cause} {fix}")])


def _find_placeholders(value: object, location: Location = ()) -> Iterator[Problem]:
    """A problem for each value that the user has yet to fill in."""
    if isinstance(value, str) and re.match(rf"{PLACEHOLDER}\b", value):
        hint = value.removeprefix(PLACEHOLDER).strip(" :.")[:200] or "its value"
        yield Problem(location, f"Fill this in: {hint}.")
    elif isinstance(value, dict | list):
        children = value.items() if isinstance(value, dict) else enumerate(value)
        for key, child in children:
            yield from _find_placeholders(child, (*location, key))
