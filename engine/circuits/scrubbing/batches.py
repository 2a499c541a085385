"""Scenes as tokens: batches of equal length, their named positions, and their donors."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from shamrun.engine.circuits.runtime.decomposed_block import DecomposedBlock
from shamrun.engine.circuits.runtime.encoding import PromptTokenizer, Tokens
from shamrun.engine.circuits.scrubbing.dataset import ScrubDataset
from shamrun.engine.circuits.scrubbing.hypothesis import ANYWHERE, END, split_position
from shamrun.engine.core import UserError
from shamrun.engine.tasks import AnnotatedPrompt, Prompt


@dataclass
class PromptBatch:
    batcher: "PromptBatcher"
    examples: list[AnnotatedPrompt]
    tokens: Int[Tensor, "batch tokens"]
    seeds: list[str]
    """The scored prompt and the path from it. So a draw depends on neither its batch nor other draws."""
    _places: dict[tuple[str, ...], Tensor] = field(default_factory=dict)

    def places(self, names: tuple[str, ...]) -> Bool[Tensor, "batch tokens"]:
        if names not in self._places:
            mask = torch.full(self.tokens.shape, ANYWHERE in names)
            for row, example in enumerate(self.examples):
                mask[row, [self.batcher.index(example, name) for name in names if name != ANYWHERE]] = True
            self._places[names] = mask.to(self.tokens.device)
        return self._places[names]


class PromptBatcher:
    def __init__(self, block: DecomposedBlock, dataset: ScrubDataset, chat: bool) -> None:
        self.block, self.dataset, self._chat = block, dataset, chat
        self.draws: Counter[str | None] = Counter()
        self.without_donor: Counter[str | None] = Counter()
        """By node, or ``None`` for random prompts: how often a prompt had no donor but itself."""
        self._encoded: dict[Prompt, Tokens] = {}

    def tokens(self, example: AnnotatedPrompt) -> Tokens:
        if example.prompt not in self._encoded:
            self._encoded[example.prompt] = self._reader(example.prompt).split(example.answer, loosely=True)[
                0
            ]
        return self._encoded[example.prompt]

    def answers(self, example: AnnotatedPrompt) -> tuple[int, int]:
        """The first tokens of the answer and the distractor."""
        reader = self._reader(example.prompt)
        answer, distractor = (
            reader.split(text, loosely=True)[1][0] for text in (example.answer, example.distractor)
        )
        return answer, distractor

    def batch(self, examples: list[AnnotatedPrompt], seeds: list[str] | None = None) -> PromptBatch:
        tokens = torch.tensor([*map(self.tokens, examples)], device=self.block.hooked_model.device)
        return PromptBatch(self, examples, tokens, seeds or [repr(example.prompt) for example in examples])

    def donors(self, batch: PromptBatch, features: Sequence[str], node: str | None, path: str) -> PromptBatch:
        length, seeds = batch.tokens.shape[1], [f"{seed} {path}" for seed in batch.seeds]
        drawn = [
            self.dataset.donor(
                random.Random(seed), example, features, lambda donor: len(self.tokens(donor)) == length
            )
            for example, seed in zip(batch.examples, seeds, strict=True)
        ]
        self.draws[node] += len(drawn)
        self.without_donor[node] += sum(
            donor is example for donor, example in zip(drawn, batch.examples, strict=True)
        )
        return self.batch(drawn, seeds)

    def index(self, example: AnnotatedPrompt, place: str) -> int:
        (name, offset), length = split_position(place), len(self.tokens(example))
        mark = example.marks.get(name, -1) if name != END else -1
        if isinstance(mark, str):
            mark = self._reader(example.marked or example.prompt).last_token_of(mark)
        if not 0 <= (index := mark + length * (mark < 0) + offset) < length:
            raise UserError(
                f"The position {place} lies outside the {length} tokens of {str(example.prompt)[:80]!r}."
            )
        return index

    def _reader(self, prompt: Prompt) -> PromptTokenizer:
        return PromptTokenizer(self.block.hooked_model, prompt, self._chat)
