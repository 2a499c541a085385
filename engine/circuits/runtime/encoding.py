"""Tokenises prompts and answers. Its error messages show the tokens that caused the error."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from shamrun.engine.circuits.prompts import PromptPairs
from shamrun.engine.circuits.runtime.hooked_model import HookedModel
from shamrun.engine.core import UserError
from shamrun.engine.model import PromptEncoder
from shamrun.engine.tasks import Message, PromptPair

Tokens = tuple[int, ...]
_MAX_LISTED_ERRORS = 3


@dataclass(frozen=True)
class EncodedPair:
    """A pair as tokens. Its clean and corrupted prompts have the same length."""

    clean: Tokens
    corrupted: Tokens
    answer: Tokens
    distractor: Tokens

    @property
    def first_difference(self) -> int:
        """The first position at which the two prompts differ."""
        return next(k for k, (a, b) in enumerate(zip(self.clean, self.corrupted, strict=True)) if a != b)


class PromptTokenizer:
    """Tokenises one prompt, with only the special tokens that the tokenizer or its chat template adds."""

    def __init__(self, hooked_model: HookedModel, prompt: str | Sequence[Message], chat: bool) -> None:
        self._hooked_model = hooked_model
        self._encoder = PromptEncoder(
            hooked_model.tokenizer, frozenset(), chat_variables=hooked_model.chat_variables
        )
        self._messages = [prompt] if isinstance(prompt, str) else [message.content for message in prompt]
        self._is_chat = chat or not isinstance(prompt, str)
        if not isinstance(prompt, str):
            self.text = self._encoder.apply_chat_template(prompt)
        elif chat:
            self.text = self._encoder.apply_chat_template([Message(role="user", content=prompt)])
        else:
            self.text = prompt

    def encode_parts(self, *continuations: str, strict: bool = True) -> list[Tokens]:
        """The tokens of the prompt and then of each continuation, as the joined text is tokenised.

        A token that spans two parts is an error. Without ``strict``, the later part is tokenised alone.
        """
        texts = _move_trailing_spaces([self.text, *continuations])
        previous = self._encode(texts[0])
        parts = [previous]
        for count, text in enumerate(texts[1:], 2):
            joined = self._encode("".join(texts[:count]))
            if joined[: len(previous)] == previous:
                parts.append(joined[len(previous) :])
            elif not strict:
                parts.append(encode_text(self._hooked_model, text))
            else:
                raise UserError(
                    f"{text[:40]!r} does not start a new token: "
                    f"{format_tokens(self._hooked_model, joined[-8:])}. End the prompt at the end of a token."
                )
            previous = joined
        if not all(parts):
            raise UserError("a prompt or an answer has no tokens. Give it at least one word.")
        length = sum(map(len, parts))
        max_length = getattr(self._hooked_model.reference_model.config, "max_position_embeddings", None)
        if max_length and length > max_length:
            raise UserError(
                f"its {length:,} tokens do not fit the model's context of {max_length:,}. Shorten it."
            )
        return parts

    def encode_as_in_eval(self) -> Tokens:
        """The prompt's tokens as an eval has them. Unlike in ``encode_parts``, a last space stays in it."""
        return self._encode(self.text)

    def encode_continuation(self, text: str) -> Tokens | None:
        """The tokens of a text after the prompt, or ``None`` if it would change the prompt's last token."""
        prompt, joined = self._encode(self.text), self._encode(self.text + text)
        return joined[len(prompt) :] if joined[: len(prompt)] == prompt else None

    def encode_after_prompt(self, text: str) -> Tokens:
        """The tokens in which the model would write a text after the prompt."""
        continuation = self.encode_continuation(text)
        return encode_text(self._hooked_model, text) if continuation is None else continuation

    def last_token_of(self, prefix: str) -> int:
        """The index of the token in which this prefix of the prompt, or of one of its messages, ends."""
        if self._is_chat:  # include what the chat template puts before it; a template may strip the message
            message = next(text for text in reversed(self._messages) if text.startswith(prefix))
            start = self.text.rfind(message.strip())
            if start < 0:
                raise UserError(
                    "The chat template changes the prompt's text, so no position can be found in it."
                )
            prefix = self.text[: start + len(prefix.lstrip())]
        return len(self._encode(prefix)) - 1

    def _encode(self, text: str) -> Tokens:
        return tuple(self._encoder.tokenize_prompts([text], self._is_chat)[0])


