"""Reads the options of a multiple-choice question, and turns its answers into their letters."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from shamrun.engine.core import UserError, join_names
from shamrun.engine.protocol.task import Task
from shamrun.engine.protocol.template import as_text, has_field, value_of
from shamrun.engine.tasks import LETTERS, Row, plain

_FEWEST_OPTIONS = 4
"""Where a prompt has its own options, it is taken to have at least this many."""
_TEXT_KEYS, _LABEL_KEYS = ("text", "value", "content", "option", "choices"), ("label", "key", "letter", "id")
_LABELLED = re.compile(r"\(?([A-Za-z]|\d{1,2}) ?(?:\)\s*|[.:]\s+)(.+)", re.DOTALL)


class Options(NamedTuple):
    """The options of one row."""

    texts: list[str]
    labels: list[str]
    """The row's own names for them, if it has any. The prompt always letters them from A."""


def options_of(task: Task, row: Row) -> Options:
    """From a list of texts or of objects, an object of two lists, an object by label, or a field for each."""
    if not task.choices:
        return Options([], [])
    labels: list[str]
    if len(task.choices) > 1:
        values, labels = [value_of(row, name) for name in task.choices], []
    else:
        values, labels = _in_one_field(row, task.choices[0])
    if any(isinstance(value, list | dict) for value in values):
        raise UserError(f"{row.where}: an option is a list or an object. Write each option as a text.")
    texts = [*map(as_text, values)]
    while texts and not texts[-1]:
        texts.pop()
    if not 2 <= len(texts) <= len(LETTERS):
        raise UserError(f"{row.where} has {len(texts)} options, and needs from 2 to {len(LETTERS)}.")
    parts = [match for text in texts if (match := _LABELLED.fullmatch(text))]
    written = [match[1].upper() for match in parts]
    if written in ([*LETTERS[: len(texts)]], [*map(str, range(1, len(texts) + 1))]):
        texts, labels = [match[2] for match in parts], labels or written
    return Options(texts, [*map(as_text, labels)][: len(texts)])


def _in_one_field(row: Row, name: str) -> tuple[list[Any], list[Any]]:
    value = value_of(row, name)
    if isinstance(value, dict):
        if isinstance(texts := _first_of(value, _TEXT_KEYS), list):
            labels = _first_of(value, _LABEL_KEYS)
            return texts, labels if isinstance(labels, list) else []
        given = {label: text for label, text in sorted(value.items()) if text is not None}
        if all(len(label) == 1 for label in given):
            return [*given.values()], [*given]
    elif isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
        if all(_first_of(each, _TEXT_KEYS) is not None for each in value):
            labels = [_first_of(each, _LABEL_KEYS) for each in value]
            return [_first_of(each, _TEXT_KEYS) for each in value], [] if None in labels else labels
        raise UserError(
            f"{row.where}: each object in {name} needs a field {join_names(_TEXT_KEYS[:4], 4, 'or')}."
        )
    elif isinstance(value, list):
        beside = f"{name.rpartition('.')[0]}.label"
        labels = value_of(row, beside) if has_field(row, beside) else []
        return value, labels if isinstance(labels, list) else []
    raise UserError(
        f"{row.where}: {name} is not a list of options. Make it a JSON list, or name a field for each option."
    )


def _first_of(holder: dict[str, Any], keys: Sequence[str]) -> Any:
    return next((holder[key] for key in keys if key in holder), None)


def as_letters(
    rows: Sequence[Row], answers: list[list[str]], options: list[Options]
) -> tuple[list[list[str]], list[Options]]:
    """Answers may be labels, letters, the options' text, or numbers. All rows together tell which."""
    answers = [[re.sub(r"^\(?([A-Za-z])[).]?$", r"\1", answer) for answer in given] for given in answers]
    if not any(each.texts for each in options):
        last = max(LETTERS.find(a.upper()) if len(a) == 1 else 0 for given in answers for a in given)
        for row, given in zip(rows, answers, strict=True):
            if not "".join(given).isalpha():
                raise UserError(
                    f"{row.where}: the answer is not a letter. Name the options' field in `choices`."
                )
        options = [Options([*LETTERS[: max(last + 1, _FEWEST_OPTIONS)]], [])] * len(rows)
    readings: dict[str, Callable[[Options], Sequence[object]]] = {
        "labels": lambda offered: offered.labels,
        "letters": lambda offered: LETTERS[: len(offered.texts)],
        "text": lambda offered: offered.texts,
        "letters with their text": lambda offered: [
            *map(" ".join, zip(LETTERS, offered.texts, strict=False))
        ],
        "numbers from 0": lambda offered: range(len(offered.texts)),
        "numbers from 1": lambda offered: range(1, len(offered.texts) + 1),
    }
    found: dict[str, list[list[str]]] = {}
    for name, spellings_of in readings.items():
        found[name] = []
        for offered, given in zip(options, answers, strict=True):
            known = [plain(str(each)) for each in spellings_of(offered)]
            said = [
                plain(_LABELLED.sub(r"\1 \2", a) if name == "letters with their text" else a) for a in given
            ]
            found[name].append([LETTERS[known.index(a)] if a in known else "" for a in said])
    complete = {name: letters for name, letters in found.items() if all(map(all, letters))}
    if not complete:
        best = max(found.values(), key=lambda letters: sum(map(all, letters)))
        k = next(k for k, letters in enumerate(best) if not all(letters))
        raise UserError(
            f"{rows[k].where}: the answer {answers[k][0][:60]!r} is not one of its options. Give its letter."
        )
    first, *others = complete
    rival = next((name for name in others if complete[name] != complete[first]), None)
    if rival and first != "labels":
        raise UserError(f"The answers could be the options' {first}, or {rival}. Give them as letters.")
    return complete[first], options
