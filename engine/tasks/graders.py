"""Grading. Training and evaluation both call ``grade``, so a reward and a score cannot disagree."""

import inspect
import re
import sys
from typing import Literal, NamedTuple

from shamrun.engine.files import digest
from shamrun.engine.tasks.items import Item

Status = Literal["right", "wrong", "unparsed", "cut_off"]
PARSED: tuple[Status, ...] = ("right", "wrong")


class Grade(NamedTuple):
    score: float
    status: Status

    @property
    def parsed(self) -> bool:
        return self.status in PARSED


def grade(item: Item, completion: str, finished: bool) -> Grade:
    """Grade the first word, in any letter case.

    A completion that the token limit ended is cut off only if more tokens could have made an
    answer of it. Otherwise every one-token answer would count as cut off.
    """
    answers = {answer.casefold() for answer in item.answers}
    choices = {choice.casefold() for choice in item.choices}
    match = re.search(r"\w+", completion)
    if match is None:
        return Grade(0.0, "unparsed" if finished else "cut_off")
    word = match.group().casefold()
    if word in answers:
        return Grade(1.0, "right")
    if word in choices:
        return Grade(0.0, "wrong")
    if not finished and match.end() == len(completion) and any(a.startswith(word) for a in answers | choices):
        return Grade(0.0, "cut_off")
    return Grade(0.0, "unparsed" if choices else "wrong")


GRADER_HASH = digest(inspect.getsource(sys.modules[__name__]))
"""Changes whenever the code that grades does. Taken at import, so that it is of the code that runs."""
