"""The one path from an item to tokens, and from tokens to an answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from shamrun.engine.core import UserError, digest
from shamrun.engine.protocol import items_hash
from shamrun.engine.study import Answer, Invariants
from shamrun.engine.tasks import GRADER_HASH, Item, Message, thinking


@dataclass(frozen=True)
class PromptEncoder:
    tokenizer: PreTrainedTokenizerBase
    stop_tokens: frozenset[int]
    context: int | None = None
    chat_variables: dict[str, Any] = field(default_factory=dict)
    stop_texts: tuple[str, ...] = ()

    def encode(self, prompts: Sequence[str | tuple[Message, ...]]) -> list[list[int]]:
        is_chat = not isinstance(prompts[0], str)
        return self.tokens([p if isinstance(p, str) else self.templated(p) for p in prompts], is_chat)

    def tokens(self, texts: list[str], is_chat: bool) -> list[list[int]]:
        """With the special tokens that the tokenizer or its chat template adds, and never with both.

        A prompt is to be continued, so an end-of-text token that the tokenizer adds is left off.
        """
        words, found = self.tokenizer, []
        for text, ids in zip(texts, words(texts, add_special_tokens=not is_chat)["input_ids"], strict=True):
            is_doubled = not is_chat and ids[:2] == [words.bos_token_id] * 2
            closes = ids[-1:] == [words.eos_token_id] and not text.endswith(words.eos_token)
            found.append(ids[is_doubled : len(ids) - closes])
        return found

    def read(self, item: Item, completion: list[int]) -> Answer:
        """The completion as a text, without its stop token, and without a stop text or what follows one."""
        has_stopped = completion[-1] in self.stop_tokens
        text = self._decode(completion[:-1] if has_stopped else completion)
        stops = [text.index(stop) for stop in self.stop_texts if stop in text]
        is_asked = not isinstance(item.prompt, str) and item.prompt[-1].role != "assistant"
        starts_thinking = is_asked and self._template_opens_thinking
        return Answer(
            item, text[: min(stops, default=None)], completion, has_stopped or bool(stops), starts_thinking
        )

    def answer_from_text(self, item: Item, text: str) -> Answer:
        """A finished answer with this text, for trying a grader or a reward without the model."""
        return Answer(item, text, self.tokenizer(text, add_special_tokens=False)["input_ids"], True)

    def has_ended(self, completion: list[int]) -> bool:
        """Whether its last token is a stop token, or completes a stop text."""
        if completion[-1] in self.stop_tokens:
            return True
        if not self.stop_texts:
            return False
        ending = self._decode(completion[-max(len(stop.encode()) for stop in self.stop_texts) - 2 :])
        return any(stop in ending for stop in self.stop_texts)

    def _decode(self, tokens: list[int]) -> str:
        """Without special tokens, but for those that mark the thinking."""
        parts = groupby(tokens, self._special_thinking_tags.__contains__)
        return "".join(
            self.tokenizer.decode([*part], skip_special_tokens=not is_tag) for is_tag, part in parts
        )

    @cached_property
    def _special_thinking_tags(self) -> set[int]:
        added = self.tokenizer.added_tokens_decoder.items()
        return {number for number, token in added if token.special and thinking.TAG.fullmatch(token.content)}

    @cached_property
    def _template_opens_thinking(self) -> bool:
        """As those of DeepSeek-R1 and Qwen3.5 do, whose completions then have only the closing tag."""
        return thinking.is_opened_by(self.templated([Message(role="user", content="Hello.")]))

    def prepare(self, items: list[Item], max_tokens: int) -> tuple[list[list[int]], Invariants]:
        """The items' prompts, which are checked to fit, and the invariants of any job over them."""
        prompts = self.encode([item.prompt for item in items])
        longest, item = max(zip(map(len, prompts), items, strict=True), key=lambda pair: pair[0])
        if self.context and longest + max_tokens > self.context:
            raise UserError(
                f"The {longest:,} tokens of item {item.id} and an answer of {max_tokens:,} do not fit the "
                f"model's context of {self.context:,}. Lower max_tokens, or remove the item."
            )
        hashes = {"template": digest(prompts), "grader": GRADER_HASH, "items": items_hash(items)}
        return prompts, hashes | {"backend.stop_tokens": str(sorted(self.stop_tokens))}

    def templated(self, turns: Sequence[Message]) -> str:
        """A last turn of the assistant's is continued."""
        if not self.tokenizer.chat_template:
            raise UserError(
                "The model has no chat template. Set `chat: false` in each task and leave out --chat, or use "
                "an instruct model."
            )
        goes_on = turns[-1].role == "assistant"
        try:
            text = self.tokenizer.apply_chat_template(
                [turn.model_dump() for turn in turns],
                tokenize=False,
                add_generation_prompt=not goes_on,
                continue_final_message=goes_on,
                **self.chat_variables,
            )
        except (TemplateError, ValueError) as error:
            raise UserError(
                f"The model's chat template refuses the prompt: {error}. It may not take a `system`."
            ) from None
        return str(text)