def encode_listed_pairs(hooked_model: HookedModel, prompts: PromptPairs) -> list[EncodedPair]:
    """Tokenise pairs. An unusable pair is an error in a file, and is skipped in a built-in task."""
    encoded: list[EncodedPair] = []
    errors = []
    for pair in prompts.pairs:
        if len(encoded) == prompts.keep:
            break
        try:
            encoded.append(_encode_pair(hooked_model, pair, prompts.chat))
        except UserError as error:
            location = f"line {pair.line}" if pair.line else "a pair"
            errors.append(f"{prompts.name}, {location}: {error}")
    if errors and (prompts.keep is None or len(encoded) < 2):
        lines = errors[:_MAX_LISTED_ERRORS]
        if len(errors) > len(lines):
            lines.append(f"... and {len(errors) - len(lines)} more.")
        raise UserError("\n".join(lines))
    return encoded


def encode_text(hooked_model: HookedModel, text: str) -> Tokens:
    """The tokens of a text by itself, with no special tokens."""
    return tuple(hooked_model.tokenizer(text, add_special_tokens=False)["input_ids"])


def count_shared_spaces(hooked_model: HookedModel, first: Tokens, second: Tokens) -> int:
    """How many tokens of white space both answers start with. Many tokenizers put one before a number."""
    count = 0
    for token, other in zip(first[:-1], second[:-1], strict=False):
        if token != other or decode_tokens(hooked_model, [token])[0].strip():
            break
        count += 1
    return count


def decode_tokens(hooked_model: HookedModel, tokens: Sequence[int]) -> list[str]:
    """The text of each token."""
    return [str(hooked_model.tokenizer.decode([token])) for token in tokens]


def format_tokens(hooked_model: HookedModel, tokens: Sequence[int]) -> str:
    """The text of the tokens, with ``|`` between them."""
    return "|".join(decode_tokens(hooked_model, tokens))


def _move_trailing_spaces(texts: list[str]) -> list[str]:
    """Move the spaces that end each text to the next text, since a token includes the space before it."""
    moved = list(texts)
    for index in range(len(moved) - 1):
        stripped = moved[index].rstrip(" ")
        moved[index + 1] = moved[index][len(stripped) :] + moved[index + 1]
        moved[index] = stripped
    return moved


def _encode_pair(hooked_model: HookedModel, pair: PromptPair, chat: bool) -> EncodedPair:
    clean_tokenizer = PromptTokenizer(hooked_model, pair.clean, chat)
    corrupted_tokenizer = PromptTokenizer(hooked_model, pair.corrupted, chat)
    for text in (pair.answer, pair.distractor):
        if re.fullmatch(r"[A-Za-z.,:;?!][A-Za-z]", clean_tokenizer.text[-1:] + text[0]):
            raise UserError(
                f"{text!r} would be joined to the prompt's last word. Put a space before it or, if it is "
                "the end of that word, move the whole word into it."
            )
    clean, answer = clean_tokenizer.encode_parts(pair.answer)
    clean_again, distractor = clean_tokenizer.encode_parts(pair.distractor)
    corrupted, _ = corrupted_tokenizer.encode_parts(pair.distractor)
    assert clean == clean_again
    if len(clean) != len(corrupted):
        differing = (k for k, (a, b) in enumerate(zip(clean, corrupted, strict=False)) if a != b)
        first_difference = next(differing, 0)
        window = slice(max(0, first_difference - 12), first_difference + 12)
        raise UserError(
            f"the clean prompt has {len(clean)} tokens and the corrupted one {len(corrupted)}. Reword one.\n"
            f"  clean      {format_tokens(hooked_model, clean[window])}\n"
            f"  corrupted  {format_tokens(hooked_model, corrupted[window])}"
        )
    if clean == corrupted or answer == distractor:
        raise UserError("its two prompts, or its two answers, are the same tokens. Reword one.")
    return EncodedPair(clean=clean, corrupted=corrupted, answer=answer, distractor=distractor)
