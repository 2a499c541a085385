"""The marks that set an answer apart in a text: LaTeX boxes, answer tags, and a user's pattern."""

import re
from typing import NamedTuple

Span = tuple[int, int]
STATES_THE_ANSWER = (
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
"""Words such as "the answer is most likely". Fill in the nouns with ``format``."""
_TAGGED = re.compile(r"<((?:final_)?answer)>((?:(?!<\1>).)*?)</\1>", re.IGNORECASE | re.DOTALL)


class Found(NamedTuple):
    """An answer in a completion."""

    start: int
    end: int
    text: str
    """What is compared with the reference."""
    is_final: bool
    """Whether it stands even if the token limit ended the completion."""

    def moved(self, offset: int) -> "Found":
        return self._replace(start=self.start + offset, end=self.end + offset)


def boxes(text: str) -> list[Span]:
    """What each closed, outermost ``\\boxed{…}`` holds, unless that is nothing or a placeholder."""
    opened: list[int | None] = []
    found: list[Span] = []
    for brace in re.finditer(r"\\(?:boxed|fbox) {0,2}\{|\\.|[{}]", text):
        if brace.group() == "}":
            if opened and (start := opened.pop()) is not None:
                while found and found[-1][0] > start:
                    found.pop()
                found.append((start, brace.start()))
        elif brace.group() != r"\{" and brace.group().endswith("{"):
            opened.append(brace.end() if brace.group() != "{" else None)
    return [span for span in found if not _is_placeholder(text[slice(*span)])]


def _is_placeholder(content: str) -> bool:
    bare = re.sub(r"\\(?:text\w*|[lc]?dots|q?quad|[,; ])|[\s{}.…?<>_]", "", content[:100]).casefold()
    return bare in ("", "answer", "youranswer", "finalanswer", "youranswerhere")


def tagged(text: str) -> list[Span]:
    """What each pair of ``<answer>`` tags holds, unless that is nothing."""
    return [match.span(2) for match in _TAGGED.finditer(text) if not _is_placeholder(match[2])]


def last_match(pattern: str, text: str) -> Span | None:
    """The last match of a user's pattern, or its first group that took part."""
    matches = [match for match in re.finditer(pattern, text) if match.group()]
    if not matches:
        return None
    groups = [k for k, group in enumerate(matches[-1].groups(), 1) if group is not None]
    return matches[-1].span(groups[0] if groups else 0)
