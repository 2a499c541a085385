"""Estimates the KL divergence from the policy to the reference model, for a run's log."""

import math
from collections.abc import Sequence

from torch import Tensor

from shamrun.engine.training.batches import RolloutLength

KL_SAMPLE_TOKENS = 2048
"""If the KL is logged but is not part of the loss, it is estimated from about this many tokens per step."""


def kl_sample_rows(lengths: Sequence[RolloutLength], group_size: int) -> list[int]:
    """The rows to estimate the KL from: the first few completions of every group.

    This is a fair sample, since a completion's position in its group says nothing about its reward.
    """
    total_tokens = max(1, sum(length.completion for length in lengths))
    rows_per_group = math.ceil(group_size * KL_SAMPLE_TOKENS / total_tokens)
    return [row for row in range(len(lengths)) if row % group_size < rows_per_group]


def mean_kl(reference_logps: Tensor, policy_logps: Tensor, mask: Tensor) -> float:
    """TRL's estimator of the KL from the policy to the reference, as a mean over the tokens in the mask."""
    log_ratio = (reference_logps - policy_logps)[mask]
    return float((log_ratio.exp() - log_ratio - 1).sum() / max(len(log_ratio), 1))
