"""Asks a model a task's items, for an eval or for a probe. Both take the same path from item to text."""

from collections.abc import Sequence
from itertools import takewhile
from statistics import fmean

from shamrun.engine.core import digest
from shamrun.engine.model.backends.samplers import Sampler
from shamrun.engine.model.backends.transformers_generation import Sampling
from shamrun.engine.model.tokenization import PromptEncoder
from shamrun.engine.protocol import Decoding
from shamrun.engine.study import PROBE_ITEMS, PROBE_TOKENS, Answer, Invariants, Probe
from shamrun.engine.tasks import Item

_SAMPLED_ITEMS, _SAMPLES = 8, 8
_FIXED_TEXT = " So, <think> 12.5 - é </think> The answer is \\boxed{B}.\n\nQuestion: Tom has"


def ask(sampler: Sampler, items: list[Item], decoding: Decoding) -> list[list[Answer]]:
    """The answers of each checkpoint in use, item by item."""
    prompts, _ = sampler.encoder.prepare(items, decoding.max_tokens)
    sampling = Sampling(decoding.max_tokens, decoding.temperature, decoding.top_p, decoding.top_k)
    # Sorted by their tokens, prompts with a common start fall in one batch, which forwards it once.
    asked = [
        (k, n) for k in sorted(range(len(items)), key=prompts.__getitem__) for n in range(decoding.samples)
    ]
    completions = sampler.generate(
        [prompts[k] for k, _ in asked], sampling, [[decoding.seed, k, n, *b"eval"] for k, n in asked]
    )
    return [
        [sampler.encoder.read(items[k], tokens) for (k, _), tokens in sorted(zip(asked, own, strict=True))]
        for own in completions
    ]


def eval_invariants(sampler: Sampler, items: list[Item], decoding: Decoding) -> Invariants:
    """The invariants under which ``ask`` gives its answers."""
    _, of_items = sampler.encoder.prepare(items, decoding.max_tokens)
    return sampler.invariants | of_items | decoding.recorded("decoding")


def _short_answers(
    sampler: Sampler, items: list[Item], decoding: Decoding, **settings: float
) -> list[Answer]:
    """The first tokens of the answers to the first items. The sampler must hold the base model."""
    shorter = decoding.model_copy(update={"max_tokens": min(PROBE_TOKENS, decoding.max_tokens), **settings})
    return ask(sampler, items[:PROBE_ITEMS], shorter)[0]


def take_probe(sampler: Sampler, items: list[Item], decoding: Decoding) -> Probe:
    """Measure the base model, which the sampler must hold."""
    prompts, _ = sampler.encoder.prepare(items[:PROBE_ITEMS], decoding.max_tokens)
    greedy = _short_answers(sampler, items, decoding, temperature=0.0, samples=1)
    probe = Probe(
        read_back=_read_back(sampler.encoder, items[0], prompts),
        log_probs=sampler.next_token_log_probs(prompts),
        answers=[answer.text for answer in greedy],
    )
    if decoding.temperature > 0:
        sampled = _short_answers(sampler, items[:_SAMPLED_ITEMS], decoding, samples=_SAMPLES)
        probe.greediness = fmean(
            _shared_start(answer.tokens, greedy[k // _SAMPLES].tokens) for k, answer in enumerate(sampled)
        )
    return probe


def _read_back(encoder: PromptEncoder, item: Item, prompts: Sequence[list[int]]) -> str:
    """Fixed tokens are read as completions, with and without a stop token. No rounding touches this."""
    fixed = [*prompts, encoder.answer_from_text(item, _FIXED_TEXT).tokens]
    endings = [[], *([token] for token in sorted(encoder.stop_tokens))]
    answers = (encoder.read(item, tokens + ending) for tokens in fixed for ending in endings if tokens)
    return digest([[each.text, each.finished, each.starts_thinking] for each in answers])


def _shared_start(tokens: list[int], greedy: list[int]) -> float:
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(tokens, greedy, strict=False))
    return len([*pairs]) / len(greedy)
