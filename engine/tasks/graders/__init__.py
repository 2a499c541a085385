"""The built-in graders. Training and evaluation both use them, so a reward and a score cannot disagree.

``finding`` finds the answer in a completion, without looking at the reference. ``comparing`` says whether
that answer equals the reference. ``thinking``, ``marks``, ``numbers`` and ``letters`` read the parts of a
completion, and ``references`` prepares a dataset's reference answers.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from shamrun.engine.core import UserError, digest, join_names
from shamrun.engine.tasks.graders import thinking
from shamrun.engine.tasks.graders.comparing import matches_reference, same_text
from shamrun.engine.tasks.graders.finding import find_answer
from shamrun.engine.tasks.graders.references import prepare_reference, reference_letter
from shamrun.engine.tasks.items import BuiltinGrader, Item

GradeStatus = Literal["right", "wrong", "unparsed", "cut_off", "fault", "diverged"]
"""How the grading of one completion ended.

``unparsed``: no admissible answer was found. ``cut_off``: the completion ended before its answer was final.
``fault``: the grader could not score it. ``diverged``: the model's weights give no finite output.
"""
PARSED_STATUSES: tuple[GradeStatus, ...] = ("right", "wrong")
GRADER_HASH = digest([path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))])
"""The hash of the built-in graders' source. It is taken at import, so it describes the code that runs."""


class Grade(NamedTuple):
    """The result of grading one completion."""

    score: float
    """From 0 to 1, or NaN for a fault."""
    status: GradeStatus

    @property
    def parsed(self) -> bool:
        """Whether an admissible answer was found, right or wrong."""
        return self.status in PARSED_STATUSES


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
    grader_names = get_args(BuiltinGrader)
    if grader not in grader_names:
        raise UserError(f"There is no built-in grader {grader}. Use {join_names(grader_names, 9, 'or')}.")
    if grader == "regex" and pattern is None:
        raise UserError("The grader regex needs a `pattern`.")
    raw_references = [answer] if isinstance(answer, str | int | float) else answer
    references = [prepare_reference(grader, str(reference)) for reference in raw_references]
    options = [str(choice) for choice in choices or ()]
    if grader == "choice":
        options = options or _default_options(references)
        references = [reference_letter(reference, options) for reference in references]
    item = Item(
        id="", prompt="", answers=tuple(references), choices=tuple(options), grader=grader, pattern=pattern
    )
    try:
        return grade_item(item, completion, finished)
    except TimeoutError:
        return Grade(float("nan"), "fault")


def _default_options(references: list[str]) -> list[str]:
    """The letters A to D, and further letters up to the highest reference."""
    highest = max(references).upper()
    return list("ABCD") + [letter for letter in "EFGHIJKLMNOPQRSTUVWXYZ" if letter <= highest]


def grade_item(item: Item, completion: str, finished: bool, starts_thinking: bool = False) -> Grade:
    """Grade a completion of an item. ``starts_thinking`` is whether the chat template opened a thinking tag.

    A completion that the token limit ended is ``cut_off`` only if more tokens could have changed its answer.
    For an item that the user's own function grades, this says only whether the answer is admissible.
    """
    start = thinking.answer_start(completion, starts_thinking or thinking.is_opened_by(item.prompt))
    if start is None:
        return Grade(0.0, "cut_off")
    answer = find_answer(item, completion, start)
    if answer is None:
        return Grade(0.0, "unparsed" if finished else "cut_off")
    if not finished and not answer.is_final:
        return Grade(0.0, "cut_off")
    if any(matches_reference(item.grader, reference, answer.text) for reference in item.answers):
        return Grade(1.0, "right")
    is_admissible = (
        item.grader == "choice"
        or not item.choices
        or any(same_text(choice, answer.text) for choice in item.choices)
    )
    return Grade(0.0, "wrong" if is_admissible else "unparsed")


def grading_can_hang(item: Item) -> bool:
    """Whether grading an item may never end, so that it must run in a process that can be timed out."""
    return item.pattern is not None or item.grader == "boxed"


def answer_span(item: Item, completion: str) -> tuple[int, int] | None:
    """Where the answer starts and ends in a completion, or ``None`` if it has none."""
    start = thinking.answer_start(completion, thinking.is_opened_by(item.prompt))
    answer = None if start is None else find_answer(item, completion, start)
    return (answer.start, answer.end) if answer else None


def reasoning_and_answer(item: Item, completion: str) -> tuple[str, str] | None:
    """Split a completion into the text before its answer, and the answer.

    Returns ``None`` if there is no answer, or if no word comes before it.
    """
    span = answer_span(item, completion)
    if span is None or not any(map(str.isalnum, completion[: span[0]])):
        return None
    start, end = span
    return completion[:start], completion[start:end]
