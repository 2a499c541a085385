"""Finds the answer in a completion. It never looks at the reference, except to see whether a word is whole.

A hedge over several answers is never found as one of them.
"""

import re
from collections.abc import Callable
from fractions import Fraction
from typing import get_args

from shamrun.engine.tasks.graders.comparing import same_text
from shamrun.engine.tasks.graders.letters import find_letter
from shamrun.engine.tasks.graders.marks import STATES_THE_ANSWER, Found, Span, boxes, last_match, tagged
from shamrun.engine.tasks.graders.numbers import Mention, mentions, number
from shamrun.engine.tasks.items import BuiltinGrader, Item

_STATED = re.compile(STATES_THE_ANSWER.format(nouns="answer|final_answer"))
_HASHES = re.compile(r"(?<!#)#{4}(?!#)[ \t]*")
_CORRECTS = re.compile(r"(?i)\b(?:wait|actually|correction|mistake|instead)\b|\bno[,:]")
_LATEX = re.compile(r"\\(?:text|math)[a-z]*|\\q?quad|\\boxed|\\fbox|\\[,;! ()\[\]]|[$*`{}]")
_OR = re.compile(
    r"(?i)(?P<unit>[^\d\n]{0,40}?)[\s,.;(]*\b(?:or|alternatively|maybe|perhaps|possibly)\b"
    r"(?:[\s,]*\b(?:maybe|perhaps|possibly|else|even|it|the answer|is|could|might|may|also"
    r"|be)\b)*[\s,:]*(?:[a-z] ?= ?)?"
)
_AND = re.compile(r"(?i)[\s,;&/]*(?:and\b)?\s*(?:[a-z](?:_\d)? ?= ?)?")


def find_answer(item: Item, completion: str, start: int = 0) -> Found | None:
    """The answer in the completion from ``start`` on. A pattern narrows the search to its last match."""
    if item.pattern is None:
        found = _FINDERS.get(item.grader, _whole)(item, completion[start:])
        return found and found.moved(start)
    if (span := _narrowed(item.pattern, completion, start)) is None:
        return None
    text = completion[slice(*span)]
    finder = _whole if item.grader == "boxed" and not boxes(text) else _FINDERS.get(item.grader, _whole)
    if (found := finder(item, text)) is None:
        return None
    if item.grader not in get_args(BuiltinGrader):  # the user's function decides what a part is worth
        return found.moved(span[0])._replace(is_final=True)
    if _OR.fullmatch(_between_last_matches(item.pattern, completion[start:])) or _is_followed_by_or(
        completion, span[1]
    ):
        return None
    return found.moved(span[0])._replace(is_final=span[0] + found.end < len(completion))


def _narrowed(pattern: str, completion: str, start: int) -> Span | None:
    """A pattern may ask for the thinking's tags too, and then it is matched against the whole completion."""
    if span := last_match(pattern, completion[start:]):
        return start + span[0], start + span[1]
    span = last_match(pattern, completion) if start else None
    return (max(start, span[0]), span[1]) if span and span[1] > start else None


def _between_last_matches(pattern: str, text: str) -> str:
    """What stands between the last two matches, if they differ."""
    matches = [match for match in re.finditer(pattern, text) if match.group()][-2:]
    differ = len(matches) == 2 and matches[0].group().strip() != matches[1].group().strip()
    return text[matches[0].end() : matches[1].start()][:200] if differ else ""


def _is_followed_by_or(text: str, end: int) -> bool:
    """As where ``Answer: (\\d+)`` matches the start of "Answer: 5 or 6"."""
    return bool(
        re.match(
            r"[)*]{0,3},? or (?:maybe |perhaps |possibly )?[(*$]{0,3}(?:-?\d|[A-Z])", text[end : end + 30]
        )
    )


def _whole(item: Item, text: str) -> Found | None:
    start, end = len(text) - len(text.lstrip()), len(text.rstrip())
    if start >= end:
        return None
    is_final = item.grader == "exact" and any(same_text(choice, text[start:end]) for choice in item.choices)
    return Found(start, end, text[start:end], is_final)


def _first_word(item: Item, text: str) -> Found | None:
    word = re.search(r"\w+", text)
    if not word or re.match(r"\W{0,3}(?:/|,? or )\W{0,3}\w", text[word.end() : word.end() + 20]):
        return None
    known, said = [each.casefold() for each in (*item.answers, *item.choices)], word[0].casefold()
    could_grow = word.end() == len(text) and said not in known and any(k.startswith(said) for k in known)
    return Found(*word.span(), word[0], not could_grow)


def _last_word(_: Item, text: str) -> Found | None:
    words = [*re.finditer(r"\w+", text)]
    if not words or re.search(
        r"\w\W{0,3}(?:/| or )\W{0,3}$", text[max(0, words[-1].start() - 20) : words[-1].start()]
    ):
        return None
    return Found(*words[-1].span(), words[-1][0], False)


def _last_boxes(text: str) -> list[Span]:
    """The last box, with those before it that only "and", "or" or punctuation parts from it."""
    found = boxes(text)
    together = found[-1:]
    for earlier in reversed(found[:-1]):
        between = _LATEX.sub(" ", text[earlier[1] : together[0][0]][:200]).strip()
        if not (
            _AND.fullmatch(between) or ((joined := _OR.fullmatch(between)) and not joined["unit"].strip())
        ):
            break
        together.insert(0, earlier)
    return together


