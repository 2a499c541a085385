"""Finds the option that a completion chooses in a multiple-choice question.

It looks for these in turn, and the first kind that is there decides:

1. The last box or pair of answer tags that names an option.
2. The last statement such as "the answer is B", or a last line that is only the letter.
3. "Option B is correct", if no other option is said to be.
4. A letter that opens the completion.
5. The one option that is named at all, as in "(option B)".

A choice that is offered together with another, as in "(B) or (C)", is a hedge and is no answer.
"""

import re
import string
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from shamrun.engine.tasks.graders.marks import STATES_THE_ANSWER, Found, Span, boxes, tagged
from shamrun.engine.tasks.items import plain

LETTERS = string.ascii_uppercase
_OPENING = r"(?:[\s*_`$\"'“(\[{<#\uff08]|\\[(\[,; ]|\\(?:text|math|box)[a-z]*\{){0,14}"
_CLOSING = r"(?:[*_`$\"'”)\]}>\uff09]| ?\\[)\]]| (?=[$})])){0,10}"
_LABEL = re.compile(
    rf"{_OPENING}(?P<noun>(?i:option|choice|answer choice|(?:the )?letter):? {_OPENING})?"
    rf"(?P<letter>[A-Za-z])(?![A-Za-z\d]|['\u2019][a-z])(?P<closing>{_CLOSING})(?P<stop>[.:](?![A-Za-z]\.|\d))?{_CLOSING}"
)
_STATED = re.compile(
    STATES_THE_ANSWER.format(nouns="answer|option|choice|letter|selection|final_answer|answer choice")
    + r"|(?i:\banswers are|\bI(?:'d|'ll| would| will)? (?:choose|pick|select|go with)|^#### )[\s:]{0,4}",
    re.MULTILINE,
)
_IS_CORRECT = re.compile(
    r" is (?:\w+ly )?(?:the )?(?:only )?(?:correct|right|best|answer|most (?:likely|accurate"
    r"|appropriate|suitable))\b"
)
_GOES_ON = re.compile(r" (?:because|since|and|as|which|or|is|for|given|based|here)\b")
_POINTS_TO = re.compile(r"(?i:\b(?:is|be|to|matches|with|choose|select|pick)|:)[ *]{0,4}$")
_ALTERNATIVE = re.compile(
    r"[ \t]{0,3}(?:[,/&+|;]|\(?\\text\{ ?(?:or|and) ?\}|(?i:\(?(?:and/or|or|and)\b))"
    r"(?i:[ ,]{0,3}(?:or|and|else|also|maybe|perhaps|possibly|potentially|even|alternatively)\b){0,3},?"
)
_STARTS_A_REASON = re.compile(
    r"\n|[.!?](?:\s|$)|\b(?i:because|since|as|while|whereas|but|not|than|unlike|although|though|both|where|which|with)\b"
)
_IS_REJECTED = re.compile(
    r"[^.\n]{0,60}?\b(?:(?:is|are) (?:\w+ )?(?:not|wrong|incorrect|false|ruled)|isn't|aren't|cannot)\b"
)
_MIGHT_BE = re.compile(
    r"(?i:\b(?:could|might|may) (?:also|just as well|equally) be|\balternatively,?|\b(?:but|though"
    r"|although|or) it (?:could|might|may) be)"
)
_IS_ALSO = re.compile(
    r" (?:is|(?:could|might|may|would) be|seems) (?:also|equally) (?:correct|right|possible|plausible"
    r"|valid)| (?:could|might|may) also be (?:correct|right)"
)
_LINE_START = re.compile(r"^[^\w\n]{0,6}([A-Z])(?:[.):]|[^\w\n]{0,6}$)", re.MULTILINE)
_CAPITAL = re.compile(r"(?:\b(?:[Oo]ption|[Cc]hoice) \**)?\(?\b[A-Z]\b")


class _Named(NamedTuple):
    """A place where the completion names an option."""

    letter: str
    span: Span
    end: int
    """After its brackets, and after the option's text if that follows."""
    is_marked: bool
    """Whether brackets or the word "option" show that it is a label."""
    has_text: bool = False
    has_stop: bool = False


def find_letter(text: str, options: Sequence[str]) -> Found | None:
    """The chosen option, with its letter as the text to compare."""
    reader = _Reader(text, options)
    kinds = (reader.set_apart, reader.stated, reader.called_correct, reader.leading, reader.only_one_named)
    for kind in kinds:
        if named := kind():
            if reader.is_hedged(named):
                return None
            return Found(*named[-1].span, named[-1].letter, is_final=kind != reader.only_one_named)
    return None


