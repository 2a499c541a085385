"""Computes the log-probabilities of completions, in one forward pass over their prefix tree."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from jaxtyping import Float, Int
from peft import PeftModel
from torch import Tensor

from shamrun.engine.model import PrefixTree


def completion_log_probs(
    model: Any,
    input_ids: Int[Tensor, "rows length"],
    attention_mask: Int[Tensor, "rows length"],
    completion_length: int,
) -> tuple[Float[Tensor, "rows completion_length"], Float[Tensor, "rows completion_length"]]:
    """The log-probability and entropy at each row's last ``completion_length`` tokens, with 0 for padding.

    The model must have TRL's fused language model head.
    """
    device = input_ids.device
    input_ids = input_ids.cpu()
    is_token = attention_mask.cpu().bool().clone()
    is_token[:, -completion_length] = True  # a completion that is fully masked still needs one token to score
    rows = [row[row_mask].tolist() for row, row_mask in zip(input_ids, is_token, strict=True)]
    tree = PrefixTree.from_sequences([row[:-1] for row in rows], device)  # a last token predicts nothing

    # For each scored token, the node of the tree that predicts it.
    is_scored = is_token[:, -completion_length:]
    tokens = input_ids[:, -completion_length:][is_scored]
    nodes = [
        node
        for path, count in zip(tree.paths, is_scored.sum(1).tolist(), strict=True)
        for node in path[len(path) - count :]
    ]
    # Each distinct pair of a node and its next token is scored once. A pair is coded as one integer.
    radix = int(tokens.max()) + 1
    pairs, pair_of_token = (torch.tensor(nodes) * radix + tokens).unique(return_inverse=True)
    pair_nodes = (pairs // radix).to(device)
    pair_tokens = (pairs % radix).to(device)
    pair_of_token = pair_of_token.to(device)
    is_scored = is_scored.to(device)

    # TRL's head scores every hidden state that the backbone returns, so return only those that are needed.
    network = model.get_base_model() if isinstance(model, PeftModel) else model
    with _select_hidden_states(network.base_model, pair_nodes):
        output = model(**tree.model_inputs(), shift_labels=pair_tokens[None], fused_lm_head=True)
    zeros = output.log_probs.new_zeros(is_scored.shape)
    logps = output.log_probs[0].index_select(0, pair_of_token)
    if output.entropy is None:  # the reference model's head does not compute it
        entropy = torch.zeros_like(logps)
    else:
        entropy = output.entropy[0].index_select(0, pair_of_token)
    return zeros.masked_scatter(is_scored, logps), zeros.masked_scatter(is_scored, entropy)


@contextmanager
def _select_hidden_states(backbone: Any, positions: Int[Tensor, " selected"]) -> Iterator[None]:
    """Make the backbone return only the hidden states at these positions, while this context lasts.

    A forward hook would not work: vLLM changes the backbone's class so that later instances skip their hooks.
    """
    forward = backbone.forward

    def forward_and_select(*arguments: Any, **options: Any) -> Any:
        output = forward(*arguments, **options)
        output.last_hidden_state = output.last_hidden_state.index_select(1, positions)
        return output

    backbone.forward = forward_and_select
    try:
        yield
    finally:
        del backbone.forward
