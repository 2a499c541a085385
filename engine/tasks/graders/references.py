"""Brings a dataset's reference answers into the form that a grader compares with."""

import re

from shamrun.engine.core import UserError
from shamrun.engine.tasks.graders.marks import find_boxes
from shamrun.engine.tasks.graders.numbers import parse_number
from shamrun.engine.tasks.graders.option_mentions import OPTION_LETTERS
from shamrun.engine.tasks.items import normalize_text


def prepare_reference(grader: str, text: str) -> str:
    """Prepare a dataset's reference for a grader. Raises ``UserError`` if no completion could match it."""
    answer = text.strip()
    if grader in ("boxed", "numeric") and (boxes := find_boxes(answer)):
        start, end = boxes[-1]
        answer = answer[start:end]
    if not answer:
        return answer
    if grader == "numeric" and parse_number(answer) is None:
        raise UserError(
            f"the answer {answer[-60:]!r} is not one number. Correct it, with a point before any "
            "decimals. If the number is part of a longer text, find it with `answer_pattern`."
        )
    if grader in ("boxed", "exact", "regex") and re.search(r"\S\s*####", answer):
        raise UserError(
            f"the answer {answer[-60:]!r} is a worked solution. To use only its result, "
            "find it with `answer_pattern`, as in `answer_pattern: '#### (.+)'`."
        )
    if grader in ("first_word", "last_word") and not re.fullmatch(r"\w+", answer):
        raise UserError(f"the answer {answer[:60]!r} is not one word. Use the grader exact.")
    return answer


def is_worked_solution(reference: str) -> bool:
    """Whether a reference explains a result in sentences, which a model would not put in a box."""
    without_latex = re.sub(r"\\(?:text|mbox|math|begin|end)\w*\{[^{}]*\}|\\[A-Za-z]+", " ", reference)
    words = re.findall(r"\b(?!or\b|and\b)[A-Za-z]{2,}\b", without_latex)
    return len(words) >= 3 and parse_number(reference) is None and bool(re.search(r"\d", without_latex))


def reference_letter(reference: str, options: list[str]) -> str:
    """The letter of the option that a reference names, by its letter or by its text."""
    letter = re.sub(r"^\(?([A-Za-z])[).]?$", r"\1", reference).upper()
    if len(letter) == 1 and letter in OPTION_LETTERS[: len(options)]:
        return letter
    option_texts = [normalize_text(option) for option in options]
    if normalize_text(reference) in option_texts:
        return OPTION_LETTERS[option_texts.index(normalize_text(reference))]
    raise UserError(f"The answer {reference[:60]!r} is not one of the options. Give its letter.")
