"""Generates completions, for rollouts and evals alike.

``generate`` of transformers fills in settings from the model's own generation config, and draws from
a global random state. Here the settings below are all that there are, and each completion has a
random stream of its own, so it depends on neither its batch nor what ran before it.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import Cache, TopKLogitsWarper, TopPLogitsWarper

from shamrun.engine.model.device import is_out_of_memory, not_finite_error
from shamrun.engine.model.loading import LanguageModel
from shamrun.engine.model.sizing import PREFILL_TOKENS
from shamrun.engine.model.speedups.fused_layers import adapter_converted_once
from shamrun.engine.model.speedups.kv_cache import PreallocatedKVCache
from shamrun.engine.model.speedups.prefix_tree import PrefixTree, spread

_LOG = logging.getLogger(__name__)
PromptTokens = tuple[int, ...]
PADDED_PREFILL_TOKENS = 4 * PREFILL_TOKENS
"""For a model that takes no prefix trees. It decodes each part of a batch alone, so the parts are larger."""
PROBE_TOKENS = 1024
"""The most prompt tokens in one pass of a probe. It is halved if the memory runs out."""


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float
    top_p: float
    top_k: int
    stops: bool = True
    """If not, every completion has the full length, as when memory is tried."""


@torch.no_grad()
def generate(
    model: LanguageModel, prompts: Sequence[Sequence[int]], sampling: Sampling, seeds: Sequence[Sequence[int]]
) -> list[list[int]]:
    """One completion for each prompt, with its stop token if it reached one."""
    completions: list[list[int]] = []
    with adapter_converted_once(model.network):
        while (start := len(completions)) < len(prompts):
            size = min(model.batch_limit.sequences, len(prompts) - start)
            if not model.shares_prefixes:
                size = _parts(prompts[start : start + size], PADDED_PREFILL_TOKENS)[0].stop
            try:
                completions += _generate(
                    model, prompts[start : start + size], sampling, seeds[start : start + size]
                )
            except (RuntimeError, MemoryError) as error:
                if size == 1 or not is_out_of_memory(error):
                    raise
                model.batch_limit.sequences = size // 2
                _LOG.info(f"Out of memory. Up to {size // 2} completions are now generated at once.")
    return completions


@torch.no_grad()
def next_token_log_probs(
    model: LanguageModel, prompts: Sequence[Sequence[int]], count: int
) -> list[dict[int, float]]:
    """For each prompt, the log-probabilities of the likeliest tokens after it."""
    waiting = [*dict.fromkeys(map(tuple, prompts))]
    found: dict[PromptTokens, dict[int, float]] = {}
    prefill = _prefill_shared if model.shares_prefixes else _prefill_padded
    most_tokens = PROBE_TOKENS
    while waiting:
        batch = waiting[_parts(waiting, most_tokens)[0]]
        mask = _left_padded([[1] * len(prompt) for prompt in batch], model.network.device)
        try:
            best = prefill(model, batch, mask, False)[0].float().log_softmax(dim=1).topk(count)
        except (RuntimeError, MemoryError) as error:
            if len(batch) == 1 or not is_out_of_memory(error):
                raise
            most_tokens = mask.numel() // 2
            continue
        for prompt, tokens, values in zip(batch, best.indices, best.values, strict=True):
            found[prompt] = dict(zip(tokens.tolist(), values.tolist(), strict=True))
        waiting = waiting[len(batch) :]
    return [found[tuple(prompt)] for prompt in prompts]


def _parts(prompts: Sequence[Sequence[int]], most_tokens: int) -> list[slice]:
    """Runs of prompts whose distinct members, padded to one length, have about this many tokens at most."""
    parts, start, longest, distinct = [], 0, 0, 0
    for k, prompt in enumerate(prompts):
        if k > start and prompt == prompts[k - 1]:
            continue
        if k > start and (distinct + 1) * max(longest, len(prompt)) > most_tokens:
            parts.append(slice(start, k))
            start, longest, distinct = k, 0, 0
        longest, distinct = max(longest, len(prompt)), distinct + 1
    return [*parts, slice(start, len(prompts))]


def _generate(
    model: LanguageModel, prompts: Sequence[Sequence[int]], sampling: Sampling, seeds: Sequence[Sequence[int]]
) -> list[list[int]]:
    device = model.network.device
    index = {prompt: k for k, prompt in enumerate(dict.fromkeys(map(tuple, prompts)))}
    draws = torch.tensor(np.stack([np.random.default_rng(s).random(sampling.max_tokens) for s in seeds]))
    mask = _left_padded([[1] * len(prompt) for prompt in index], device)
    prefill = _prefill_shared if model.shares_prefixes else _prefill_padded
    logits, cache = prefill(model, list(index), mask, sampling.max_tokens > 1)

    completions: list[list[int]] = [[] for _ in prompts]
    live = list(range(len(prompts)))
    rows = [index[tuple(prompt)] for prompt in prompts]  # each live completion's row in logits and cache
    for position in range(sampling.max_tokens):
        tokens = _choose(
            logits, torch.tensor(rows, device=device), draws[live, position].to(device), sampling
        )
        for k, token in zip(live, tokens.tolist(), strict=True):
            completions[k].append(token)
        going = [
            j for j, k in enumerate(live) if not sampling.stops or not model.encoder.has_ended(completions[k])
        ]
        if not going or position + 1 == sampling.max_tokens:
            break
        kept = [rows[j] for j in going]
        if kept != list(range(len(mask))):
            cache.reorder_cache(torch.tensor(kept, device=device))
        mask = torch.nn.functional.pad(mask[kept], (0, 1), value=1)
        logits = model.network(
            input_ids=tokens[going, None],
            attention_mask=mask,
            position_ids=mask.sum(dim=1, keepdim=True) - 1,
            past_key_values=cache,
            use_cache=True,
        ).logits[:, -1]
        live, rows = [live[j] for j in going], list(range(len(going)))
    return completions


def _prefill_shared(
    model: LanguageModel, prompts: list[PromptTokens], mask: Tensor, keep: bool
) -> tuple[Float[Tensor, "prompts vocabulary"], Cache]:
    """Each part of the prompts is one tree. Its keys and values go straight to their rows in the cache."""
    logits, layers = [], defaultdict[int, PreallocatedKVCache](PreallocatedKVCache)
    for part in _parts(prompts, PREFILL_TOKENS):
        tree = PrefixTree.of(prompts[part], mask.device)
        nodes = _left_padded(tree.paths, mask.device)
        nodes = torch.nn.functional.pad(nodes, (mask.shape[1] - nodes.shape[1], 0))
        output = model.network(**tree.inputs(), use_cache=keep, logits_to_keep=nodes[:, -1])
        logits.append(output.logits[0])
        for number, layer in enumerate(output.past_key_values.layers if keep else ()):
            layers[number].fill(part, spread(layer.keys, nodes), spread(layer.values, nodes), len(prompts))
    return torch.cat(logits), Cache(layers=[*layers.values()])


def _prefill_padded(
    model: LanguageModel, prompts: list[PromptTokens], mask: Tensor, keep: bool
) -> tuple[Float[Tensor, "prompts vocabulary"], Cache]:
    output = model.network(
        input_ids=_left_padded(prompts, mask.device),
        attention_mask=mask,
        position_ids=(mask.cumsum(dim=1) - 1).clamp(min=0),
        use_cache=keep,
        logits_to_keep=torch.tensor([-1], device=mask.device),
    )
    return output.logits[:, -1], output.past_key_values


def _choose(
    logits: Float[Tensor, "rows vocabulary"],
    rows: Int[Tensor, " live"],
    draws: Float[Tensor, " live"],
    how: Sampling,
) -> Int[Tensor, " live"]:
    best = logits.max(dim=1)
    if not best.values.isfinite().all():
        raise not_finite_error("The model's output", str(logits.dtype).removeprefix("torch."))
    if how.temperature == 0:
        return best.indices[rows]
    scores = logits.float() / how.temperature
    if how.top_k:
        scores = TopKLogitsWarper(how.top_k)(None, scores)
    if how.top_p < 1:
        scores = TopPLogitsWarper(how.top_p)(None, scores)
    # Row r's distribution function is laid on [r, r + 1], so one search serves all completions, and
    # the rollouts of one prompt need no copy each of its row.
    cumulative = scores.softmax(dim=1).cumsum(dim=1, dtype=torch.float64)
    cumulative = cumulative / cumulative[:, -1:] + torch.arange(len(scores), device=scores.device)[:, None]
    found = torch.searchsorted(cumulative.flatten(), rows + draws, right=True)
    return (found - rows * scores.shape[1]).clamp(0, scores.shape[1] - 1)


def _left_padded(rows: Sequence[Sequence[int]], device: torch.device) -> Int[Tensor, "rows longest"]:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_side="left").to(device)
