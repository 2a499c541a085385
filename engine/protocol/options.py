"""Reads the options of a multiple-choice question, and converts its answers to the options' letters."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from shamrun.engine.core import UserError, join_names
from shamrun.engine.protocol.task import Task
from shamrun.engine.protocol.template import as_text, row_field_value, row_has_field
from shamrun.engine.tasks import OPTION_LETTERS, DatasetRow, normalize_text

_MIN_ASSUMED_OPTIONS = 4
"""If the options are already written in the prompt, it is assumed to have at least this many."""
_TEXT_KEYS = ("text", "value", "content", "option", "choices")
_LABEL_KEYS = ("label", "key", "letter", "id")
_LABEL_AND_TEXT = re.compile(r"\(?([A-Za-z]|\d{1,2}) ?(?:\)\s*|[.:]\s+)(.+)", re.DOTALL)
"""Matches "A) Paris", "(a) Paris" or "1. Paris"."""
_LETTER_WITH_PUNCTUATION = re.compile(r"^\(?([A-Za-z])[).]?$")
"""Matches "(A)", "A)" or "A."."""


class ChoiceOptions(NamedTuple):
    """The options of one multiple-choice question."""

    texts: list[str]
    labels: list[str]
    """The dataset's own labels for the options, if it has any. The prompt always uses letters from A."""


_LABELS = "labels"
_LETTERS_WITH_TEXT = "letters with their text"
_ANSWER_FORMATS: dict[str, Callable[[ChoiceOptions], Sequence[object]]] = {
    _LABELS: lambda options: options.labels,
    "letters": lambda options: OPTION_LETTERS[: len(options.texts)],
    "text": lambda options: options.texts,
    _LETTERS_WITH_TEXT: lambda options: [
        f"{letter} {text}" for letter, text in zip(OPTION_LETTERS, options.texts, strict=False)
    ],
    "numbers from 0": lambda options: range(len(options.texts)),
    "numbers from 1": lambda options: range(1, len(options.texts) + 1),
}
"""The ways in which a dataset may write its answers. Each function gives the spelling of every option."""


def read_options(task: Task, row: DatasetRow) -> ChoiceOptions:
    """Read a row's options from the field or fields that ``task.choices`` names."""
    if not task.choices:
        return ChoiceOptions([], [])
    labels: list[Any] = []
    if len(task.choices) > 1:
        values = [row_field_value(row, name) for name in task.choices]
    else:
        values, labels = _read_options_field(row, task.choices[0])
    if any(isinstance(value, list | dict) for value in values):
        raise UserError(f"{row.where}: an option is a list or an object. Write each option as a text.")
    texts = [as_text(value) for value in values]
    while texts and not texts[-1]:
        texts.pop()
    if not 2 <= len(texts) <= len(OPTION_LETTERS):
        raise UserError(f"{row.where} has {len(texts)} options, and needs from 2 to {len(OPTION_LETTERS)}.")
    if labelled := _split_off_labels(texts):
        texts = labelled.texts
        labels = labels or labelled.labels
    return ChoiceOptions(texts, [as_text(label) for label in labels[: len(texts)]])


def _split_off_labels(texts: list[str]) -> ChoiceOptions | None:
    """Separate label and text, if the options start with A, B, C... or with 1, 2, 3..., in that order."""
    matches = [match for match in map(_LABEL_AND_TEXT.fullmatch, texts) if match]
    labels = [match[1].upper() for match in matches]
    letters = list(OPTION_LETTERS[: len(texts)])
    numbers = [str(number) for number in range(1, len(texts) + 1)]
    if labels in (letters, numbers):
        return ChoiceOptions([match[2] for match in matches], labels)
    return None


