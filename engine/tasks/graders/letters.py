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
from collections.abc import Iterator, Sequence
from itertools import pairwise

from shamrun.engine.tasks.graders.marks import ANSWER_STATEMENT, FoundAnswer, find_answer_tags, find_boxes
from shamrun.engine.tasks.graders.option_mentions import MentionReader, OptionMention, normalize_option

_ANSWER_IS = re.compile(
    ANSWER_STATEMENT.format(nouns="answer|option|choice|letter|selection|final_answer|answer choice")
    + r"|(?i:\banswers are|\bI(?:'d|'ll| would| will)? (?:choose|pick|select|go with)|^#### )[\s:]{0,4}",
    re.MULTILINE,
)
_IS_CORRECT = re.compile(
    r" is (?:\w+ly )?(?:the )?(?:only )?(?:correct|right|best|answer|most (?:likely|accurate"
    r"|appropriate|suitable))\b"
)
_POINTS_TO = re.compile(r"(?i:\b(?:is|be|to|matches|with|choose|select|pick)|:)[ *]{0,4}$")
"""The end of a text that leads up to a label, such as "which corresponds to "."""
_ALTERNATIVE = re.compile(
    r"[ \t]{0,3}(?:[,/&+|;]|\(?\\text\{ ?(?:or|and) ?\}|(?i:\(?(?:and/or|or|and)\b))"
    r"(?i:[ ,]{0,3}(?:or|and|else|also|maybe|perhaps|possibly|potentially|even|alternatively)\b){0,3},?"
)
"""The text that joins two options, such as ", or maybe"."""
_STARTS_A_REASON = re.compile(
    r"\n|[.!?](?:\s|$)|\b(?i:because|since|as|while|whereas|but|not|than|unlike|although|though|both|where|which|with)\b"
)
"""The end of a sentence or the start of an explanation. Options that come after it are not being offered."""
_IS_REJECTED = re.compile(
    r"[^.\n]{0,60}?\b(?:(?:is|are) (?:\w+ )?(?:not|wrong|incorrect|false|ruled)|isn't|aren't|cannot)\b"
)
_MIGHT_BE = re.compile(
    r"(?i:\b(?:could|might|may) (?:also|just as well|equally) be|\balternatively,?|\b(?:but|though"
    r"|although|or) it (?:could|might|may) be)"
)
_IS_ALSO_POSSIBLE = re.compile(
    r" (?:is|(?:could|might|may|would) be|seems) (?:also|equally) (?:correct|right|possible|plausible"
    r"|valid)| (?:could|might|may) also be (?:correct|right)"
)
_LETTER_AT_LINE_START = re.compile(r"^[^\w\n]{0,6}([A-Z])(?:[.):]|[^\w\n]{0,6}$)", re.MULTILINE)
_FILLER_WORDS = {"the", "answer", "option", "final", "correct"}
_JOINING_WORDS = {"or", "and", "maybe", "perhaps", "also", "alternatively", "possibly"}


def find_letter(text: str, options: Sequence[str]) -> FoundAnswer | None:
    """Find the chosen option. The answer's ``text`` is the option's letter."""
    finder = _ChoiceFinder(text, options)
    searches = (finder.in_box_or_tags, finder.stated, finder.called_correct, finder.leading, finder.anywhere)
    for search in searches:
        if mentions := search():
            if finder.is_hedged(mentions):
                return None
            start, end = mentions[-1].span
            return FoundAnswer(start, end, mentions[-1].letter, is_final=search != finder.anywhere)
    return None


