"""From prompts and answers to tokens, with errors that show the tokens."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from shamrun.engine.circuits.prompts import PromptPairs
from shamrun.engine.circuits.runtime.hooked_model import HookedModel
from shamrun.engine.core import UserError
from shamrun.engine.model import PromptEncoder
from shamrun.engine.tasks import Message, Pair

Tokens = tuple[int, ...]
MOST_COLUMNS = 24


@dataclass(frozen=True)
class EncodedPair:
    clean: Tokens
    corrupted: Tokens
    answer: Tokens
    distractor: Tokens

    @property
    def first_difference(self) -> int:
        return next(k for k, (a, b) in enumerate(zip(self.clean, self.corrupted, strict=True)) if a != b)


class PromptTokenizer:
    """One prompt, with the special tokens that the tokenizer or its chat template adds, and no others."""

    def __init__(self, hooked_model: HookedModel, prompt: str | Sequence[Message], chat: bool) -> None:
        self._hooked_model = hooked_model
        self._encoder = PromptEncoder(
            hooked_model.tokenizer, frozenset(), chat_variables=hooked_model.chat_variables
        )
        if isinstance(prompt, str) and not chat:
            self.text, self._is_chat = prompt, False
        else:
            turns = [Message(role="user", content=prompt)] if isinstance(prompt, str) else prompt
            self.text, self._is_chat = self._encoder.templated(turns), True

    def split(self, *continuations: str, loosely: bool = False) -> list[Tokens]:
        """The prompt's tokens and then each continuation's, as the whole text would be tokenised.

        Where a token would span a join, that is an error or, ``loosely``, each side is tokenised apart.
        """
        texts = [self.text, *continuations]
        for k in range(len(continuations)):  # a space belongs to the word after it
            kept = texts[k].rstrip(" ")
            texts[k : k + 2] = kept, texts[k][len(kept) :] + texts[k + 1]
        found = [before := self._encode(texts[0])]
        for k, text in enumerate(texts[1:], 2):
            whole = self._encode("".join(texts[:k]))
            if whole[: len(before)] == before:
                found.append(whole[len(before) :])
            elif loosely:
                found.append(tuple(self._hooked_model.tokenizer(text, add_special_tokens=False)["input_ids"]))
            else:
                raise UserError(
                    f"{text[:40]!r} does not start a token of its own: {spell(self._hooked_model, whole[-8:])}. "
                    "End the prompt at the end of a token."
                )
            before = whole
        if not all(found):
            raise UserError("a prompt or an answer has no tokens. Give it a word.")
        whole = sum(found, ())
        context = getattr(self._hooked_model.reference_model.config, "max_position_embeddings", None)
        if context and len(whole) > context:
            raise UserError(
                f"its {len(whole):,} tokens do not fit the model's context of {context:,}. Shorten it."
            )
        return found

    def last_token_of(self, start: str) -> int:
        """The index of the token in which this start of the prompt's own text ends."""
        return (
            len(self._encode(self.text[: self.text.rindex(start) + len(start)] if self._is_chat else start))
            - 1
        )

    def _encode(self, text: str) -> Tokens:
        return tuple(self._encoder.tokens([text], self._is_chat)[0])


def encode_pairs(hooked_model: HookedModel, prompts: PromptPairs) -> list[EncodedPair]:
    encoded: list[EncodedPair] = []
    refusals = []
    for pair in prompts.pairs:
        if len(encoded) == prompts.keep:
            break
        try:
            encoded.append(_encode_pair(hooked_model, pair, prompts.chat))
        except UserError as error:
            refusals.append(f"{prompts.name}, {f'line {pair.line}' if pair.line else 'a pair'}: {error}")
    if refusals and (prompts.keep is None or len(encoded) < 2):
        more = [f"... and {len(refusals) - 3} more."] * (len(refusals) > 3)
        raise UserError("\n".join(refusals[:3] + more))
    return encoded


def columns_of(pairs: Sequence[EncodedPair], whole_prompt: bool) -> list[Tokens]:
    """For each token of each pair, its column in the map of the residual stream.

    Columns start at the first token that differs, since a patch before it changes nothing. Prompts of
    unequal length are aligned from there and from their end. One column takes all that lies between.
    """
    starts = [0 if whole_prompt else pair.first_difference for pair in pairs]
    lengths = [len(pair.clean) - start for pair, start in zip(pairs, starts, strict=True)]
    aligned = min(*lengths, MOST_COLUMNS)
    front, between = aligned // 2, int(max(lengths) > aligned)
    back = range(front + between, aligned + between)
    return [
        (*[-1] * start, *range(front), *[front] * (length - aligned), *back)
        for start, length in zip(starts, lengths, strict=True)
    ]


def column_labels(
    hooked_model: HookedModel, pairs: Sequence[EncodedPair], columns: Sequence[Tokens]
) -> list[str]:
    """The first pair's token, with ``*`` where other pairs have another, and ``…`` for several tokens."""
    labels = []
    for column in range(columns[0][-1] + 1):
        held = [
            tuple(token for token, place in zip(pair.clean, places, strict=True) if place == column)
            for pair, places in zip(pairs, columns, strict=True)
        ]
        if any(len(tokens) != 1 for tokens in held):
            labels.append("…")
        else:
            labels.append(words(hooked_model, held[0])[0] + "*" * (len(set(held)) > 1))
    return labels


def words(hooked_model: HookedModel, tokens: Sequence[int]) -> list[str]:
    return [str(hooked_model.tokenizer.decode([token])) for token in tokens]


def spell(hooked_model: HookedModel, tokens: Sequence[int]) -> str:
    return "|".join(words(hooked_model, tokens))


def _encode_pair(hooked_model: HookedModel, pair: Pair, chat: bool) -> EncodedPair:
    clean, corrupted = (
        PromptTokenizer(hooked_model, prompt, chat) for prompt in (pair.clean, pair.corrupted)
    )
    for answer in (pair.answer, pair.distractor):
        if re.fullmatch(r"[A-Za-z.,:;?!][A-Za-z]", clean.text[-1:] + answer[0]):
            raise UserError(
                f"{answer!r} would run on from the prompt's last word. Put a space before it or, if it is "
                "the end of that word, move the whole word into it."
            )
    (prompt, answer_tokens), (same, distractor) = clean.split(pair.answer), clean.split(pair.distractor)
    other, _ = corrupted.split(pair.distractor)
    assert prompt == same
    if len(prompt) != len(other):
        shared = next((k for k, (a, b) in enumerate(zip(prompt, other, strict=False)) if a != b), 0)
        shown = slice(max(0, shared - 12), shared + 12)
        raise UserError(
            f"the clean prompt has {len(prompt)} tokens and the corrupted one {len(other)}. Reword one.\n"
            f"  clean      {spell(hooked_model, prompt[shown])}\n  corrupted  {spell(hooked_model, other[shown])}"
        )
    if prompt == other or answer_tokens == distractor:
        raise UserError("its two prompts, or its two answers, are the same tokens. Reword one.")
    return EncodedPair(prompt, other, answer_tokens, distractor)
