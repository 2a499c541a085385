"""Takes each token's logits from the base model or from the trained one."""

from collections import Counter
from dataclasses import dataclass, field

import torch
from jaxtyping import Float, Int
from torch import Tensor

from shamrun.engine.circuits.runtime.model_pair import ModelPair, distance
from shamrun.engine.circuits.swapping.request import Writer
from shamrun.engine.model import LanguageModel, ModelDecoder


@dataclass
class SwapRule:
    """Who writes which tokens. ``writer`` writes the ``first`` ones, or those from ``min_distance`` on."""

    pair: ModelPair
    writer: Writer
    first: int | None = None
    min_distance: float | None = None
    written: Counter[Writer] = field(default_factory=Counter)
    """How many tokens each model has written in all finished batches."""

    def start_decoder(
        self, _: LanguageModel, prompts: list[tuple[int, ...]], use_cache: bool
    ) -> "SwapDecoder":
        """Start a batch. This is a ``StartDecoder``."""
        return SwapDecoder(self, prompts, use_cache)


class SwapDecoder:
    """The ``Decoder`` of a swap. Each model reads all tokens, for as long as it may still write one."""

    def __init__(self, rule: SwapRule, prompts: list[tuple[int, ...]], use_cache: bool) -> None:
        self._rule = rule
        self._other: Writer = "base" if rule.writer == "trained" else "trained"
        models = {"base": rule.pair.base, "trained": rule.pair.trained}
        self._position = 0
        self._decoders = {
            name: ModelDecoder(models[name], prompts, use_cache) for name in self._writers_left()
        }
        self._written: Counter[Writer] = Counter()

    def next_logits(self, rows: list[int]) -> Float[Tensor, "rows vocabulary"]:
        """Each row's logits, from the model that writes its next token."""
        rule = self._rule
        if rule.min_distance is None:
            name = rule.writer if rule.writer in self._decoders else self._other
            self._written[name] += len(rows)
            return self._decoders[name].logits
        own, other = self._decoders[rule.writer].logits, self._decoders[self._other].logits
        is_swapped = distance(own, other) >= rule.min_distance
        swapped = int(is_swapped[rows].sum())
        self._written.update({rule.writer: swapped, self._other: len(rows) - swapped})
        return torch.where(is_swapped[:, None], own, other)

    def advance(self, tokens: Int[Tensor, "rows new"], rows: list[int]) -> None:
        """Let the models read the chosen tokens."""
        self._position += 1
        self._decoders = {name: self._decoders[name] for name in self._writers_left()}
        for decoder in self._decoders.values():
            decoder.advance(tokens, rows)

    def finish(self) -> None:
        """Count this batch's tokens. A batch that ran out of memory is never counted."""
        self._rule.written += self._written

    def _writers_left(self) -> list[Writer]:
        first = self._rule.first
        return (
            [self._other]
            if first is not None and self._position >= first
            else [self._rule.writer, self._other]
        )
