"""Activation patching on pairs of prompts: which run is patched, and with what."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from shamrun.engine.circuits.components import RANDOM_SETS, Component, PatchSet, each_alone, random_sets
from shamrun.engine.circuits.patching.request import PatchRequest
from shamrun.engine.circuits.patching.result import AttributionPreview, PatchResult
from shamrun.engine.circuits.runtime.edge_patching import paths_into
from shamrun.engine.circuits.runtime.encoding import Tokens, column_labels, columns_of, encode_pairs, words
from shamrun.engine.circuits.runtime.experiment import Donor
from shamrun.engine.circuits.runtime.hooked_model import HookedModel
from shamrun.engine.circuits.runtime.pair_experiments import logit_difference_term, pair_experiment
from shamrun.engine.circuits.runtime.patch_runner import PatchRunner
from shamrun.engine.circuits.runtime.plain_patching import padded
from shamrun.engine.circuits.storage import save_result
from shamrun.engine.core import UserError


def run(request: PatchRequest, runner: PatchRunner) -> PatchResult:
    """Answer a request, and store a preview of the result as soon as there is one."""
    return patch(runner, request, partial(save_result, request.model.study, request.key()))


def patch(
    runner: PatchRunner, request: PatchRequest, previewed: Callable[[AttributionPreview], None]
) -> PatchResult:
    hooked_model, method = runner.hooked_model, request.method
    pairs = encode_pairs(hooked_model, request.prompts)
    columns = columns_of(pairs, whole_prompt=method not in ("denoise", "noise"))
    labels = column_labels(hooked_model, pairs, columns)
    terms, donor, notes = pair_experiment(hooked_model, pairs, columns, method)
    if len(pairs) < (request.prompts.keep or 0):
        notes.append(
            f"{request.prompts.name} has only {len(pairs)} pairs whose prompts align in this tokenizer."
        )
    if request.into:
        sites, edits, labels = list[str](), list[PatchSet](), []
    elif request.members:
        edits = _set_and_random_sets(hooked_model, request.members)
        sites = ["set", *["random"] * (len(edits) - 1)]
    else:
        streams = [
            Component("stream", layer, k) for layer in range(hooked_model.layers) for k in range(len(labels))
        ]
        edits = each_alone(parts := [*hooked_model.components(), *streams])
        sites = [*map(str, parts)]

    # Denoising should raise the corrupted run. The others should lower the clean one.
    sign = 1 if method == "denoise" else -1
    runner.can_be_fast(terms, donor)  # judged on terms that are really patched
    unpatched = [
        logit_difference_term(pair, prompt, prompt)
        for pair in pairs
        for prompt in (pair.clean, pair.corrupted)
    ]
    clean, corrupted = runner.sweep(unpatched, [frozenset()], Donor(), (0, 3)).reshape(-1, 2).T
    if request.into:
        sites, scores = paths_into(runner, terms, donor, request.into)
    else:
        if not request.members and (estimate := runner.attribution(terms, donor)) is not None:
            previewed(AttributionPreview(heads=sign * estimate, clean=clean, corrupted=corrupted))
        scores = runner.sweep(terms, [frozenset(), *edits], donor, (8, 100))
    queries = sorted({pairs[0].first_difference, len(pairs[0].clean) - 1})
    return PatchResult(
        layers=hooked_model.layers,
        heads=hooked_model.heads,
        clean=clean,
        corrupted=corrupted,
        sites=sites,
        effects=sign * (scores[1:] - scores[0]),
        columns=labels,
        tokens=words(hooked_model, pairs[0].clean),
        queries=queries,
        patterns=_patterns(hooked_model, pairs[0].clean, queries),
        notes=notes,
    )


def _set_and_random_sets(hooked_model: HookedModel, names: Sequence[str]) -> list[PatchSet]:
    members, pool = frozenset(map(Component.named, names)), hooked_model.components()
    if strangers := sorted(members - set(pool)):
        raise UserError(
            f"{strangers[0]} is not a head or an MLP of this model, which has {hooked_model.layers} layers of "
            f"{hooked_model.heads} heads, each counted from 0."
        )
    return [members, *random_sets(members, pool, RANDOM_SETS)]


@torch.no_grad()
def _patterns(hooked_model: HookedModel, prompt: Tokens, queries: list[int]) -> np.ndarray:
    patterns = np.zeros((hooked_model.layers, hooked_model.heads, len(queries), len(prompt)))

    def keep(layer: int) -> Callable[[torch.Tensor], None]:
        return lambda pattern: patterns.__setitem__(layer, pattern[0][:, queries].cpu().numpy())

    layers = [
        layer
        for kind, layer in hooked_model.sites
        if kind == "head" and hooked_model.has_hook("pattern", layer)
    ]
    with hooked_model.hooked((("pattern", layer), keep(layer)) for layer in layers):
        hooked_model.bridge.original_model.base_model(
            input_ids=padded(hooked_model, [prompt]), use_cache=False
        )
    return patterns
