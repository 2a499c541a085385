"""Finds the items that two tasks share, and those that they nearly share."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from shamrun.engine.tasks.items import Item, plain

NEARLY = 0.6
"""Two prompts are near-duplicates if this share of their runs of three words are in both."""
_MOST_ITEMS_WITH_A_RUN = 50
_WORDS = re.compile(
    r"\d+(?:[.,:]\d+)*!?(?=[!]*[-+*/=$)])|\d+(?:[.,:]\d+)*|[^\W\d_]+|[+*/^=<>%\u00d7÷\u2212]"
    r"|-(?= ?[\d(\\])|(?<=\b\w)-(?=\w\b)| - "
)
_WORDS_AND_BRACKETS = re.compile(rf"{_WORDS.pattern}|[()\[\]]")


def words_of(text: str) -> list[str]:
    """A text's words and numbers, without its punctuation. The signs of arithmetic are not punctuation."""
    has_formula = re.search(r"[+*/^=\\]|\d ?-", text)
    bare = re.sub(r"(?<=\w)['\u2019](?=\w)|\*\*", "", plain(text))
    return [word.strip() for word in (_WORDS_AND_BRACKETS if has_formula else _WORDS).findall(bare)]


def also_in(items: Sequence[Item], others: Sequence[Item]) -> list[Item]:
    """The items whose prompt, or whose data and answers, are among the others'.

    Spacing, letter case and punctuation make no difference to a prompt.
    """

    def marks(item: Item) -> set[object]:
        by_data = [(item.origin, *map(plain, item.answers))] if item.origin else []
        return {" ".join(words_of(item.text)) or plain(item.text), *by_data}

    seen = {mark for other in others for mark in marks(other)}
    return [item for item in items if not seen.isdisjoint(marks(item))]


def near_duplicates(items: Sequence[Item], others: Sequence[Item]) -> list[tuple[Item, Item]]:
    """Each item that nearly repeats one of the others, with the nearest of those.

    Wording that many prompts of either task have, such as the template's, is left out of the comparison.
    """
    own_runs, other_runs = ([_runs(item) for item in task] for task in (items, others))
    common: set[int] = set()
    for task in (own_runs, other_runs):
        most = min(_MOST_ITEMS_WITH_A_RUN, max(4, len(task) // 20))
        common |= {
            run for run, count in Counter(run for runs in task for run in runs).items() if count > most
        }
    other_runs = [runs - common for runs in other_runs]
    holders = defaultdict(list)
    for k, runs in enumerate(other_runs):
        for run in runs:
            holders[run].append(k)
    pairs = []
    for item, runs in zip(items, (runs - common for runs in own_runs), strict=True):
        shared = Counter(k for run in runs for k in holders.get(run, ()))
        shares = {
            k: count / (len(runs) + len(other_runs[k]) - count) for k, count in shared.items() if count > 3
        }
        if shares and shares[nearest := max(shares, key=shares.__getitem__)] >= NEARLY:
            pairs.append((item, others[nearest]))
    return pairs


def _runs(item: Item) -> set[int]:
    words = words_of(item.text)
    return set(map(hash, zip(words, words[1:], words[2:], strict=False)))
