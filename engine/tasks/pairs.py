"""Pairs of prompts that differ in one respect, for patching."""

import json
import re
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt, ValidationError

from shamrun.engine.core import UserError, decode_utf8, json_documents
from shamrun.engine.tasks.items import Message

MOST_PAIRS = 5000
_MOST_BYTES = 20 * 1024**2
_KEYS = ("clean", "corrupted", "answer", "distractor")
_Value = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, bool) else value)]
_Text = Annotated[str, Field(min_length=1)]


Prompt = _Text | Annotated[tuple[Message, ...], Field(min_length=1)]


class Pair(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    clean: Prompt
    corrupted: Prompt
    answer: _Text
    """What follows the clean prompt."""
    distractor: _Text
    """What would follow the corrupted one."""
    features: dict[str, _Value] = Field(default_factory=dict)
    """The clean prompt's, for a hypothesis to speak of."""
    corrupted_features: dict[str, _Value] = Field(default_factory=dict)
    """Those that differ in the corrupted prompt, which can then be a donor too."""
    positions: dict[str, StrictInt | _Text] = Field(default_factory=dict)
    """A token's index, or text whose last occurrence in the clean prompt ends there."""
    template: str = ""
    line: int = 0
    """Its line in a file."""


def read_pairs(path: Path) -> list[Pair]:
    if not path.is_file():
        raise UserError(f"There is no pairs file at {path}.")
    if path.stat().st_size > _MOST_BYTES:
        raise UserError(f"{path} is larger than 20 MB, the limit for a pairs file.")
    filled = [
        *islice(json_documents(decode_utf8(path.read_bytes(), path), path, unique_keys=True), MOST_PAIRS + 1)
    ]
    if not 2 <= len(filled) <= MOST_PAIRS:
        raise UserError(f"{path} needs from 2 to {MOST_PAIRS:,} pairs, one on each line.")
    pairs = [_pair(fields, f"{path}, line {number}", number) for number, fields in filled]
    first: dict[object, int] = {}
    for pair in pairs:
        if (earlier := first.setdefault(tuple(getattr(pair, key) for key in _KEYS), pair.line)) != pair.line:
            raise UserError(
                f"{path}, line {pair.line}: this repeats line {earlier}, and would count as fresh evidence. "
                "Delete one."
            )
    return pairs


def _pair(fields: Any, where: str, number: int) -> Pair:
    shape = 'Each line is one JSON object: {"clean": …, "corrupted": …, "answer": …, "distractor": …}.'
    if re.search("[\ud800-\udfff]", json.dumps(fields, ensure_ascii=False)):
        raise UserError(f"{where}: a \\u escape stands for half of a character. Write the character itself.")
    if not isinstance(fields, dict):
        raise UserError(f"{where}: this is not a JSON object. {shape}")
    if len(fields) > len(fields := {name.strip().lower(): value for name, value in fields.items()}):
        raise UserError(f"{where}: a key is given twice. Keep one.")
    if absent := [key for key in _KEYS if key not in fields]:
        raise UserError(f'{where}: there is no "{absent[0]}". {shape}')
    try:
        pair = Pair.model_validate(fields | {"line": number})
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        if key not in (*_KEYS, "template"):
            raise UserError(
                f'{where}: "{key}" must be an object of names, each with a text or a number.'
            ) from None
        messages = ', or a list of messages with "role" and "content"' * (key in _KEYS[:2])
        raise UserError(f'{where}: "{key}" must be text that is not empty{messages}.') from None
    if pair.clean == pair.corrupted:
        raise UserError(f"{where}: the two prompts are the same. Change what decides the answer in one.")
    if pair.answer == pair.distractor:
        raise UserError(f"{where}: the answer and the distractor are the same. Change one.")
    text = pair.clean if isinstance(pair.clean, str) else pair.clean[-1].content
    for name, place in pair.positions.items():
        if isinstance(place, str) and place not in text:
            raise UserError(
                f"{where}: the position {name} is at {place!r}, which is not in the clean prompt."
            )
    return pair