class _ChoiceFinder:
    """The five searches for the chosen option in one completion, and the test for a hedge.

    Each search returns the mentions that count. They are a hedge unless all name the same option.
    """

    def __init__(self, text: str, options: Sequence[str]) -> None:
        self._text = text
        self._reader = MentionReader(text, options)
        self._listed_positions = _positions_of_listed_letters(text)

    def in_box_or_tags(self) -> list[OptionMention]:
        """Search the boxes and the answer tags."""
        mentions = []
        for start, end in sorted(find_boxes(self._text) + find_answer_tags(self._text)):
            mention = self._reader.mention_at(start, end) or self._stated_between(start, end)
            if mention:
                mentions.append(mention)
        return self._last_choice(mentions)

    def stated(self) -> list[OptionMention]:
        """Search statements such as "the answer is B", and last lines that hold only an option."""
        mentions = [self._reader.mention_at(match.end()) for match in _ANSWER_IS.finditer(self._text)]
        lines = list(re.finditer(r"\S[^\n]*", self._text))
        for line in reversed(lines):
            mention = self._alone_between(line.start(), line.end())
            if mention is None:
                break
            mentions.append(mention)
        by_span = {
            mention.span: mention
            for mention in mentions
            if mention and mention.start not in self._listed_positions
        }
        return self._last_choice([by_span[span] for span in sorted(by_span)])

    def called_correct(self) -> list[OptionMention]:
        """Search statements such as "option B is correct"."""
        mentions = self._reader.capital_letters()
        return [mention for mention in mentions if _IS_CORRECT.match(self._text, mention.end)]

    def leading(self) -> list[OptionMention]:
        """Search the very start of the completion."""
        mention = self._reader.mention_at(0)
        if not mention or mention.start in self._listed_positions:
            return []
        rest_of_line = self._text[mention.end :].partition("\n")[0]
        if self._text[mention.start].islower() and not mention.has_text and len(rest_of_line.split()) > 3:
            return []  # "(a) The first part of the question…"
        closing_markup = self._text[mention.span[1] : mention.end].strip(" '\"")
        if mention.has_text or mention.has_stop or closing_markup:
            is_only_discussed = re.match(r" (?:is|are|would|does|can)\b", rest_of_line)
            return [] if is_only_discussed else [mention]
        stands_alone = re.match(r"\s*$|,|\s[-\u2013\u2014(]|\sbecause", rest_of_line)
        return [mention] if stands_alone else []

    def anywhere(self) -> list[OptionMention]:
        """Search all of the completion for labels. If any of them is ruled out, none counts."""
        mentions = [mention for mention in self._reader.capital_letters() if self._is_clearly_label(mention)]
        if any(self._is_ruled_out(mention) for mention in mentions):
            return []
        return mentions

    def is_hedged(self, mentions: list[OptionMention]) -> bool:
        """Whether these mentions, or the text around the last of them, offer more than one option."""
        chosen = mentions[-1]
        offered = [*mentions, *self._offered_next(chosen)]
        offered += self._offered_in_same_clause(chosen)
        offered += self._offered_before(chosen)
        offered += self._offered_as_afterthought(chosen)
        return any(mention.letter != chosen.letter for mention in offered)

    def _is_clearly_label(self, mention: OptionMention) -> bool:
        """Whether the context shows that a capital letter names an option, unlike in "the energy (E)"."""
        if mention.has_text:
            return True
        before = self._text[max(0, mention.start - 300) : mention.start].rstrip("(*")
        starts_line = not before.rpartition("\n")[2].strip("*- ")
        if not mention.is_marked:
            return starts_line and mention.has_stop
        option_text = self._reader.option_texts[mention.letter]
        follows_noun = before.rstrip("( *").casefold().endswith(("option", "choice"))
        follows_text = normalize_option(before).endswith(option_text) and len(option_text) > 1
        return follows_noun or follows_text or starts_line or bool(_POINTS_TO.search(before))

    def _offered_next(self, chosen: OptionMention) -> Iterator[OptionMention]:
        """Yield the option that comes directly after the chosen one, as in "B or C" and "(B) (C)"."""
        text = self._text
        joiner = _ALTERNATIVE.match(text, chosen.end)
        other = self._reader.mention_at(joiner.end() if joiner else chosen.end)
        if other is None:
            return
        is_adjacent = not chosen.has_stop and "\n" not in text[chosen.end : other.start]
        if not (joiner or is_adjacent) or _IS_REJECTED.match(text, other.end):
            return
        # In "B, and I am sure" the I is a word.
        starts_a_clause = re.match(r" (?!or\b|and\b)[a-z]", text[other.end : other.end + 6])
        is_listed = text[other.start].isupper() and not starts_a_clause
        is_joined_by_or = joiner and "or" in joiner[0].lower()
        if other.is_marked or other.has_text or is_listed or is_joined_by_or:
            yield other

    def _offered_in_same_clause(self, chosen: OptionMention) -> Iterator[OptionMention]:
        """Yield the options that come later in the clause, as in "(B) a shade of grass or (C) the sky"."""
        if chosen.has_stop:
            return
        limit = chosen.end + 400
        reason = _STARTS_A_REASON.search(self._text, chosen.end, limit)
        clause_end = reason.start() if reason else limit
        for joiner in _ALTERNATIVE.finditer(self._text, chosen.end, clause_end):
            other = self._reader.mention_at(joiner.end())
            if other and other.is_marked and not _IS_REJECTED.match(self._text, other.end):
                yield other

    def _offered_before(self, chosen: OptionMention) -> Iterator[OptionMention]:
        """Yield the options that come directly before the chosen one, as in "either A or B is correct"."""
        for other in self._reader.capital_letters(max(0, chosen.start - 40), chosen.start):
            joiner = _ALTERNATIVE.match(self._text, other.end)
            following = self._reader.mention_at(joiner.end()) if joiner else None
            if following and following.span == chosen.span and not self._is_ruled_out(other):
                yield other

    def _offered_as_afterthought(self, chosen: OptionMention) -> Iterator[OptionMention]:
        """Yield the options in later remarks such as "it could also be C" and "C is also possible"."""
        limit = chosen.end + 300
        for match in _MIGHT_BE.finditer(self._text, chosen.end, limit):
            if other := self._reader.mention_at(match.end()):
                yield other
        for other in self._reader.capital_letters(chosen.end, limit):
            if _IS_ALSO_POSSIBLE.match(self._text, other.end):
                yield other

    def _is_ruled_out(self, mention: OptionMention) -> bool:
        """Whether the completion denies this option, as in "not A" and "A is wrong"."""
        before = self._text[max(0, mention.start - 40) : mention.start]
        after = self._text[mention.end : mention.end + 20]
        is_denied_before = re.search(
            r"(?i)\b(?:not|n't|than|eliminate|rule out|except)(?: be)? (?:option |choice )?\W*$", before
        )
        return bool(is_denied_before or re.match(r" (?:is|are) (?:not|wrong|incorrect)\b", after))

    def _last_choice(self, mentions: list[OptionMention]) -> list[OptionMention]:
        """The last mention, and also the one before it if only punctuation or "or" stands between them."""
        if len(mentions) < 2:
            return mentions
        previous, last = mentions[-2:]
        between = _ANSWER_IS.sub(" ", self._text[previous.end : last.start])
        words = set(re.findall(r"(?<!\\)\b[a-z]+", between.casefold())) - _FILLER_WORDS
        return [previous, last] if words <= _JOINING_WORDS else [last]

    def _alone_between(self, start: int, end: int) -> OptionMention | None:
        """The mention at ``start``, if no other word follows it before ``end``."""
        mention = self._reader.mention_at(start, end)
        if mention and not re.search(r"\w", self._text[mention.end : end]):
            return mention
        return None

    def _stated_between(self, start: int, end: int) -> OptionMention | None:
        """The first option that is stated as the answer between ``start`` and ``end``."""
        for match in _ANSWER_IS.finditer(self._text, start, end):
            if mention := self._reader.mention_at(match.end(), end):
                return mention
        return None


def _positions_of_listed_letters(text: str) -> set[int]:
    """The indices of letters that start lines in alphabetical order, which only list the options."""
    positions = (match.start(1) for match in _LETTER_AT_LINE_START.finditer(text))
    listed = set()
    for position, next_position in pairwise(positions):
        if ord(text[next_position]) == ord(text[position]) + 1:
            listed |= {position, next_position}
    return listed
