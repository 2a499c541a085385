"""The log-probabilities of completions, from one forward pass over their prefix tree."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from jaxtyping import Float, Int
from peft import PeftModel
from torch import Tensor

from shamrun.engine.model import PrefixTree


def score_completions(
    model: Any, ids: Int[Tensor, "rows length"], mask: Int[Tensor, "rows length"], keep: int
) -> tuple[Float[Tensor, "rows keep"], Float[Tensor, "rows keep"]]:
    """The log-probability and entropy at each row's last ``keep`` tokens, 0 where they are padding.

    The model must have TRL's fused head.
    """
    device, ids, real = ids.device, ids.cpu(), mask.cpu().bool().clone()
    real[:, -keep] = True  # a completion that is masked out whole still needs a token to be scored
    rows = [row[kept].tolist() for row, kept in zip(ids, real, strict=True)]
    tree = PrefixTree.of([row[:-1] for row in rows], device)  # a last token predicts nothing
    scored = real[:, -keep:]
    nodes = [
        node
        for path, count in zip(tree.paths, scored.sum(1).tolist(), strict=True)
        for node in path[len(path) - count :]
    ]
    # Each distinct pair of a node and the token after it is scored once.
    targets = ids[:, -keep:][scored]
    base = int(targets.max()) + 1
    pairs, back = (torch.tensor(nodes) * base + targets).unique(return_inverse=True)
    sources, targets, back, scored = (each.to(device) for each in (pairs // base, pairs % base, back, scored))

    # TRL's head scores every hidden state that the backbone hands it, so hand it only those needed.
    network = model.get_base_model() if isinstance(model, PeftModel) else model
    with _only_at(sources, network.base_model):
        output = model(**tree.inputs(), shift_labels=targets[None], fused_lm_head=True)
    blank = output.log_probs.new_zeros(scored.shape)
    logps = output.log_probs[0].index_select(0, back)
    # The reference model's head leaves the entropy out.
    entropy = torch.zeros_like(logps) if output.entropy is None else output.entropy[0].index_select(0, back)
    return blank.masked_scatter(scored, logps), blank.masked_scatter(scored, entropy)


@contextmanager
def _only_at(positions: Int[Tensor, " kept"], backbone: Any) -> Iterator[None]:
    """No hook would do: vLLM alters the backbone's class so that later instances skip theirs."""
    forward = backbone.forward

    def narrowed(*arguments: Any, **options: Any) -> Any:
        output = forward(*arguments, **options)
        output.last_hidden_state = output.last_hidden_state.index_select(1, positions)
        return output

    backbone.forward = narrowed
    try:
        yield
    finally:
        del backbone.forward
