"""Pairs of prompts that differ in one respect, for activation patching, and the files that hold them."""

import json
import re
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt, ValidationError

from shamrun.engine.core import UserError, decode_utf8, parse_json_documents
from shamrun.engine.tasks.items import Message

MAX_PAIRS = 5000
_MAX_BYTES = 20 * 1024**2
_PROMPT_KEYS = ("clean", "corrupted")
_REQUIRED_KEYS = (*_PROMPT_KEYS, "answer", "distractor")
_FORMAT_HINT = 'Each line is one JSON object: {"clean": …, "corrupted": …, "answer": …, "distractor": …}.'
_FeatureValue = Annotated[
    str, BeforeValidator(lambda value: str(value) if isinstance(value, bool) else value)
]
_NonEmptyText = Annotated[str, Field(min_length=1)]


Prompt = _NonEmptyText | Annotated[tuple[Message, ...], Field(min_length=1)]
"""Plain text, or the messages of a chat."""


class PromptPair(BaseModel):
    """A clean prompt and a corrupted one, with the answer that each of them calls for."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    clean: Prompt
    corrupted: Prompt
    answer: _NonEmptyText
    """The right continuation of the clean prompt."""
    distractor: _NonEmptyText
    """The right continuation of the corrupted prompt."""
    features: dict[str, _FeatureValue] = Field(default_factory=dict)
    """The features of the clean prompt, which a hypothesis can refer to."""
    corrupted_features: dict[str, _FeatureValue] = Field(default_factory=dict)
    """The features that differ in the corrupted prompt. With them, scrubbing can use it as a donor too."""
    positions: dict[str, StrictInt | _NonEmptyText] = Field(default_factory=dict)
    """Each named position: a token's index, or text whose last occurrence in the clean prompt ends there."""
    template: str = ""
    """The name of the prompt's template. Scrubbing takes donors only from the same template."""
    line: int = 0
    """The pair's line number, if it comes from a file."""


def read_pairs(path: Path) -> list[PromptPair]:
    """Read and check a pairs file, which is JSON Lines."""
    if not path.is_file():
        raise UserError(f"There is no pairs file at {path}.")
    if path.stat().st_size > _MAX_BYTES:
        raise UserError(f"{path} is larger than 20 MB, the limit for a pairs file.")
    text = decode_utf8(path.read_bytes(), path)
    documents = list(islice(parse_json_documents(text, path, unique_keys=True), MAX_PAIRS + 1))
    if not 2 <= len(documents) <= MAX_PAIRS:
        raise UserError(f"{path} needs from 2 to {MAX_PAIRS:,} pairs, one on each line.")
    pairs = []
    for line, document in documents:
        location = f"{path}, line {line}"
        pair = _parse_pair(document, location, line)
        _check_pair(pair, location)
        pairs.append(pair)
    _require_distinct(pairs, path)
    return pairs


def _parse_pair(document: Any, location: str, line: int) -> PromptPair:
    if re.search("[\ud800-\udfff]", json.dumps(document, ensure_ascii=False)):
        raise UserError(
            f"{location}: a \\u escape stands for half of a character. Write the character itself."
        )
    if not isinstance(document, dict):
        raise UserError(f"{location}: this is not a JSON object. {_FORMAT_HINT}")
    fields = {name.strip().lower(): value for name, value in document.items()}
    if len(fields) < len(document):
        raise UserError(f"{location}: a key is given twice. Keep one.")
    if missing := [key for key in _REQUIRED_KEYS if key not in fields]:
        raise UserError(f'{location}: there is no "{missing[0]}". {_FORMAT_HINT}')
    try:
        return PromptPair.model_validate(fields | {"line": line})
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        if key in _PROMPT_KEYS:
            expected = 'text that is not empty, or a list of messages with "role" and "content"'
        elif key in (*_REQUIRED_KEYS, "template"):
            expected = "text that is not empty"
        else:
            expected = "an object that maps each name to a text or a number"
        raise UserError(f'{location}: "{key}" must be {expected}.') from None


def _check_pair(pair: PromptPair, location: str) -> None:
    """Raise ``UserError`` if a pair has the right form but cannot be used."""
    if pair.clean == pair.corrupted:
        raise UserError(f"{location}: the two prompts are the same. Change what decides the answer in one.")
    if pair.answer == pair.distractor:
        raise UserError(f"{location}: the answer and the distractor are the same. Change one.")
    text = pair.clean if isinstance(pair.clean, str) else pair.clean[-1].content
    for name, position in pair.positions.items():
        if isinstance(position, str) and position not in text:
            raise UserError(
                f"{location}: the position {name} is at {position!r}, which is not in the clean prompt."
            )


def _require_distinct(pairs: list[PromptPair], path: Path) -> None:
    first_lines: dict[object, int] = {}
    for pair in pairs:
        first_line = first_lines.setdefault(
            (pair.clean, pair.corrupted, pair.answer, pair.distractor), pair.line
        )
        if first_line != pair.line:
            raise UserError(
                f"{path}, line {pair.line}: this repeats line {first_line}, and would count as new evidence. "
                "Delete one."
            )
