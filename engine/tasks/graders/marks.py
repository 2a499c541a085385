"""Finds what marks an answer in a text: LaTeX boxes, answer tags, "the answer is", and a user's pattern."""

import re
from typing import NamedTuple

Span = tuple[int, int]
"""The start and end index of a part of a text."""
ANSWER_STATEMENT = (
    r"(?i:(?<!if the )(?<!if my )(?<!whether the )(?<!wrong )(?<!incorrect )"
    r"(?<!find the )(?<!get the )(?<!calculate the )(?<!determine the )"
    r"\b(?:{nouns})[\"'*_`}}]{{0,3}}"
    r"(?:(?: (?:to|for|of|that|which|here|among|from|in|based"
    r"|given)\b[^.:\n]{{0,80}}?)?,?(?: \w{{2,12}}ly| therefore| then)?,?"
    r" (?:is|(?:would|should|must|will|has to|seems to|appears to|is likely to)(?: \w{{2,12}}ly)? be)\b"
    r"| ?[:=\uff1a]| [-\u2013\u2014](?= ))"
    r"(?:[\s:,*]{{0,6}}(?:most|very|therefore|thus|then|indeed|still|either|about|\w{{2,12}}ly"
    r"|closest to)\b){{0,3}}"
    r"|答案[是为:\uff1a]{{1,2}})[\s:,*]{{0,12}}(?:\}} ?)?"
)
"""A pattern for phrases such as "the answer is most likely". Fill in ``nouns`` with ``format``."""
_ANSWER_TAGS = re.compile(r"<((?:final_)?answer)>((?:(?!<\1>).)*?)</\1>", re.IGNORECASE | re.DOTALL)


class FoundAnswer(NamedTuple):
    """An answer that was found in a completion, with its start and end index."""

    start: int
    end: int
    text: str
    """The text that is compared with the reference."""
    is_final: bool
    """Whether the answer counts even if the token limit ended the completion."""

    def shifted(self, offset: int) -> "FoundAnswer":
        """The same answer with ``offset`` added to both indices."""
        return self._replace(start=self.start + offset, end=self.end + offset)


def find_boxes(text: str) -> list[Span]:
    """Find the content of each closed, outermost ``\\boxed{…}``, unless it is empty or a placeholder."""
    open_braces: list[int | None] = []  # where a box's content starts, or None for an ordinary brace
    boxes: list[Span] = []
    for match in re.finditer(r"\\(?:boxed|fbox) {0,2}\{|\\.|[{}]", text):
        token = match.group()
        if token == "}":
            start = open_braces.pop() if open_braces else None
            if start is not None:
                while boxes and boxes[-1][0] > start:  # drop the boxes inside this one
                    boxes.pop()
                boxes.append((start, match.start()))
        elif token == "{":
            open_braces.append(None)
        elif token != r"\{" and token.endswith("{"):
            open_braces.append(match.end())
    return [(start, end) for start, end in boxes if not _is_placeholder(text[start:end])]


def _is_placeholder(content: str) -> bool:
    """Whether this only repeats the instructions, as in ``\\boxed{your answer}``."""
    words = re.sub(r"\\(?:text\w*|[lc]?dots|q?quad|[,; ])|[\s{}.…?<>_]", "", content[:100]).casefold()
    return words in ("", "answer", "youranswer", "finalanswer", "youranswerhere")


def find_answer_tags(text: str) -> list[Span]:
    """Find the content of each pair of ``<answer>`` tags, unless it is empty or a placeholder."""
    return [match.span(2) for match in _ANSWER_TAGS.finditer(text) if not _is_placeholder(match[2])]


def last_match_span(pattern: str, text: str) -> Span | None:
    """The span of the last non-empty match of a user's pattern, or of the first group that matched in it."""
    matches = [match for match in re.finditer(pattern, text) if match.group()]
    if not matches:
        return None
    for number, group in enumerate(matches[-1].groups(), 1):
        if group is not None:
            return matches[-1].span(number)
    return matches[-1].span()
