"""Interchange interventions, which test whether a node represents the features that it is said to.

The node gets its value from another prompt, the source. The model should then answer as if the node's
features had the source's values.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from shamrun.engine.circuits.runtime.hooked_model import PlacedHook
from shamrun.engine.circuits.scrubbing.algorithm import Correspondence, Scrubber
from shamrun.engine.circuits.scrubbing.batches import PromptBatch, PromptBatcher
from shamrun.engine.circuits.scrubbing.result import InterchangeCounts


class InterchangeTrial(NamedTuple):
    """The result of one interchange intervention on one prompt."""

    is_right: bool
    """Whether the model gave the answer that the hypothesis predicts."""
    changes_answer: bool
    """Whether that answer differs from the prompt's own."""


def run_interchanges(
    scrubber: Scrubber,
    batcher: PromptBatcher,
    correspondence: Correspondence,
    name: str,
    features: Sequence[str],
    batch: PromptBatch,
) -> list[InterchangeTrial]:
    """Intervene on one node. A prompt is skipped if the task has no prompt with the changed features."""
    block = batcher.block
    sources = batcher.draw_donors(batch, features=(), seed_suffix="as a source")
    n_layers = 1 + max(component.layer for component in correspondence[name])
    hooks: list[PlacedHook] = []
    for site, source_activation in block.run_with_cache(sources.tokens, n_layers).items():
        mask = scrubber.node_mask(correspondence, name, batch, site)
        if mask is not None:
            hooks.append((site, partial(_replace_where, mask, source_activation)))
    with block.hooked_model.hooks(hooks):
        logits = scrubber.unscrubbed_logits(block.run_with_cache(batch.tokens, block.hooked_model.n_layers))

    trials = []
    for example, source, example_logits in zip(batch.examples, sources.examples, logits, strict=True):
        if source is not example and (
            counterfactual := batcher.dataset.counterfactual(example, source, features)
        ):
            expected_answer, expected_distractor = batcher.answer_tokens(counterfactual)
            original_answer, original_distractor = batcher.answer_tokens(example)
            choices = [expected_answer, expected_distractor, original_answer, original_distractor]
            chosen = choices[int(example_logits[choices].argmax())]
            trials.append(
                InterchangeTrial(
                    is_right=chosen == expected_answer, changes_answer=expected_answer != original_answer
                )
            )
    return trials


def count_interchanges(trials: Sequence[InterchangeTrial]) -> InterchangeCounts:
    """Add up one node's trials."""
    return InterchangeCounts(
        trials=len(trials),
        right=sum(trial.is_right for trial in trials),
        changing=sum(trial.changes_answer for trial in trials),
        right_changing=sum(trial.is_right and trial.changes_answer for trial in trials),
    )


def _replace_where(mask: Tensor, replacement: Tensor, activation: Tensor) -> Tensor:
    return torch.where(mask, replacement, activation)
