"""Sets up a patching experiment on pairs of prompts: which run is patched, and with what."""

import random
from collections.abc import Sequence

import torch

from shamrun.engine.circuits.runtime.encoding import (
    EncodedPair,
    Tokens,
)
from shamrun.engine.circuits.runtime.experiment import Donor, ScoredSequence, Term
from shamrun.engine.circuits.runtime.hooked_model import Activations, HookedModel
from shamrun.engine.circuits.runtime.plain_patching import padded
from shamrun.engine.core import pluralize
from shamrun.engine.protocol import PatchMethod


def pair_experiment(
    hooked_model: HookedModel, pairs: Sequence[EncodedPair], columns: Sequence[Tokens], method: PatchMethod
) -> tuple[list[Term], Donor, list[str]]:
    """The terms to score, their donor, and anything that the user should know."""
    both = list(zip(pairs, columns, strict=True))
    if method == "denoise":
        return (
            [logit_difference_term(pair, pair.corrupted, pair.clean, places) for pair, places in both],
            Donor(),
            [],
        )
    if method == "noise":
        return (
            [logit_difference_term(pair, pair.clean, pair.corrupted, places) for pair, places in both],
            Donor(),
            [],
        )
    if method == "resample":
        donors = _resampled(pairs)
        lone = sum(donor == pair.corrupted for pair, donor in zip(pairs, donors, strict=True))
        notes = [
            f"{pluralize(lone, 'pair')} had no other of equal length, and took its own corrupted prompt."
        ]
        terms = [
            logit_difference_term(pair, pair.clean, d, places)
            for (pair, places), d in zip(both, donors, strict=True)
        ]
        return terms, Donor(), notes * bool(lone)
    table = _means(hooked_model, [prompt for pair in pairs for prompt in (pair.clean, pair.corrupted)])
    if method == "zero":
        table = {site: torch.zeros_like(rows) for site, rows in table.items()}
    terms = [
        logit_difference_term(pair, pair.clean, _slots(pair.clean), places, is_table=True)
        for pair, places in both
    ]
    return terms, Donor(table=table), []


def logit_difference_term(
    pair: EncodedPair, prompt: Tokens, donor: Tokens, columns: Tokens = (), is_table: bool = False
) -> Term:
    """The log-probability of the answer minus the distractor's. For single tokens, their logit difference."""
    return [
        ScoredSequence(
            prompt + ending,
            len(prompt),
            donor + (donor[-1:] * len(ending) if is_table else ending),
            weight,
            columns,
        )
        for ending, weight in ((pair.answer, 1.0), (pair.distractor, -1.0))
    ]


def _resampled(pairs: Sequence[EncodedPair]) -> list[Tokens]:
    """For each pair, a prompt of another pair that is as long, so that positions align."""
    rng, pools = random.Random(0), dict[int, list[Tokens]]()
    for pair in pairs:
        pools.setdefault(len(pair.clean), []).extend((pair.clean, pair.corrupted))
    return [
        rng.choice(
            [p for p in pools[len(pair.clean)] if p not in (pair.clean, pair.corrupted)] or [pair.corrupted]
        )
        for pair in pairs
    ]


def _slots(prompt: Tokens) -> Tokens:
    """Means are by distance from the prompt's end. The first token, which is an outlier, has its own."""
    return (0, *range(len(prompt) - 1, 0, -1))


@torch.no_grad()
def _means(hooked_model: HookedModel, prompts: Sequence[Tokens]) -> Activations:
    sums: Activations = {}
    counts = torch.zeros(max(map(len, prompts)), device=hooked_model.device)
    for prompt in prompts:
        slots = torch.tensor(_slots(prompt), device=hooked_model.device)
        with hooked_model.recording() as recorded:
            hooked_model.bridge.original_model.base_model(
                input_ids=padded(hooked_model, [prompt]), use_cache=False
            )
        counts[slots] += 1
        for site, value in recorded.items():
            if site not in sums:
                sums[site] = value.new_zeros(len(counts), *value.shape[2:])
            sums[site][slots] += value[0]
    return {site: total / counts.view(-1, *[1] * (total.ndim - 1)) for site, total in sums.items()}
