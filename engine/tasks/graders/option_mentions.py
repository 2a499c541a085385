"""Reads the mentions of a multiple-choice question's options in a completion.

An option is mentioned by its label, such as "(B)" or "option B", or by its text.
"""

import re
import string
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shamrun.engine.tasks.graders.marks import Span
from shamrun.engine.tasks.items import normalize_text

OPTION_LETTERS = string.ascii_uppercase
"""The letters that label the options of a multiple-choice question, in order."""
_OPENING = r"(?:[\s*_`$\"'“(\[{<#\uff08]|\\[(\[,; ]|\\(?:text|math|box)[a-z]*\{){0,14}"
"""The brackets, quotes and markup that may come before a letter."""
_CLOSING = r"(?:[*_`$\"'”)\]}>\uff09]| ?\\[)\]]| (?=[$})])){0,10}"
"""The brackets, quotes and markup that may come after a letter."""
_LABEL = re.compile(
    rf"{_OPENING}(?P<noun>(?i:option|choice|answer choice|(?:the )?letter):? {_OPENING})?"
    rf"(?P<letter>[A-Za-z])(?![A-Za-z\d]|['\u2019][a-z])(?P<closing>{_CLOSING})(?P<stop>[.:](?![A-Za-z]\.|\d))?{_CLOSING}"
)
_CONTINUES_SENTENCE = re.compile(r" (?:because|since|and|as|which|or|is|for|given|based|here)\b")
"""Words that follow a label, and do not follow the words "a" and "I"."""
_CAPITAL_LETTER = re.compile(r"(?:\b(?:[Oo]ption|[Cc]hoice) \**)?\(?\b[A-Z]\b")
_BEFORE_TEXT = re.compile(r"(?:[\s*_`$\"':,(]|- |\\[(\[]|\\(?:text|math)[a-z]*\{){0,10}")
"""The punctuation and markup that may come before an option's text."""
_END_OF_CLAUSE = r"(?=[*_`$\"')}\\ ]{0,8}(?:$|\n|[.!,](?!\d)|<| (?:because|since|or)\b))"
_END_OF_WORD = r"(?!\w|\.\d)"


class OptionMention(NamedTuple):
    """A place where a completion names an option."""

    letter: str
    span: Span
    """The span of the letter, or of the option's text if there is no letter."""
    end: int
    """The index after the closing brackets, and after the option's text if that follows."""
    is_marked: bool
    """Whether brackets or a word such as "option" show that the letter is a label."""
    has_text: bool = False
    """Whether the option's text is given."""
    has_stop: bool = False
    """Whether the mention ends with a full stop or a colon after the letter."""

    @property
    def start(self) -> int:
        """The index at which ``span`` starts."""
        return self.span[0]


class MentionReader:
    """Reads the mentions of options in one completion. Each ``start`` and ``end`` is an index into it."""

    def __init__(self, text: str, options: Sequence[str]) -> None:
        self._text = text
        self.option_texts = dict(zip(OPTION_LETTERS, map(normalize_option, options), strict=False))
        """The normalized text of each option, by its letter."""

    def capital_letters(self, start: int = 0, end: int | None = None) -> Iterator[OptionMention]:
        """Yield every mention by a capital letter between ``start`` and ``end``."""
        if end is None:
            end = len(self._text)
        for match in _CAPITAL_LETTER.finditer(self._text, start, end):
            if mention := self._label_at(match.start(), len(self._text)):
                yield mention

    def mention_at(self, start: int, end: int | None = None) -> OptionMention | None:
        """The mention that begins at ``start``, by an option's label or by its complete text."""
        if end is None:
            end = len(self._text)
        label = self._label_at(start, end)
        if label and (label.is_marked or label.has_text):
            return label
        text_ends = {}
        for letter in self.option_texts:
            if text_end := self._end_of_option_text(letter, start, end, _END_OF_CLAUSE):
                text_ends[letter] = text_end
        longest = [letter for letter, text_end in text_ends.items() if text_end == max(text_ends.values())]
        if len(longest) != 1:
            return label
        letter = longest[0]
        if label and len(self.option_texts[letter]) <= 1:  # a single letter is a label, not an option's text
            return label
        text_end = text_ends[letter]
        return OptionMention(letter, span=(start, text_end), end=text_end, is_marked=False, has_text=True)

    def _label_at(self, start: int, end: int) -> OptionMention | None:
        """The mention by a label that begins at ``start``."""
        match = _LABEL.match(self._text, start, end)
        if not match:
            return None
        letter = match["letter"].upper()
        if letter not in self.option_texts:
            return None
        text_end = None
        if len(self.option_texts[letter]) > 1:
            text_end = self._end_of_option_text(letter, match.end(), end, _END_OF_WORD)
        if not (match["closing"] or match["stop"] or text_end):
            following = self._text[match.end() : min(end, match.end() + 20)]
            if _is_symbol_or_word(match["letter"], following):
                return None
        return OptionMention(
            letter,
            span=match.span("letter"),
            end=text_end or match.end(),
            is_marked=bool(match["noun"] or re.search(r"(?<!\\)[)\]\uff09]", match["closing"])),
            has_text=bool(text_end),
            has_stop=bool(match["stop"]) and not text_end,
        )

    def _end_of_option_text(self, letter: str, start: int, end: int, followed_by: str) -> int | None:
        """The index after an option's text and its closing markup, if the text begins at ``start``.

        ``followed_by`` is a lookahead pattern that must match after the text.
        """
        words = self.option_texts[letter].split()
        if not words:
            return None
        opening = _BEFORE_TEXT.match(self._text, start, end)
        after_opening = opening.end() if opening else start
        for text_start in dict.fromkeys([after_opening, start, start + 1]):
            if self._text[text_start : text_start + len(words[0])].casefold() != words[0]:
                continue
            if self._text[start:text_start].isalnum():  # it would start in the middle of a word
                continue
            pattern = re.compile(r"\s+".join(map(re.escape, words)) + followed_by, re.IGNORECASE)
            if match := pattern.match(self._text, text_start, end):
                closing = re.compile(_CLOSING).match(self._text, match.end(), end)
                assert closing  # the pattern also matches empty text
                return closing.end()
        return None


def _is_symbol_or_word(letter: str, following: str) -> bool:
    """Whether the text after a letter shows that it is no label, as in "E = mc^2", "B-cell" or "A lawn"."""
    if re.match(r"[-^_(]\w| ?[=>\u00d7·]| ?<(?!/)|\.\w", following):
        return True
    may_be_word = letter in "AI" or letter.islower()
    return bool(may_be_word and re.match(r" [\w\\$]", following) and not _CONTINUES_SENTENCE.match(following))


def normalize_option(text: str) -> str:
    """Normalize letter case and spacing, and remove full stops and markup from both ends."""
    return normalize_text(text).strip(" .$*")
