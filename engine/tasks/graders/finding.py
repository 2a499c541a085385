"""Finds the answer in a completion. It looks at the reference only to see whether a word is complete.

A hedge offers several answers at once, as in "5 or 6". It is never found as one of them.
"""

import re
from collections.abc import Callable
from fractions import Fraction
from typing import get_args

from shamrun.engine.tasks.graders.comparing import same_text
from shamrun.engine.tasks.graders.letters import find_letter
from shamrun.engine.tasks.graders.marks import (
    ANSWER_STATEMENT,
    FoundAnswer,
    Span,
    find_answer_tags,
    find_boxes,
    last_match_span,
)
from shamrun.engine.tasks.graders.numbers import NumberInText, find_numbers, parse_number
from shamrun.engine.tasks.items import BuiltinGrader, Item

_ANSWER_IS = re.compile(ANSWER_STATEMENT.format(nouns="answer|final_answer"))
_FOUR_HASHES = re.compile(r"(?<!#)#{4}(?!#)[ \t]*")
"""The ``####`` that comes before the result in GSM8K."""
_CORRECTION = re.compile(r"(?i)\b(?:wait|actually|correction|mistake|instead)\b|\bno[,:]")
_MARKUP = re.compile(r"\\(?:text|math)[a-z]*|\\q?quad|\\boxed|\\fbox|\\[,;! ()\[\]]|[$*`{}]")
_OR = re.compile(
    r"(?i)(?P<unit>[^\d\n]{0,40}?)[\s,.;(]*\b(?:or|alternatively|maybe|perhaps|possibly)\b"
    r"(?:[\s,]*\b(?:maybe|perhaps|possibly|else|even|it|the answer|is|could|might|may|also"
    r"|be)\b)*[\s,:]*(?:[a-z] ?= ?)?"
)
"""The text between two alternatives, such as " apples, or maybe ". The first one's unit is in ``unit``."""
_AND = re.compile(r"(?i)[\s,;&/]*(?:and\b)?\s*(?:[a-z](?:_\d)? ?= ?)?")
"""The text between two entries of a list, such as ", and y = "."""


def find_answer(item: Item, completion: str, start: int = 0) -> FoundAnswer | None:
    """Find the answer in a completion, from the index ``start`` on.

    If the item has a pattern, only the pattern's last match is searched.
    """
    finder = _FINDERS.get(item.grader, _find_entire_text)
    if item.pattern is None:
        answer = finder(item, completion[start:])
        return answer.shifted(start) if answer else None
    span = _match_after_thinking(item.pattern, completion, start)
    if span is None:
        return None
    match_start, match_end = span
    text = completion[match_start:match_end]
    if item.grader == "boxed" and not find_boxes(text):
        finder = _find_entire_text
    answer = finder(item, text)
    if answer is None:
        return None
    answer = answer.shifted(match_start)
    if item.grader not in get_args(BuiltinGrader):  # the user's function decides what a part is worth
        return answer._replace(is_final=True)
    if _last_matches_are_hedge(item.pattern, completion[start:]) or _is_followed_by_or(completion, match_end):
        return None
    return answer._replace(is_final=answer.end < len(completion))


def _match_after_thinking(pattern: str, completion: str, start: int) -> Span | None:
    """The part of a pattern's last match that lies after the thinking, which ends at ``start``.

    A pattern may include the thinking tags. So if it fails there, it is tried on the entire completion.
    """
    if span := last_match_span(pattern, completion[start:]):
        return start + span[0], start + span[1]
    if start == 0:
        return None
    span = last_match_span(pattern, completion)
    if span is None or span[1] <= start:
        return None
    return max(start, span[0]), span[1]


def _last_matches_are_hedge(pattern: str, text: str) -> bool:
    """Whether the last two matches of a pattern differ, and are joined by a word such as "or"."""
    matches = [match for match in re.finditer(pattern, text) if match.group()]
    if len(matches) < 2:
        return False
    previous, last = matches[-2:]
    if previous.group().strip() == last.group().strip():
        return False
    return bool(_OR.fullmatch(text[previous.end() : last.start()][:200]))


def _is_followed_by_or(text: str, end: int) -> bool:
    """Whether an alternative follows a match, as when ``Answer: (\\d+)`` matches in "Answer: 5 or 6"."""
    following = text[end : end + 30]
    return bool(re.match(r"[)*]{0,3},? or (?:maybe |perhaps |possibly )?[(*$]{0,3}(?:-?\d|[A-Z])", following))