def _boxed(_: Item, text: str) -> Found | None:
    """Boxes that stand together are one answer, a list. So a hedge over them matches none of its parts."""
    if not (together := _last_boxes(text)):
        return None
    parts = [*{number(part := text[slice(*span)].strip()) or part: part for span in together}.values()]
    if len(parts) == 1 and number(parts[0]) is not None:
        numbers = mentions(text)
        inside = [
            k
            for k, each in enumerate(numbers)
            if each.start >= together[-1][0] and each.end <= together[-1][1]
        ]
        if inside and _has_alternative(text, numbers, inside[0]):
            return None
    return Found(*together[-1], ", ".join(parts), True)


def _number(item: Item, text: str) -> Found | None:
    """The number in a box, in answer tags, after ``####``, or stated as the answer. Else the last one."""
    if boxes(text):
        found = _boxed(item, text)
        return found if found and number(found.text) is not None else None
    if spans := tagged(text):
        found = _number(item, text[slice(*spans[-1])])
        is_hedge = _OR.fullmatch(_between_last_matches(r"(?is)<answer>.*?</answer>", text))
        return found.moved(spans[-1][0])._replace(is_final=True) if found and not is_hedge else None
    if not (numbers := mentions(text)):
        return None
    announced = _announced(text, numbers)
    chosen = len(numbers) - 1 if announced is None else announced
    start, end, _ = numbers[chosen]
    if _has_alternative(text, numbers, chosen) or (
        announced is not None and _starts_a_list(text, numbers, chosen)
    ):
        return None
    is_final = announced is not None and bool(re.match(r"[^\n\d]{0,40}(?:\n|\.\s)", text[end : end + 42]))
    return Found(start, end, text[start:end], is_final)


def _announced(text: str, numbers: list[Mention]) -> int | None:
    """The number that follows the last ``####`` or "the answer is", unless a correction comes later."""
    for cue in (_HASHES, _STATED):
        for match in [*cue.finditer(text)][:-20:-1]:
            first = next((k for k, each in enumerate(numbers) if each.end > match.end()), None)
            if first is None or re.search(
                r"\w\w|\n\s*\w", _LATEX.sub("", text[match.end() : numbers[first].start][:200])
            ):
                continue
            line = text[numbers[first].end :].partition("\n")[0]
            if cue is _HASHES and re.match(r"[.):]\s+\w|(?:\W+\w+){5}", line):  # a heading in Markdown
                continue
            if _CORRECTS.search(text, numbers[first].end) and first < len(numbers) - 1:
                return None
            return _result_of(text, numbers, first)
    return None


def _result_of(text: str, numbers: list[Mention], first: int) -> int:
    """In "the answer is 5 + 4 = 9" that is the 9."""
    result = first
    for k in range(first + 1, len(numbers)):
        between = _LATEX.sub(lambda m: "*" * (m[0] == "*"), text[numbers[k - 1].end : numbers[k].start][:200])
        if not re.fullmatch(
            r"(?:[ \t()+*/x\u00d7÷\u2212=-]|\\times|\\div|\\cdot)*(?: ?[a-z]+ ?= ?)?", between
        ):
            break
        result = k if "=" in between else result
    return result


def _starts_a_list(text: str, numbers: list[Mention], chosen: int) -> bool:
    """As in "the answer is 5, 6 and 7", or "5 to 7"."""
    if chosen + 1 == len(numbers) or numbers[chosen + 1].value == numbers[chosen].value:
        return False
    between = _LATEX.sub("", text[numbers[chosen].end : numbers[chosen + 1].start][:50])
    return bool(re.fullmatch(r" ?(?:[,;&\u2013-]|,? ?and|to) ?", between))


def _has_alternative(text: str, numbers: list[Mention], chosen: int) -> bool:
    """Whether the number is one side of "5 or 6". "90 minutes or 1.5 hours" says one thing twice."""
    for k in range(max(0, chosen - 1), min(chosen + 1, len(numbers) - 1)):
        first, second = numbers[k : k + 2]
        between = _LATEX.sub(" ", text[first.end : second.start][:200])
        if between.strip() == "and" and _LATEX.sub(
            "", text[max(0, first.start - 30) : first.start]
        ).rstrip().endswith("between"):
            return True
        if (joined := _OR.fullmatch(between)) and not _are_alike(first.value, second.value):
            unit = re.findall(r"[^\W\d]+|%", joined["unit"].casefold())
            other = re.findall(
                r"[^\W\d]+|%",
                _LATEX.sub(" ", text[second.end : second.end + 60]).partition("\n")[0].casefold(),
            )
            if not unit or (
                len(unit) <= 3
                and [word.rstrip("s") for word in other[: len(unit)]]
                in ([], [word.rstrip("s") for word in unit])
            ):
                return True
    return False


def _are_alike(one: Fraction | None, other: Fraction | None) -> bool:
    """Equal, or one is the other rounded or as a percentage."""
    if one is None or other is None:
        return False
    if one.denominator == other.denominator == 1:
        return one == other
    return any(abs(one * scale - other) <= abs(other) / 100 for scale in (1, 100, Fraction(1, 100)))


_FINDERS: dict[str, Callable[[Item, str], Found | None]] = {
    "first_word": _first_word,
    "last_word": _last_word,
    "numeric": _number,
    "choice": lambda item, text: find_letter(text, item.choices),
    "boxed": _boxed,
}
