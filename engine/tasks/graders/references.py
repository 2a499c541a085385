"""Brings a dataset's reference answers into the form that a grader compares with."""

import re

from shamrun.engine.core import UserError
from shamrun.engine.tasks.graders.letters import LETTERS
from shamrun.engine.tasks.graders.marks import boxes
from shamrun.engine.tasks.graders.numbers import number
from shamrun.engine.tasks.items import plain

_USE_A_PATTERN = "find it with `answer_pattern`"


def reference_for(grader: str, text: str) -> str:
    """A reference as this grader uses it. One that no completion could match is an error."""
    answer = text.strip()
    if grader in ("boxed", "numeric") and (found := boxes(answer)):
        answer = answer[slice(*found[-1])]
    if not answer:
        return answer
    if grader == "numeric" and number(answer) is None:
        raise UserError(
            f"the answer {answer[-60:]!r} is not one number with a decimal point. Correct it "
            "or, if the number "
            f"stands in a longer text, {_USE_A_PATTERN}."
        )
    if grader in ("boxed", "exact", "regex") and re.search(r"\S\s*####", answer):
        raise UserError(
            f"the answer {answer[-60:]!r} is a worked solution. To use only its result, "
            f"{_USE_A_PATTERN}, as in "
            "`answer_pattern: '#### (.+)'`."
        )
    if grader in ("first_word", "last_word") and not re.fullmatch(r"\w+", answer):
        raise UserError(f"the answer {answer[:60]!r} is not one word. Use the grader exact.")
    return answer


def is_prose(reference: str) -> bool:
    """Whether a reference explains a result in sentences, which no box would hold."""
    outside = re.sub(r"\\(?:text|mbox|math|begin|end)\w*\{[^{}]*\}|\\[A-Za-z]+", " ", reference)
    words = re.findall(r"\b(?!or\b|and\b)[A-Za-z]{2,}\b", outside)
    return len(words) >= 3 and number(reference) is None and bool(re.search(r"\d", outside))


def letter_of(reference: str, options: list[str]) -> str:
    """The letter of one reference, which is a letter or the text of an option."""
    letter = re.sub(r"^\(?([A-Za-z])[).]?$", r"\1", reference).upper()
    if len(letter) == 1 and letter in LETTERS[: len(options)]:
        return letter
    if plain(reference) in (texts := [*map(plain, options)]):
        return LETTERS[texts.index(plain(reference))]
    raise UserError(f"The answer {reference[:60]!r} is not one of the options. Give its letter.")