def _find_entire_text(item: Item, text: str) -> FoundAnswer | None:
    """Take all of the text as the answer, without the white space around it."""
    start = len(text) - len(text.lstrip())
    end = len(text.rstrip())
    if start >= end:
        return None
    is_final = item.grader == "exact" and any(same_text(choice, text[start:end]) for choice in item.choices)
    return FoundAnswer(start, end, text[start:end], is_final)


def _find_first_word(item: Item, text: str) -> FoundAnswer | None:
    match = re.search(r"\w+", text)
    if not match:
        return None
    start, end = match.span()
    is_hedge = re.match(r"\W{0,3}(?:/|,? or )\W{0,3}\w", text[end : end + 20])
    if is_hedge:
        return None
    word = match[0].casefold()
    known_words = [known.casefold() for known in (*item.answers, *item.choices)]
    may_be_incomplete = (
        end == len(text) and word not in known_words and any(known.startswith(word) for known in known_words)
    )
    return FoundAnswer(start, end, match[0], is_final=not may_be_incomplete)


def _find_last_word(_: Item, text: str) -> FoundAnswer | None:
    words = list(re.finditer(r"\w+", text))
    if not words:
        return None
    start, end = words[-1].span()
    is_hedge = re.search(r"\w\W{0,3}(?:/| or )\W{0,3}$", text[max(0, start - 20) : start])
    if is_hedge:
        return None
    return FoundAnswer(start, end, text[start:end], is_final=False)


def _last_adjacent_boxes(text: str) -> list[Span]:
    """The last box, and the boxes before it that only "and", "or" or punctuation separates from it."""
    boxes = find_boxes(text)
    adjacent = boxes[-1:]
    for start, end in reversed(boxes[:-1]):
        next_start, _ = adjacent[0]
        if not _joins_boxes(_MARKUP.sub(" ", text[end:next_start][:200]).strip()):
            break
        adjacent.insert(0, (start, end))
    return adjacent


def _joins_boxes(between: str) -> bool:
    if _AND.fullmatch(between):
        return True
    or_match = _OR.fullmatch(between)
    return or_match is not None and not or_match["unit"].strip()


def _find_boxed(_: Item, text: str) -> FoundAnswer | None:
    """Find the last box. Adjacent boxes are one answer, a list, so a hedge over them matches none."""
    boxes = _last_adjacent_boxes(text)
    if not boxes:
        return None
    contents = [text[start:end].strip() for start, end in boxes]
    # Boxes that repeat a value count once.
    contents_by_value: dict[Fraction | str, str] = {}
    for content in contents:
        value = parse_number(content)
        contents_by_value[content if value is None else value] = content
    distinct_contents = list(contents_by_value.values())
    start, end = boxes[-1]
    if len(distinct_contents) == 1 and parse_number(distinct_contents[0]) is not None:
        numbers = find_numbers(text)
        in_box = [
            index for index, number in enumerate(numbers) if number.start >= start and number.end <= end
        ]
        if in_box and _has_alternative(text, numbers, in_box[0]):
            return None
    return FoundAnswer(start, end, ", ".join(distinct_contents), is_final=True)


def _find_number(item: Item, text: str) -> FoundAnswer | None:
    """Find the number in a box, in answer tags, after ``####`` or "the answer is", or else the last one."""
    if find_boxes(text):
        answer = _find_boxed(item, text)
        return answer if answer and parse_number(answer.text) is not None else None
    if tags := find_answer_tags(text):
        start, end = tags[-1]
        answer = _find_number(item, text[start:end])
        if answer is None or _last_matches_are_hedge(r"(?is)<answer>.*?</answer>", text):
            return None
        return answer.shifted(start)._replace(is_final=True)
    return _find_number_in_prose(text)


def _find_number_in_prose(text: str) -> FoundAnswer | None:
    numbers = find_numbers(text)
    if not numbers:
        return None
    stated = _index_of_stated_number(text, numbers)
    chosen = len(numbers) - 1 if stated is None else stated
    if _has_alternative(text, numbers, chosen):
        return None
    start, end, _ = numbers[chosen]
    if stated is None:
        return FoundAnswer(start, end, text[start:end], is_final=False)
    if _starts_a_list(text, numbers, chosen):
        return None
    sentence_has_ended = bool(re.match(r"[^\n\d]{0,40}(?:\n|\.\s)", text[end : end + 42]))
    return FoundAnswer(start, end, text[start:end], is_final=sentence_has_ended)


