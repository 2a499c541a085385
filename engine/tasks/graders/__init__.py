"""The built-in graders. Training and evaluation both use them, so a reward and a score cannot disagree.

``finding`` finds the answer in a completion, without looking at the reference. ``comparing`` says whether
that answer is the reference. ``thinking``, ``numbers`` and ``letters`` read the parts of a completion.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from shamrun.engine.core import UserError, digest, join_names
from shamrun.engine.tasks.graders import thinking
from shamrun.engine.tasks.graders.comparing import is_right, same_text
from shamrun.engine.tasks.graders.finding import find_answer
from shamrun.engine.tasks.graders.references import letter_of, reference_for
from shamrun.engine.tasks.items import BuiltinGrader, Item

Status = Literal["right", "wrong", "unparsed", "cut_off", "fault", "diverged"]
PARSED: tuple[Status, ...] = ("right", "wrong")
GRADER_HASH = digest([path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))])
"""Changes whenever the code that grades does. Taken at import, so that it is of the code that runs."""


class Grade(NamedTuple):
    """The result of grading one completion."""

    score: float
    """NaN for a fault."""
    status: Status

    @property
    def parsed(self) -> bool:
        return self.status in PARSED


def grade(
    grader: str,
    completion: str,
    answer: str | float | Sequence[str],
    choices: Sequence[str] | None = None,
    finished: bool = True,
    *,
    pattern: str | None = None,
) -> Grade:
    """Grade one completion as a study would.

    ``answer`` is the reference, or a list of references of which any is right. ``choices`` are the options of
    a multiple-choice question. ``finished`` is false if the token limit ended the completion.
    """
    if grader not in (names := get_args(BuiltinGrader)):
        raise UserError(f"There is no built-in grader {grader}. Use {join_names(names, 9, 'or')}.")
    if grader == "regex" and pattern is None:
        raise UserError("The grader regex needs a `pattern`.")
    given = [answer] if isinstance(answer, str | int | float) else answer
    answers, options = [reference_for(grader, str(each)) for each in given], [*map(str, choices or ())]
    if grader == "choice":
        options = options or [
            *"ABCD",
            *(letter for letter in "EFGHIJKLMNOPQRSTUVWXYZ" if letter <= max(answers).upper()),
        ]
        answers = [letter_of(each, options) for each in answers]
    item = Item(
        id="", prompt="", answers=tuple(answers), choices=tuple(options), grader=grader, pattern=pattern
    )
    try:
        return grade_item(item, completion, finished)
    except TimeoutError:
        return Grade(float("nan"), "fault")


def grade_item(item: Item, completion: str, finished: bool, starts_thinking: bool = False) -> Grade:
    """Grade a completion of an item. ``starts_thinking`` is whether its chat template opened the thinking.

    A completion that the token limit ended is cut off only if more tokens could have changed what is found.
    For an item that the user's own function grades, this says only whether the answer is admissible.
    """
    start = thinking.answer_start(completion, starts_thinking or thinking.is_opened_by(item.prompt))
    if start is None:
        return Grade(0.0, "cut_off")
    if (found := find_answer(item, completion, start)) is None:
        return Grade(0.0, "unparsed" if finished else "cut_off")
    if not finished and not found.is_final:
        return Grade(0.0, "cut_off")
    if any(is_right(item.grader, reference, found.text) for reference in item.answers):
        return Grade(1.0, "right")
    if item.grader == "choice" or not item.choices or any(same_text(c, found.text) for c in item.choices):
        return Grade(0.0, "wrong")
    return Grade(0.0, "unparsed")


def can_hang(item: Item) -> bool:
    """Whether grading has to run where it can be timed out."""
    return item.pattern is not None or item.grader == "boxed"


def reasoning_and_answer(item: Item, completion: str) -> tuple[str, str] | None:
    """What comes before the answer, and the answer. ``None`` if no word comes before it."""
    start = thinking.answer_start(completion, thinking.is_opened_by(item.prompt))
    found = None if start is None else find_answer(item, completion, start)
    if found and any(map(str.isalnum, reasoning := completion[: found.start])):
        return reasoning, completion[found.start : found.end]
    return None
