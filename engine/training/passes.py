"""Divides the completions of a step into backward passes that fit in memory.

For most losses the gradient of a step is a sum over completions, so the division changes only the rounding.
On a GPU a pass then takes as many tokens as the free memory holds without activation checkpointing.
"""

import logging
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from shamrun.engine.model import LOSS_BYTES, LanguageModel, free_bytes
from shamrun.engine.protocol import Training

MOST_TOKENS = 8192
"""A larger pass is no faster on any GPU, and would only take memory that others could use."""
_MARGIN = 1.2
_REPEATED_PROMPT = 0.1
"""Only attention sees a prompt once for each of its completions, which costs about this share of it."""
_LOG = logging.getLogger(__name__)


class Lengths(NamedTuple):
    """The numbers of tokens of one rollout."""

    prompt: int
    completion: int


class Pass(NamedTuple):
    """One forward and backward pass."""

    rows: list[int]
    recomputes: bool
    """Whether it uses activation checkpointing."""


@dataclass
class PassPlanner:
    """Plans the passes of each step. The runs that share a model share one planner."""

    training: Training
    shares_prefixes: bool
    has_router_loss: bool = False
    token_budget: int | None = None
    """The tokens whose activations fit in memory. A CPU has none, so that its runs repeat bit for bit."""
    most_rows: int = sys.maxsize
    must_recompute: bool = False
    """These two override the protocol, once memory has run out."""

    @classmethod
    def for_model(cls, model: LanguageModel, training: Training, arms: int) -> "PassPlanner":
        """``arms`` is the number of runs whose optimizer state has yet to be allocated."""
        has_experts = hasattr(model.network.config.get_text_config(), "output_router_logits")
        planner = cls(training, model.shares_prefixes, has_experts)
        if model.network.device.type == "cuda":
            trained = sum(weight.nbytes for weight in model.network.parameters() if weight.requires_grad)
            has_reference = training.weights == "full" and training.kl_coefficient > 0
            room = free_bytes() - LOSS_BYTES - (3 * arms + 1 + has_reference) * trained
            planner.token_budget = max(1, min(MOST_TOKENS, int(room / _bytes_per_token(model) / _MARGIN)))
            _LOG.info(f"A backward pass has room for {planner.token_budget:,} tokens.")
        return planner

    @property
    def is_loss_additive(self) -> bool:
        """Whether a completion's part of the loss is the same whatever else is in its pass."""
        return self.training.is_loss_additive and not self.has_router_loss

    def plan(self, lengths: Sequence[Lengths], rows: Sequence[int]) -> list[Pass]:
        """Passes that cover these rows of the step, in order, so a group stays together if it fits."""
        size, parts = self.training.nominal_micro_batch, list[list[int]]()
        if not self.is_loss_additive:
            parts = [[*range(size * k, size * (k + 1))] for k in sorted({row // size for row in rows})]
        else:
            most_rows = size if self.token_budget is None else self.training.micro_batch or len(lengths)
            most_rows = min(most_rows, self.most_rows)
            for row in rows:
                if parts and len(parts[-1]) < most_rows and self._fits(lengths, [*parts[-1], row]):
                    parts[-1].append(row)
                else:
                    parts.append([row])
        may_recompute = self.training.activation_checkpointing or self.must_recompute
        return [
            Pass(part, may_recompute and (self.token_budget is None or not self._fits(lengths, part)))
            for part in parts
        ]

    def sizes_without_gradient(self, lengths: Sequence[Lengths]) -> list[int]:
        """The numbers of rows in the passes of a reference. These keep no activations, so can be larger."""
        if self.token_budget is None:
            size = min(self.training.nominal_micro_batch, self.most_rows)
            return [min(size, len(lengths) - start) for start in range(0, len(lengths), size)]
        budget, sizes, tokens = min(MOST_TOKENS, 4 * self.token_budget), [0], 0
        for each in lengths:
            if sizes[-1] and (tokens + sum(each) > budget or sizes[-1] == self.most_rows):
                sizes, tokens = [*sizes, 0], 0
            sizes[-1], tokens = sizes[-1] + 1, tokens + sum(each)
        return sizes

    def shrink(self, lengths: Sequence[Lengths], rows: Sequence[int]) -> bool:
        """After running out of memory: change the plan to need less. Return whether that was possible."""
        failed = self.plan(lengths, rows)
        while self.token_budget is not None and self.token_budget > 1:
            self.token_budget = self.token_budget * 2 // 3
            if self.plan(lengths, rows) != failed:
                _LOG.info(f"Out of memory. A backward pass now takes up to {self.token_budget:,} tokens.")
                return True
        if self.is_loss_additive and self.halve_rows(max((len(each.rows) for each in failed), default=1)):
            return True
        self.must_recompute = True
        if is_changed := self.plan(lengths, rows) != failed:
            _LOG.info("Out of memory. Activations are now recomputed in the backward pass.")
        return is_changed

    def halve_rows(self, rows: int) -> bool:
        """After a pass of this many rows ran out of memory. Return whether a smaller one is possible."""
        if rows > 1:
            self.most_rows = rows // 2
            _LOG.info(f"Out of memory. A pass now takes up to {self.most_rows} completions.")
        return rows > 1

    def _fits(self, lengths: Sequence[Lengths], rows: list[int]) -> bool:
        if self.token_budget is None:
            return True
        if not self.shares_prefixes:
            width = max(each.prompt for each in lengths) + max(lengths[row].completion for row in rows)
            return len(rows) * width <= self.token_budget
        prompts = {row // self.training.group_size: lengths[row].prompt for row in rows}
        own = sum(lengths[row].completion + _REPEATED_PROMPT * lengths[row].prompt for row in rows)
        return sum(prompts.values()) + own <= self.token_budget


def _bytes_per_token(model: LanguageModel) -> float:
    """The activations that the backward pass keeps for one token, measured on a short sequence."""
    tokens = torch.ones(
        1, min(512, model.encoder.context or 512), dtype=torch.long, device=model.network.device
    )
    before = torch.cuda.memory_allocated()
    try:
        output = model.network.base_model(input_ids=tokens, use_cache=False)
    except torch.OutOfMemoryError:
        return float("inf")
    kept = torch.cuda.memory_allocated() - before
    del output
    return max(1.0, kept / tokens.numel())
