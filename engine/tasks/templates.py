"""Finds items that are variants of one template, such as one word problem with other names and numbers.

Such items succeed and fail together, so they are less evidence than as many independent ones.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from shamrun.engine.tasks.items import Item

ENOUGH_TEMPLATES = 20
"""With fewer, the templates are taken for the fixed parts of the benchmark, and not for a sample."""
_ALIKE, _SMALLEST_FAMILY, _MOST_FAMILIES_WITH_A_PAIR = 0.6, 3, 200
_WORD = re.compile(r"\d[\d.,]*|\w+|[+*/^=<>%-]")


@dataclass(frozen=True)
class Templates:
    """The templates of a task whose items declare no cluster."""

    family: dict[str, str]
    """For each item that is a variant, by its id, the name of its template."""
    count: int

    @property
    def are_clusters(self) -> bool:
        return self.count >= ENOUGH_TEMPLATES

    def remark(self, outcome: str) -> str:
        found = f"{len(self.family):,} items of {outcome} look like variants of {self.count} templates"
        if self.are_clusters:
            return f"{found}, so each template counts as one cluster. To choose your own, set `cluster`."
        return (
            f"{found}, but count as independent. So the verdict holds for these templates only. To speak of "
            "other templates too, add more of them and set `cluster`."
        )


def find_templates(items: Sequence[Item]) -> Templates | None:
    """``None`` unless most items are variants of two or more templates, and no cluster is declared."""
    if any(item.cluster for item in items):
        return None
    items = sorted(items, key=lambda item: item.id)
    pairs = [_word_pairs(item) for item in items]
    counts = Counter(pair for own in pairs for pair in own)
    of_the_prompt = {pair for pair, count in counts.items() if count > 0.9 * len(items)}
    firsts: list[set[int]] = []
    members: list[list[Item]] = []
    holders = defaultdict[int, list[int]](list)
    for item, own in zip(items, (each - of_the_prompt for each in pairs), strict=True):
        useful = (holders[pair] for pair in own if len(holders[pair]) <= _MOST_FAMILIES_WITH_A_PAIR)
        nearest = Counter(k for families in useful for k in families).most_common(3)
        alike = (k for k, _ in nearest if len(own & firsts[k]) >= _ALIKE * max(len(own), len(firsts[k])))
        if (family := next(alike, None)) is None:
            family = len(firsts)
            firsts.append(own)
            members.append([])
            for pair in own:
                holders[pair].append(family)
        members[family].append(item)
    families = [each for each in members if len(each) >= _SMALLEST_FAMILY]
    names = {item.id: f"template {k}" for k, each in enumerate(families, 1) for item in each}
    return Templates(names, len(families)) if len(families) > 1 and 2 * len(names) >= len(items) else None


def _word_pairs(item: Item) -> set[int]:
    """Neighbouring words, with all numbers taken as one word and all capitalised words as another."""
    words = [
        "0" if word[0].isdigit() else "A" if word[0].isupper() else word for word in _WORD.findall(item.text)
    ]
    return set(map(hash, pairwise(words)))
