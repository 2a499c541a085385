"""Reads every head's attention from the last token before the answer, for each item."""

import numpy as np

from shamrun.engine.circuits.attention.request import AttentionRequest, AttentionResult
from shamrun.engine.circuits.attention.roles import tokens_and_roles
from shamrun.engine.circuits.runtime.attention_patterns import attention_patterns
from shamrun.engine.circuits.runtime.patch_runner import PatchRunner


def run(request: AttentionRequest, runner: PatchRunner) -> AttentionResult:
    """Add up each head's attention by the role of the tokens that get it."""
    model = runner.hooked_model
    sequences = tokens_and_roles(model, request.texts())
    roles = list(dict.fromkeys(role for _, token_roles in sequences for role in token_roles))
    weights: list[np.ndarray] = []
    for tokens, token_roles in sequences:
        runner.progress.stop_if_preempted()
        runner.progress.report(100 * len(weights) // len(sequences), 100)
        has_role = np.array(token_roles)[:, None] == np.array(roles)
        weights.append(attention_patterns(model, tokens, [len(tokens) - 1])[:, :, 0] @ has_role)
    return AttentionResult(roles=roles, weights=np.stack(weights, axis=-1))