class _Reader:
    """Each kind of search returns the places that count. They make a hedge unless they all agree."""

    def __init__(self, text: str, options: Sequence[str]) -> None:
        self._text, self._options = text, dict(zip(LETTERS, map(_bare, options), strict=False))
        lines = pairwise(match.start(1) for match in _LINE_START.finditer(text))
        self._in_a_list = {
            at for pair in lines if ord(text[pair[1]]) == ord(text[pair[0]]) + 1 for at in pair
        }

    def set_apart(self) -> list[_Named]:
        spans = sorted([*boxes(self._text), *tagged(self._text)])
        named = (self._named_at(start, end) or self._inside(start, end) for start, end in spans)
        return self._last_ones([each for each in named if each])

    def stated(self) -> list[_Named]:
        named = [self._named_at(match.end()) for match in _STATED.finditer(self._text)]
        lines = [*re.finditer(r"\S[^\n]*", self._text)]
        while lines and (alone := self._alone_in(*lines.pop().span())):
            named.append(alone)
        found = {each.span: each for each in named if each and each.span[0] not in self._in_a_list}
        return self._last_ones([found[span] for span in sorted(found)])

    def called_correct(self) -> list[_Named]:
        return [each for each in self._capitals() if _IS_CORRECT.match(self._text, each.end)]

    def leading(self) -> list[_Named]:
        named = self._named_at(0)
        if not named or named.span[0] in self._in_a_list:
            return []
        rest = self._text[named.end :].partition("\n")[0]
        if self._text[named.span[0]].islower() and not named.has_text and len(rest.split()) > 3:
            return []  # "(a) The first part of the question…"
        is_label = named.has_text or named.has_stop or self._text[named.span[1] : named.end].strip(" '\"")
        if is_label and re.match(r" (?:is|are|would|does|can)\b", rest):  # it is discussed, and not chosen
            return []
        return [named] if is_label or re.match(r"\s*$|,|\s[-\u2013\u2014(]|\sbecause", rest) else []

    def only_one_named(self) -> list[_Named]:
        def is_label(each: _Named) -> bool:
            before = self._text[max(0, each.span[0] - 300) : each.span[0]].rstrip("(*")
            is_option = before.rstrip("( *").casefold().endswith(("option", "choice"))
            follows_text = (
                _bare(before).endswith(self._options[each.letter]) and len(self._options[each.letter]) > 1
            )
            starts_line = not before.rpartition("\n")[2].strip("*- ")
            if each.is_marked:
                return (
                    is_option
                    or each.has_text
                    or follows_text
                    or starts_line
                    or bool(_POINTS_TO.search(before))
                )
            return each.has_text or (starts_line and each.has_stop)

        named = [each for each in self._capitals() if is_label(each)]
        return [] if any(map(self._is_denied, named)) else named

    def is_hedged(self, named: list[_Named]) -> bool:
        last, text = named[-1], self._text
        others = [*named, *self._offered_after(last), *self._offered_before(last)]
        ahead = last.end + 300
        others += filter(None, (self._named_at(m.end()) for m in _MIGHT_BE.finditer(text, last.end, ahead)))
        others += [each for each in self._capitals(last.end, ahead) if _IS_ALSO.match(text, each.end)]
        return any(each.letter != last.letter for each in others)

    def _offered_after(self, chosen: _Named) -> Iterator[_Named]:
        """The options that the same sentence joins to the chosen one."""
        text = self._text
        joined = _ALTERNATIVE.match(text, chosen.end)
        other = self._named_at(joined.end() if joined else chosen.end)
        is_next = other and not chosen.has_stop and "\n" not in text[chosen.end : other.span[0]]
        if other and (joined or is_next) and not _IS_REJECTED.match(text, other.end):
            # In "B, and I am sure" the I is a word.
            starts_a_clause = re.match(r" (?!or\b|and\b)[a-z]", text[other.end : other.end + 6])
            is_listed = text[other.span[0]].isupper() and not starts_a_clause
            if other.is_marked or other.has_text or is_listed or (joined and "or" in joined[0].lower()):
                yield other
        if not chosen.has_stop:
            reason = _STARTS_A_REASON.search(text, chosen.end, chosen.end + 400)
            for joined in _ALTERNATIVE.finditer(
                text, chosen.end, reason.start() if reason else chosen.end + 400
            ):
                other = self._named_at(joined.end())
                if other and other.is_marked and not _IS_REJECTED.match(text, other.end):
                    yield other

    def _offered_before(self, chosen: _Named) -> Iterator[_Named]:
        """As in "either A or B is correct"."""
        for other in self._capitals(max(0, chosen.span[0] - 40), chosen.span[0]):
            joined = _ALTERNATIVE.match(self._text, other.end)
            after = joined and self._named_at(joined.end())
            if after and after.span == chosen.span and not self._is_denied(other):
                yield other

    def _is_denied(self, named: _Named) -> bool:
        before = self._text[max(0, named.span[0] - 40) : named.span[0]]
        is_ruled_out = re.search(
            r"(?i)\b(?:not|n't|than|eliminate|rule out|except)(?: be)? (?:option |choice )?\W*$", before
        )
        return bool(
            is_ruled_out
            or re.match(r" (?:is|are) (?:not|wrong|incorrect)\b", self._text[named.end : named.end + 20])
        )

    def _last_ones(self, named: list[_Named]) -> list[_Named]:
        """The last choice, with the one before it if only punctuation or "or" leads from that to this."""
        if len(named) < 2:
            return named
        between = _STATED.sub(" ", self._text[named[-2].end : named[-1].span[0]])
        words = set(re.findall(r"(?<!\\)\b[a-z]+", between.casefold())) - {
            "the",
            "answer",
            "option",
            "final",
            "correct",
        }
        return (
            named[-2:]
            if words <= {"or", "and", "maybe", "perhaps", "also", "alternatively", "possibly"}
            else named[-1:]
        )

    def _alone_in(self, start: int, end: int) -> _Named | None:
        named = self._named_at(start, end)
        return named if named and not re.search(r"\w", self._text[named.end : end]) else None

    def _inside(self, start: int, end: int) -> _Named | None:
        """A choice that is stated within a pair of tags."""
        return next(
            filter(None, (self._named_at(m.end(), end) for m in _STATED.finditer(self._text, start, end))),
            None,
        )

    def _capitals(self, start: int = 0, end: int | None = None) -> Iterator[_Named]:
        for match in _CAPITAL.finditer(self._text, start, len(self._text) if end is None else end):
            if named := self._label_at(match.start(), len(self._text)):
                yield named

    def _named_at(self, start: int, end: int | None = None) -> _Named | None:
        """The option that is named right here, by its label or by its whole text."""
        end = len(self._text) if end is None else end
        label = self._label_at(start, end)
        if label and (label.is_marked or label.has_text):
            return label
        spelt = {
            letter: at for letter in self._options if (at := self._text_ends(letter, start, end, whole=True))
        }
        longest = [letter for letter, at in spelt.items() if at == max(spelt.values())]
        if len(longest) == 1 and (not label or len(self._options[longest[0]]) > 1):
            return _Named(longest[0], (start, spelt[longest[0]]), spelt[longest[0]], False, has_text=True)
        return label

    def _label_at(self, start: int, end: int) -> _Named | None:
        match = _LABEL.match(self._text, start, end)
        if not match or (letter := match["letter"].upper()) not in self._options:
            return None
        rest = self._text[match.end() : min(end, match.end() + 20)]
        is_marked = bool(match["noun"] or re.search(r"(?<!\\)[)\]\uff09]", match["closing"]))
        text_ends = self._text_ends(letter, match.end(), end) if len(self._options[letter]) > 1 else None
        if not (match["closing"] or match["stop"] or text_ends):
            if re.match(r"[-^_(]\w| ?[=>\u00d7·]| ?<(?!/)|\.\w", rest):  # a symbol in a formula, or "B-cell"
                return None
            is_word = match["letter"] in "AI" or match["letter"].islower()
            if is_word and re.match(r" [\w\\$]", rest) and not _GOES_ON.match(rest):
                return None
        has_stop = bool(match["stop"]) and not text_ends
        return _Named(
            letter, match.span("letter"), text_ends or match.end(), is_marked, bool(text_ends), has_stop
        )

    def _text_ends(self, letter: str, start: int, end: int, whole: bool = False) -> int | None:
        """Where the option's text ends, if it starts here. With ``whole``, no further words may follow it."""
        if not (words := self._options[letter].split()):
            return None
        opening = re.compile(r"(?:[\s*_`$\"':,(]|- |\\[(\[]|\\(?:text|math)[a-z]*\{){0,10}").match(
            self._text, start, end
        )
        for begins in dict.fromkeys([opening.end() if opening else start, start, start + 1]):
            if (
                self._text[begins : begins + len(words[0])].casefold() != words[0]
                or self._text[start:begins].isalnum()
            ):
                continue
            ending = (
                r"(?=[*_`$\"')}\\ ]{0,8}(?:$|\n|[.!,](?!\d)|<| (?:because|since|or)\b))"
                if whole
                else r"(?!\w|\.\d)"
            )
            found = re.compile(r"\s+".join(map(re.escape, words)) + ending, re.IGNORECASE).match(
                self._text, begins, end
            )
            if found:
                return re.compile(_CLOSING).match(self._text, found.end(), end).end()  # type: ignore[union-attr]
        return None


def _bare(text: str) -> str:
    return plain(text).strip(" .$*")