def _index_of_stated_number(text: str, numbers: list[NumberInText]) -> int | None:
    """The index of the number after the last ``####`` or "the answer is", unless a correction comes later."""
    for cue in (_FOUR_HASHES, _ANSWER_IS):
        last_cues = list(cue.finditer(text))[-19:]
        for match in reversed(last_cues):
            index = next((i for i, number in enumerate(numbers) if number.end > match.end()), None)
            if index is None:
                continue
            number = numbers[index]
            between = _MARKUP.sub("", text[match.end() : number.start][:200])
            if re.search(r"\w\w|\n\s*\w", between):  # words stand between the cue and the number
                continue
            rest_of_line = text[number.end :].partition("\n")[0]
            if cue is _FOUR_HASHES and re.match(r"[.):]\s+\w|(?:\W+\w+){5}", rest_of_line):
                continue  # a heading in Markdown
            if _CORRECTION.search(text, number.end) and index < len(numbers) - 1:
                return None
            return _index_of_result(text, numbers, index)
    return None


def _index_of_result(text: str, numbers: list[NumberInText], first: int) -> int:
    """The index of the result of a calculation that starts at ``numbers[first]``: the 9 in "5 + 4 = 9"."""
    result = first
    for index in range(first + 1, len(numbers)):
        between = text[numbers[index - 1].end : numbers[index].start][:200]
        # Remove the markup, but keep a star, which may mean "times".
        between = _MARKUP.sub(lambda match: "*" if match[0] == "*" else "", between)
        is_operator = re.fullmatch(
            r"(?:[ \t()+*/x\u00d7÷\u2212=-]|\\times|\\div|\\cdot)*(?: ?[a-z]+ ?= ?)?", between
        )
        if not is_operator:
            break
        if "=" in between:
            result = index
    return result


def _starts_a_list(text: str, numbers: list[NumberInText], index: int) -> bool:
    """Whether ``numbers[index]`` starts a list or a range, as in "5, 6 and 7" or "5 to 7"."""
    if index + 1 == len(numbers) or numbers[index + 1].value == numbers[index].value:
        return False
    between = _MARKUP.sub("", text[numbers[index].end : numbers[index + 1].start][:50])
    return bool(re.fullmatch(r" ?(?:[,;&\u2013-]|,? ?and|to) ?", between))


def _has_alternative(text: str, numbers: list[NumberInText], index: int) -> bool:
    """Whether ``numbers[index]`` forms a hedge with the number before it or the number after it."""
    if index > 0 and _are_alternatives(text, numbers[index - 1], numbers[index]):
        return True
    return index + 1 < len(numbers) and _are_alternatives(text, numbers[index], numbers[index + 1])


def _are_alternatives(text: str, first: NumberInText, second: NumberInText) -> bool:
    """Whether two neighbouring numbers are a hedge, as in "5 or 6" or "between 5 and 6".

    Numbers with different units are not: "90 minutes or 1.5 hours" says one thing twice.
    """
    between = _MARKUP.sub(" ", text[first.end : second.start][:200])
    if between.strip() == "and":
        before = _MARKUP.sub("", text[max(0, first.start - 30) : first.start])
        if before.rstrip().endswith("between"):
            return True
    or_match = _OR.fullmatch(between)
    if not or_match or _are_same_quantity(first.value, second.value):
        return False
    first_unit = _singular_words(or_match["unit"])
    if not first_unit:
        return True
    rest_of_line = _MARKUP.sub(" ", text[second.end : second.end + 60]).partition("\n")[0]
    second_unit = _singular_words(rest_of_line)[: len(first_unit)]
    return len(first_unit) <= 3 and (not second_unit or second_unit == first_unit)


def _singular_words(text: str) -> list[str]:
    """The words and percent signs of a text, in lower case and without a final s."""
    return [word.rstrip("s") for word in re.findall(r"[^\W\d]+|%", text.casefold())]


def _are_same_quantity(first: Fraction | None, second: Fraction | None) -> bool:
    """Whether two values are equal, or one is the other rounded or written as a percentage."""
    if first is None or second is None:
        return False
    if first.denominator == second.denominator == 1:
        return first == second
    return any(abs(first * scale - second) <= abs(second) / 100 for scale in (1, 100, Fraction(1, 100)))


_FINDERS: dict[str, Callable[[Item, str], FoundAnswer | None]] = {
    "first_word": _find_first_word,
    "last_word": _find_last_word,
    "numeric": _find_number,
    "choice": lambda item, text: find_letter(text, item.choices),
    "boxed": _find_boxed,
}
"""How each grader finds its answer. The others take the entire text."""
