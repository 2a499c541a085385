"""Derives pairs of prompts from a study's items.

An item's partner is the item with the same number of tokens that differs from it in the fewest, and has
another answer. Each prompt ends with its lead-in, the text that the model writes before an answer.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

import numpy as np

from shamrun.engine.circuits.item_prompts import ItemPrompts
from shamrun.engine.circuits.prompts import PairSource
from shamrun.engine.circuits.runtime.encoding import (
    EncodedPair,
    PromptTokenizer,
    Tokens,
    count_shared_spaces,
    encode_listed_pairs,
    encode_text,
)
from shamrun.engine.circuits.runtime.hooked_model import HookedModel
from shamrun.engine.core import UserError
from shamrun.engine.tasks import AnnotatedItem, normalize_text


class EncodedItem(NamedTuple):
    """An item with the tokens that the model reads before it writes the answer."""

    annotated: AnnotatedItem
    lead_in: str
    tokens: Tokens
    answer: str
    """The first reference answer, spelt as the model would spell it."""


class ItemPairer:
    """Tokenises the items of an outcome, and finds their partners. Items are named by their index."""

    def __init__(self, hooked_model: HookedModel, prompts: ItemPrompts) -> None:
        self._hooked_model = hooked_model
        self._name = prompts.name
        self._answer_tokens = cache(self._encode_answer)
        answer_format = prompts.answer_format()
        self.items: list[EncodedItem] = []
        self._indices_by_length: dict[int, list[int]] = defaultdict(list)
        for annotated in prompts.annotated_items():
            item = annotated.item
            lead_in = answer_format.lead_ins.get(item.id)
            if item.answers and item.answers[0].strip() and lead_in is not None:
                tokenizer = PromptTokenizer(hooked_model, item.prompt, chat=False)
                tokens = tokenizer.encode_as_in_eval() + tokenizer.encode_after_prompt(lead_in.rstrip(" "))
                self._indices_by_length[len(tokens)].append(len(self.items))
                self.items.append(
                    EncodedItem(annotated, lead_in, tokens, answer_format.spell(item.answers[0]))
                )
        self._tokens_by_length = {
            length: np.array([self.items[index].tokens for index in indices])
            for length, indices in self._indices_by_length.items()
        }

    def nearest(self, index: int, used_units: Collection[object] = ()) -> int | None:
        """The index of an item's partner outside these clusters, or ``None`` if it has none."""
        tokens = self.items[index].tokens
        distances = (self._tokens_by_length[len(tokens)] != tokens).sum(axis=1)
        indices = self._indices_by_length[len(tokens)]
        # Among equally near items the next one is taken, so that the first few are not everyone's partner.
        order: list[int] = np.lexsort(((np.array(indices) - index) % len(self.items), distances)).tolist()
        for place in order:
            other = indices[place]
            is_free = self.items[other].annotated.item.unit not in used_units
            if distances[place] and is_free and self._have_other_answers(index, other):
                return other
        return None

    def independent_pairs(self, count: int) -> list[tuple[int, int]]:
        """Up to ``count`` pairs that share no cluster. They leave half of the items for causal scrubbing."""
        unit_sizes = Counter(each.annotated.item.unit for each in self.items)
        pairs: list[tuple[int, int]] = []
        used_units: set[object] = set()
        used_items = 0
        for index, encoded in enumerate(self.items):
            if len(pairs) == count or (len(pairs) >= 2 and 2 * used_items >= len(self.items)):
                break
            unit = encoded.annotated.item.unit
            if unit not in used_units and (partner := self.nearest(index, used_units)) is not None:
                pairs.append((index, partner))
                units = {unit, self.items[partner].annotated.item.unit}
                used_units |= units
                used_items += sum(unit_sizes[each] for each in units)
        if len(pairs) < 2:
            raise UserError(
                f"Too few items of {self._name} have the same number of tokens and different answers, so no "
                "pairs can be made of them. Give a file of pairs, or use ablate, swap or mediation."
            )
        return pairs

    def encode_pair(self, index: int, partner: int) -> EncodedPair:
        """A pair whose clean prompt is the item's, and whose corrupted prompt is its partner's."""
        clean, corrupted = self.items[index], self.items[partner]
        return EncodedPair(
            clean=clean.tokens,
            corrupted=corrupted.tokens,
            answer=self._answer_tokens(index, clean.answer),
            distractor=self._answer_tokens(index, corrupted.answer),
        )

    def _encode_answer(self, index: int, answer: str) -> Tokens:
        """The tokens of an answer after an item's lead-in. A space that ends that belongs to the answer."""
        encoded = self.items[index]
        lead_in, stripped = encoded.lead_in, encoded.lead_in.rstrip(" ")
        tokenizer = PromptTokenizer(self._hooked_model, encoded.annotated.item.prompt, chat=False)
        before = tokenizer.encode_after_prompt(stripped)
        joined = tokenizer.encode_after_prompt(lead_in + answer)
        if joined[: len(before)] == before and len(joined) > len(before):
            return joined[len(before) :]
        return encode_text(self._hooked_model, lead_in[len(stripped) :] + answer)

    def _have_other_answers(self, index: int, other: int) -> bool:
        """Whether two items share no right answer, and the first token of an answer tells them apart."""
        first, second = (self.items[each].annotated.item.answers for each in (index, other))
        if not set(map(normalize_text, first)).isdisjoint(map(normalize_text, second)):
            return False
        pair = self.encode_pair(index, other)
        start = count_shared_spaces(self._hooked_model, pair.answer, pair.distractor)
        return pair.answer[start] != pair.distractor[start]


def encode_pairs(hooked_model: HookedModel, prompts: PairSource) -> list[EncodedPair]:
    """The tokens of the pairs of a built-in task, a file or an outcome."""
    if not isinstance(prompts, ItemPrompts):
        return encode_listed_pairs(hooked_model, prompts)
    pairer = ItemPairer(hooked_model, prompts)
    return [pairer.encode_pair(*pair) for pair in pairer.independent_pairs(prompts.keep)]