def _read_options_field(row: DatasetRow, name: str) -> tuple[list[Any], list[Any]]:
    """The options in one field, and their labels if it has any."""
    value = row_field_value(row, name)
    if isinstance(value, dict):
        texts = _first_present(value, _TEXT_KEYS)
        if isinstance(texts, list):  # {"text": ["x", "y"], "label": ["A", "B"]}
            labels = _first_present(value, _LABEL_KEYS)
            return texts, labels if isinstance(labels, list) else []
        by_label = {label: text for label, text in sorted(value.items()) if text is not None}
        if all(len(label) == 1 for label in by_label):  # {"A": "x", "B": "y"}
            return list(by_label.values()), list(by_label)
    elif isinstance(value, list) and value and all(isinstance(option, dict) for option in value):
        # [{"label": "A", "text": "x"}, {"label": "B", "text": "y"}]
        texts = [_first_present(option, _TEXT_KEYS) for option in value]
        if any(text is None for text in texts):
            raise UserError(
                f"{row.where}: each object in {name} needs a field {join_names(_TEXT_KEYS[:4], 4, 'or')}."
            )
        labels = [_first_present(option, _LABEL_KEYS) for option in value]
        return texts, [] if None in labels else labels
    elif isinstance(value, list):  # ["x", "y"], perhaps with a field `label` in the same object
        label_field = f"{name.rpartition('.')[0]}.label"
        labels = row_field_value(row, label_field) if row_has_field(row, label_field) else []
        return value, labels if isinstance(labels, list) else []
    raise UserError(
        f"{row.where}: {name} is not a list of options. Make it a JSON list, or name a field for each option."
    )


def _first_present(mapping: dict[str, Any], keys: Sequence[str]) -> Any:
    """The value of the first of these keys that the mapping has, or ``None``."""
    return next((mapping[key] for key in keys if key in mapping), None)


def answers_as_letters(
    rows: Sequence[DatasetRow], answers: list[list[str]], options: list[ChoiceOptions]
) -> tuple[list[list[str]], list[ChoiceOptions]]:
    """Convert each row's answers to letters. Also return the options, which are assumed if no row has any.

    A dataset may give its answers as labels, letters, the options' text, or numbers. One row can be
    ambiguous, so the format is the one that fits all rows.
    """
    answers = [
        [_LETTER_WITH_PUNCTUATION.sub(r"\1", answer) for answer in row_answers] for row_answers in answers
    ]
    if not any(row_options.texts for row_options in options):
        options = [_assume_options(rows, answers)] * len(rows)
    letters_by_format = {
        answer_format: [
            _to_letters(row_answers, row_options, answer_format)
            for row_options, row_answers in zip(options, answers, strict=True)
        ]
        for answer_format in _ANSWER_FORMATS
    }
    fitting = [name for name, letters in letters_by_format.items() if _count_converted(letters) == len(rows)]
    if not fitting:
        best_letters = max(letters_by_format.values(), key=_count_converted)
        k = next(k for k, letters in enumerate(best_letters) if not all(letters))
        raise UserError(
            f"{rows[k].where}: the answer {answers[k][0][:60]!r} is not one of its options. Give its letter."
        )
    chosen = fitting[0]
    conflicting = [name for name in fitting if letters_by_format[name] != letters_by_format[chosen]]
    if conflicting and chosen != _LABELS:  # the dataset's own labels always win
        raise UserError(
            f"The answers could be the options' {chosen}, or {conflicting[0]}. Give them as letters."
        )
    return letters_by_format[chosen], options


def _assume_options(rows: Sequence[DatasetRow], answers: list[list[str]]) -> ChoiceOptions:
    """Options for prompts that already list their own: the letters up to the last one that is an answer."""
    last_index = max(
        OPTION_LETTERS.find(answer.upper()) if len(answer) == 1 else 0
        for row_answers in answers
        for answer in row_answers
    )
    for row, row_answers in zip(rows, answers, strict=True):
        if not "".join(row_answers).isalpha():
            raise UserError(f"{row.where}: the answer is not a letter. Name the options' field in `choices`.")
    return ChoiceOptions(list(OPTION_LETTERS[: max(last_index + 1, _MIN_ASSUMED_OPTIONS)]), [])


def _to_letters(answers: list[str], options: ChoiceOptions, answer_format: str) -> list[str]:
    """The letter of each of one row's answers, or an empty string where the format does not fit."""
    spellings = [normalize_text(str(spelling)) for spelling in _ANSWER_FORMATS[answer_format](options)]
    if answer_format == _LETTERS_WITH_TEXT:
        answers = [_LABEL_AND_TEXT.sub(r"\1 \2", answer) for answer in answers]
    return [
        OPTION_LETTERS[spellings.index(answer)] if answer in spellings else ""
        for answer in map(normalize_text, answers)
    ]


def _count_converted(letters: list[list[str]]) -> int:
    """The number of rows in which every answer has a letter."""
    return sum(all(row_letters) for row_letters in letters)
