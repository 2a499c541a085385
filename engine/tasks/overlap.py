"""Finds the items that two tasks share, exactly or nearly. A trigram here is three words in a row."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from shamrun.engine.tasks.items import Item, normalize_text

MIN_JACCARD_SIMILARITY = 0.6
"""Two prompts are near-duplicates if at least this share of their trigrams are in both."""
_MIN_SHARED_TRIGRAMS = 4
_MAX_ITEMS_PER_TRIGRAM = 50
"""A trigram that more items of a task contain always counts as common wording."""
_WORDS = re.compile(
    r"\d+(?:[.,:]\d+)*!?(?=[!]*[-+*/=$)])|\d+(?:[.,:]\d+)*|[^\W\d_]+|[+*/^=<>%\u00d7÷\u2212]"
    r"|-(?= ?[\d(\\])|(?<=\b\w)-(?=\w\b)| - "
)
_WORDS_AND_BRACKETS = re.compile(rf"{_WORDS.pattern}|[()\[\]]")


def split_into_words(text: str) -> list[str]:
    """Split a text into words, numbers and arithmetic signs, and drop its punctuation."""
    has_formula = re.search(r"[+*/^=\\]|\d ?-", text)
    word_pattern = _WORDS_AND_BRACKETS if has_formula else _WORDS
    cleaned = re.sub(
        r"(?<=\w)['\u2019](?=\w)|\*\*", "", normalize_text(text)
    )  # apostrophes and Markdown's bold
    return [word.strip() for word in word_pattern.findall(cleaned)]


def overlapping_items(items: Sequence[Item], others: Sequence[Item]) -> list[Item]:
    """The items that have the same prompt as one of the others, or the same data and answers.

    Prompts are compared without regard to spacing, letter case and punctuation.
    """
    other_fingerprints = {fingerprint for other in others for fingerprint in _fingerprints(other)}
    return [item for item in items if not other_fingerprints.isdisjoint(_fingerprints(item))]


def _fingerprints(item: Item) -> set[object]:
    """The values that identify an item. Two items are the same if they share any of them."""
    fingerprints: set[object] = {" ".join(split_into_words(item.text)) or normalize_text(item.text)}
    if item.origin:
        fingerprints.add((item.origin, *map(normalize_text, item.answers)))
    return fingerprints


def near_duplicates(items: Sequence[Item], others: Sequence[Item]) -> list[tuple[Item, Item]]:
    """Each item that nearly repeats one of the others, paired with the most similar of those.

    Wording that many prompts of either task have, such as the template's, is left out of the comparison.
    """
    item_trigrams = [_trigrams(item) for item in items]
    other_trigrams = [_trigrams(other) for other in others]
    common = _common_trigrams(item_trigrams) | _common_trigrams(other_trigrams)
    other_trigrams = [trigrams - common for trigrams in other_trigrams]
    others_with_trigram = defaultdict(list)
    for index, trigrams in enumerate(other_trigrams):
        for trigram in trigrams:
            others_with_trigram[trigram].append(index)

    duplicates = []
    for item, all_trigrams in zip(items, item_trigrams, strict=True):
        trigrams = all_trigrams - common
        shared_counts = Counter(
            index for trigram in trigrams for index in others_with_trigram.get(trigram, ())
        )
        similarities = {
            index: shared / (len(trigrams) + len(other_trigrams[index]) - shared)
            for index, shared in shared_counts.items()
            if shared >= _MIN_SHARED_TRIGRAMS
        }
        if not similarities:
            continue
        nearest = max(similarities, key=similarities.__getitem__)
        if similarities[nearest] >= MIN_JACCARD_SIMILARITY:
            duplicates.append((item, others[nearest]))
    return duplicates


def _common_trigrams(trigrams_per_item: list[set[int]]) -> set[int]:
    """The trigrams that are in too many items of one task to tell items apart."""
    max_items = min(_MAX_ITEMS_PER_TRIGRAM, max(4, len(trigrams_per_item) // 20))
    counts = Counter(trigram for trigrams in trigrams_per_item for trigram in trigrams)
    return {trigram for trigram, count in counts.items() if count > max_items}


def _trigrams(item: Item) -> set[int]:
    """The hashes of the trigrams in an item's prompt."""
    words = split_into_words(item.text)
    return set(map(hash, zip(words, words[1:], words[2:], strict=False)))
