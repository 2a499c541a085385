"""Tokenises a scrub's prompts into batches, finds their named positions, and draws their donors.

A donor is another prompt of the same template and length, whose activations replace a prompt's own.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from shamrun.engine.circuits.runtime.decomposed_block import DecomposedBlock
from shamrun.engine.circuits.runtime.encoding import PromptTokenizer, Tokens, count_shared_spaces
from shamrun.engine.circuits.scrubbing.dataset import ScrubDataset
from shamrun.engine.circuits.scrubbing.hypothesis import ALL_POSITIONS, LAST_POSITION, split_position
from shamrun.engine.core import UserError
from shamrun.engine.tasks import AnnotatedPrompt, Prompt


class EncodedExample(NamedTuple):
    """A prompt's tokens, with the next token of its answer and that of its distractor."""

    tokens: Tokens
    answer: int
    distractor: int


@dataclass
class PromptBatch:
    """Prompts that have the same number of tokens."""

    batcher: "PromptBatcher"
    examples: list[AnnotatedPrompt]
    tokens: Int[Tensor, "batch tokens"]
    seeds: list[str]
    """Each prompt's random seed: the scored prompt, then the path of draws that led here from it.

    So a draw depends neither on its batch nor on other draws.
    """
    _position_masks: dict[tuple[str, ...], Tensor] = field(default_factory=dict)

    def differs_from(self, other: "PromptBatch") -> list[bool]:
        """For each row, whether the two batches have different prompts."""
        return [mine is not theirs for mine, theirs in zip(self.examples, other.examples, strict=True)]

    def position_mask(self, positions: tuple[str, ...]) -> Bool[Tensor, "batch tokens"]:
        """True at these named positions of each prompt."""
        if positions not in self._position_masks:
            mask = torch.full(self.tokens.shape, ALL_POSITIONS in positions)
            named = [position for position in positions if position != ALL_POSITIONS]
            for row, example in enumerate(self.examples):
                mask[row, [self.batcher.token_index(example, position) for position in named]] = True
            self._position_masks[positions] = mask.to(self.tokens.device)
        return self._position_masks[positions]


class PromptBatcher:
    """Makes the batches of one scrub."""

    def __init__(self, block: DecomposedBlock, dataset: ScrubDataset, chat: bool) -> None:
        self.block = block
        self.dataset = dataset
        self._chat = chat
        self._encodings: dict[Prompt, EncodedExample] = {}

    def tokens(self, example: AnnotatedPrompt) -> Tokens:
        """The tokens that the model reads before the first one that tells the two answers apart."""
        return self._encode(example).tokens

    def answer_tokens(self, example: AnnotatedPrompt) -> tuple[int, int]:
        """The first token of the answer, and that of the distractor."""
        encoded = self._encode(example)
        return encoded.answer, encoded.distractor

    def make_batch(self, examples: list[AnnotatedPrompt], seeds: list[str] | None = None) -> PromptBatch:
        """Batch examples of equal length. By default each is seeded by its own prompt."""
        rows = [self.tokens(example) for example in examples]
        return PromptBatch(
            batcher=self,
            examples=examples,
            tokens=torch.tensor(rows, device=self.block.hooked_model.device),
            seeds=seeds or [repr(example.prompt) for example in examples],
        )

    def draw_donors(self, batch: PromptBatch, features: Sequence[str], seed_suffix: str) -> PromptBatch:
        """For each prompt, draw a donor that agrees with it on these features. One without any stays.

        ``seed_suffix`` extends each seed, so its wording decides the draws.
        """
        length = batch.tokens.shape[1]
        seeds = [f"{seed} {seed_suffix}" for seed in batch.seeds]

        def has_same_length(candidate: AnnotatedPrompt) -> bool:
            return len(self.tokens(candidate)) == length

        donors = [
            self.dataset.draw_donor(random.Random(seed), example, features, has_same_length)
            for example, seed in zip(batch.examples, seeds, strict=True)
        ]
        return self.make_batch(donors, seeds)

    def token_index(self, example: AnnotatedPrompt, position: str) -> int:
        """The index of the token at a named position, such as ``end`` or ``s1+1``."""
        name, offset = split_position(position)
        length = len(self.tokens(example))
        index = -1 if name == LAST_POSITION else example.named_positions.get(name, -1)
        if isinstance(index, str):  # given as the prompt's text up to that token
            index = self._tokenizer(example.positions_source or example.prompt).last_token_of(index)
        if index < 0:
            index += length
        index += offset
        if not 0 <= index < length:
            raise UserError(
                f"The position {position} lies outside the {length} tokens of {str(example.prompt)[:80]!r}."
            )
        return index

    def _encode(self, example: AnnotatedPrompt) -> EncodedExample:
        if example.prompt not in self._encodings:
            if parts := self.dataset.tokens_of(example):
                prompt, answer, distractor = parts
            else:
                tokenizer = self._tokenizer(example.prompt)
                prompt, answer = tokenizer.encode_parts(example.answer, strict=False)
                _, distractor = tokenizer.encode_parts(example.distractor, strict=False)
            start = count_shared_spaces(self.block.hooked_model, answer, distractor)
            self._encodings[example.prompt] = EncodedExample(
                prompt + answer[:start], answer[start], distractor[start]
            )
        return self._encodings[example.prompt]

    def _tokenizer(self, prompt: Prompt) -> PromptTokenizer:
        return PromptTokenizer(self.block.hooked_model, prompt, self._chat)
