"""Computes the logit lens: the final norm and the unembedding, applied to the output of each layer."""

from contextlib import ExitStack

import torch
from jaxtyping import Float
from torch import Tensor, nn

from shamrun.engine.circuits.logit_lens.request import LogitLensRequest, LogitLensResult
from shamrun.engine.circuits.runtime.encoding import (
    EncodedPair,
    Tokens,
    decode_tokens,
    format_tokens,
)
from shamrun.engine.circuits.runtime.hooked_model import TOLERANCE, HookedModel, relative_error
from shamrun.engine.circuits.runtime.item_pairs import encode_pairs
from shamrun.engine.circuits.runtime.patch_runner import PatchRunner
from shamrun.engine.core import UserError


@torch.no_grad()
def run(request: LogitLensRequest, runner: PatchRunner) -> LogitLensResult:
    """Read every layer's prediction after each pair's clean prompt."""
    model = runner.hooked_model
    pairs = encode_pairs(model, request.prompts)
    differences, probabilities, is_top = [], [], []
    top_tokens: list[str] = []
    for done, pair in enumerate(pairs):
        runner.progress.stop_if_preempted()
        runner.progress.report(100 * done // len(pairs), 100)
        prompt, answer, distractor = _first_differing_tokens(model, pair)
        logits = _logits_by_layer(model, prompt)
        differences.append(logits[:, answer] - logits[:, distractor])
        probabilities.append(logits.softmax(dim=1)[:, answer])
        is_top.append(logits.argmax(dim=1) == answer)
        if done == 0:
            top_tokens = decode_tokens(model, logits.argmax(dim=1).tolist())
    return LogitLensResult(
        logit_differences=torch.stack(differences, dim=1).cpu().numpy(),
        answer_probabilities=torch.stack(probabilities, dim=1).cpu().numpy(),
        answer_is_top=torch.stack(is_top, dim=1).cpu().numpy(),
        top_tokens=top_tokens,
    )


def _first_differing_tokens(model: HookedModel, pair: EncodedPair) -> tuple[Tokens, int, int]:
    """The prompt with the tokens that both answers start with, and the next token of each answer."""
    for shared, (answer, distractor) in enumerate(zip(pair.answer, pair.distractor, strict=False)):
        if answer != distractor:
            return pair.clean + pair.answer[:shared], answer, distractor
    raise UserError(
        f"Of the answers {format_tokens(model, pair.answer)!r} and "
        f"{format_tokens(model, pair.distractor)!r}, one is the start of the other, so no single token "
        "tells them apart. Reword one."
    )


def _logits_by_layer(model: HookedModel, prompt: Tokens) -> Float[Tensor, "layers vocabulary"]:
    outputs: list[Tensor] = []

    def keep_last_position(_: nn.Module, __: object, output: Tensor | tuple[Tensor, ...]) -> None:
        stream = output[0] if isinstance(output, tuple) else output
        outputs.append(stream[0, -1].clone())

    tokens = torch.tensor([prompt], device=model.device)
    with ExitStack() as hooks:
        for block in model.bridge.blocks:
            hooks.enter_context(block.register_forward_hook(keep_last_position))
        real_logits = model.logits(tokens)[0, -1]
    streams = torch.stack(outputs)
    if streams.shape[1] == model.unembed.in_features:
        logits = model.softcap(model.unembed(model.norm(streams)))
        if relative_error(logits[-1], real_logits) <= TOLERANCE:
            return logits
    raise UserError(
        "This model's logits are more than a norm and an unembedding of its last layer, so the logit lens "
        "would be wrong for it."
    )
