"""Runs the base model and a checkpoint side by side, as the study's evals run them, and compares them."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from shamrun.engine.circuits.models import Checkpoint
from shamrun.engine.circuits.runtime.trained_weights import read_trained_weights
from shamrun.engine.model import (
    ModelDecoder,
    TransformersSampler,
    is_out_of_memory,
    load_language_model,
    not_finite_error,
    read_pretrained_info,
)
from shamrun.engine.study import Study

_POSITIONS_PER_PASS = 256
"""How many positions get their logits at once. Each takes several copies of the vocabulary."""
_BATCH_TOKENS = 16_384


class TokenComparison(NamedTuple):
    """How two models differ on one completion, at each of its tokens and after the last."""

    distances: list[float]
    base_tokens: list[int]
    """The base model's likeliest token."""


def distance(first: Float[Tensor, "*rows vocabulary"], second: Float[Tensor, "*rows vocabulary"]) -> Tensor:
    """The total variation distance of two models' next tokens: the probability that they place apart."""
    return (first.float().softmax(dim=-1) - second.float().softmax(dim=-1)).abs_().sum(dim=-1) / 2


class ModelPair:
    """The base model and a checkpoint. With an adapter, they share the memory of the base weights."""

    def __init__(self, study: Study, checkpoint: Checkpoint) -> None:
        study = study.for_arm(checkpoint.run.arm)
        weights = read_trained_weights(checkpoint.ref())
        pretrained = read_pretrained_info(study)
        self.trained = load_language_model(study, pretrained)
        network = self.trained.network
        is_adapter = study.protocol.training.weights == "lora"
        shared = {id(weight): weight for weight in network.parameters()} if is_adapter else {}
        self.base = replace(self.trained, network=copy.deepcopy(network, shared))
        self.sampler = TransformersSampler(study, pretrained, self.trained)
        self.sampler.use_checkpoints(weights)
        self.is_unchanged = weights is None
        """Whether the checkpoint is the base model."""

    @torch.no_grad()
    def compare(
        self, prompts: Sequence[list[int]], completions: Sequence[list[int]]
    ) -> list[TokenComparison]:
        """Let both models read the completions, and compare what they would write at each token."""
        longest = max(len(prompt) + len(tokens) for prompt, tokens in zip(prompts, completions, strict=True))
        size = max(1, min(_POSITIONS_PER_PASS, _BATCH_TOKENS // longest))
        compared: list[TokenComparison] = []
        while len(compared) < len(prompts):
            batch = slice(len(compared), len(compared) + size)
            try:
                compared += self._compare_batch(prompts[batch], completions[batch])
            except (RuntimeError, MemoryError) as error:
                if size == 1 or not is_out_of_memory(error):
                    raise
                size //= 2
        return compared

    def _compare_batch(
        self, prompts: Sequence[list[int]], completions: Sequence[list[int]]
    ) -> list[TokenComparison]:
        distinct = list(dict.fromkeys(map(tuple, prompts)))
        rows = [distinct.index(tuple(prompt)) for prompt in prompts]
        base, trained = (ModelDecoder(model, distinct, use_cache=True) for model in (self.base, self.trained))
        distances = [distance(base.logits, trained.logits)[rows, None]]
        base_tokens = [base.logits.argmax(dim=-1)[rows, None]]
        # Padding comes after a completion's own tokens, so it cannot affect them.
        padded = pad_sequence(
            [torch.tensor(tokens, dtype=torch.long) for tokens in completions], batch_first=True
        )
        # A model that takes no prefix trees may have layers whose cache takes only one token at a time.
        step = max(1, _POSITIONS_PER_PASS // len(rows)) if self.base.uses_prefix_trees else 1
        for start in range(0, padded.shape[1], step):
            tokens = padded[:, start : start + step].to(base.logits.device)
            base_logits, trained_logits = base.advance(tokens, rows), trained.advance(tokens, rows)
            distances.append(distance(base_logits, trained_logits))
            base_tokens.append(base_logits.argmax(dim=-1))
            rows = list(range(len(rows)))
        all_distances = torch.cat(distances, dim=1)
        if not all_distances.isfinite().all():
            raise not_finite_error("The model's output", str(base.logits.dtype).removeprefix("torch."))
        by_row = zip(completions, all_distances.tolist(), torch.cat(base_tokens, dim=1).tolist(), strict=True)
        return [
            TokenComparison(row_distances[: len(tokens) + 1], row_tokens[: len(tokens) + 1])
            for tokens, row_distances, row_tokens in by_row
        ]
