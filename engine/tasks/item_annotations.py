"""Derives the features and the named positions of items from their answers and their dataset's columns."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shamrun.engine.tasks.items import ColumnsByItem, Item

ANSWER = "answer"
"""The name of the feature that is the item's answer, and of the position where the prompt has that answer."""
ANSWER_POSITION = "answer_position"
"""The name of the feature that counts the words before the answer in the prompt."""
_RESERVED_NAMES = (ANSWER, ANSWER_POSITION, "all", "end")
_MAX_VALUE_LENGTH = 80
"""A column with longer values holds text such as the question, and not a property of it."""
_MIN_SHARE_WITH_POSITION = 0.5
_UNSPACED = "[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]"
"""The scripts that have no spaces between words: Thai, Lao, Japanese and Chinese."""


class AnnotatedItem(NamedTuple):
    """An item with its features, and the places where their values occur in its prompt."""

    item: Item
    features: dict[str, str]
    spans: dict[str, tuple[int, int]]
    """For each named position: where its text starts and ends in ``question_text(item)``."""


def question_text(item: Item) -> str:
    """The prompt or, for a conversation, the user's last message."""
    if isinstance(item.prompt, str):
        return item.prompt
    return next((message.content for message in reversed(item.prompt) if message.role == "user"), "")


def answer_texts(item: Item) -> tuple[str, ...]:
    """An item's right answers as its prompt would have them. For multiple choice, that is not the letter."""
    if item.grader != "choice" or not item.choices:
        return item.answers
    return tuple(item.choices[ord(letter.upper()) - ord("A")] for letter in item.answers)


def find_occurrences(value: str, text: str) -> list[tuple[int, int]]:
    """The spans at which a text has a value as complete words, in its own letter case or else in any."""
    if not value.strip():
        return []
    value = value.strip()
    before = "" if re.match(_UNSPACED, value[0]) else rf"(?<![^\W{_UNSPACED[1:-1]}])"
    after = "" if re.match(_UNSPACED, value[-1]) else rf"(?![^\W{_UNSPACED[1:-1]}])"
    pattern = before + re.escape(value) + after
    matches = list(re.finditer(pattern, text)) or list(re.finditer(pattern, text, re.IGNORECASE))
    return [match.span() for match in matches]


def annotate_items(items: Sequence[Item], columns: ColumnsByItem) -> list[AnnotatedItem]:
    """Annotate items. All get the same features, but an item lacks a position that its prompt lacks."""
    values_by_column = _short_columns([columns.get(item.id, {}) for item in items])
    values_by_column[ANSWER] = [item.answers[0] if item.answers else "" for item in items]
    texts = [question_text(item) for item in items]
    answers_in_prompt = [next(iter(answer_texts(item)), "") for item in items]
    spans_by_position = dict(_positions(values_by_column | {ANSWER: answers_in_prompt}, texts))
    if ANSWER in spans_by_position:
        values_by_column[ANSWER_POSITION] = [
            str(len(text[: span[0]].split())) if span else ""
            for text, span in zip(texts, spans_by_position[ANSWER], strict=True)
        ]
    # Scrubbing swaps prompts that agree on a feature, so some must agree and some must not.
    names = [name for name, values in values_by_column.items() if 1 < len(set(values)) < len(items)]
    names.sort(key=lambda name: name not in _RESERVED_NAMES)
    return [
        AnnotatedItem(
            item=item,
            features={name: values_by_column[name][index] for name in names},
            spans={name: span for name, spans in spans_by_position.items() if (span := spans[index])},
        )
        for index, item in enumerate(items)
    ]


def _short_columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[str]]:
    """The values of each column that holds short texts or numbers, by a name that a hypothesis can use."""
    flat_rows = [dict(_flatten(row)) for row in rows]
    columns = {}
    for name in Counter(name for row in flat_rows for name in row):
        values = [row.get(name, "") for row in flat_rows]
        if name not in _RESERVED_NAMES and max(map(len, values)) <= _MAX_VALUE_LENGTH:
            columns[name] = values
    return columns


def _flatten(row: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """A row's single values. One inside an object gets a name such as ``extra_info.level``."""
    for key, value in row.items():
        name = prefix + re.sub(r"\W+", "_", key.strip())
        if isinstance(value, dict):
            yield from _flatten(value, f"{name}.")
        elif name and value is not None and not isinstance(value, list):
            yield name, str(value)


def _positions(
    values_by_column: Mapping[str, list[str]], texts: Sequence[str]
) -> Iterator[tuple[str, list[tuple[int, int] | None]]]:
    """Each column's last occurrence in the prompts, and ``first_COLUMN`` if most prompts have it twice."""
    enough = _MIN_SHARE_WITH_POSITION * len(texts)
    for name, values in values_by_column.items():
        found = [find_occurrences(value, text) for value, text in zip(values, texts, strict=True)]
        is_the_question = sum(2 * len(value) > len(text) for value, text in zip(values, texts, strict=True))
        if sum(map(bool, found)) < enough or is_the_question >= enough:
            continue
        yield name, [spans[-1] if spans else None for spans in found]
        if sum(len(spans) > 1 for spans in found) >= enough:
            yield f"first_{name}", [spans[0] if spans else None for spans in found]
