"""Runs activation patching or path patching on pairs of prompts."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import ne
from statistics import median

import numpy as np

from shamrun.engine.circuits.components import (
    RANDOM_SET_COUNT,
    Component,
    PatchSet,
    draw_random_sets,
    singleton_sets,
)
from shamrun.engine.circuits.item_prompts import ItemPrompts
from shamrun.engine.circuits.patching.request import PatchRequest
from shamrun.engine.circuits.patching.result import AttributionPreview, PatchResult
from shamrun.engine.circuits.prompts import PairSource
from shamrun.engine.circuits.runtime.attention_patterns import attention_patterns
from shamrun.engine.circuits.runtime.edge_patching import patch_paths_into
from shamrun.engine.circuits.runtime.encoding import EncodedPair, decode_tokens
from shamrun.engine.circuits.runtime.experiment import Donor
from shamrun.engine.circuits.runtime.hooked_model import HookedModel
from shamrun.engine.circuits.runtime.item_pairs import encode_pairs
from shamrun.engine.circuits.runtime.pair_experiments import logit_difference_term, pair_experiment
from shamrun.engine.circuits.runtime.patch_runner import PatchRunner
from shamrun.engine.circuits.runtime.stream_columns import assign_columns, column_labels
from shamrun.engine.circuits.storage import save_result
from shamrun.engine.core import UserError


def run(request: PatchRequest, runner: PatchRunner) -> PatchResult:
    """Answer a request, and store a preview of the result as soon as there is one."""
    return patch(runner, request, partial(save_result, request.model.study, request.key()))


def patch(
    runner: PatchRunner, request: PatchRequest, on_preview: Callable[[AttributionPreview], None]
) -> PatchResult:
    """Compute the effect of each patch. If there is a quick estimate, ``on_preview`` gets it first."""
    hooked_model, method = runner.hooked_model, request.method
    pairs = encode_pairs(hooked_model, request.prompts)
    columns = assign_columns(pairs, whole_prompt=method not in ("denoise", "noise"))
    labels = [] if request.into else column_labels(hooked_model, pairs, columns)
    terms, donor, notes = pair_experiment(hooked_model, pairs, columns, method)
    notes += _notes_on_pairs(request.prompts, pairs)
    sites, patch_sets = _sites_to_patch(hooked_model, request, len(labels))

    # Denoising should raise the corrupted run's score. The other methods should lower the clean run's.
    sign = 1 if method == "denoise" else -1
    # The first call decides for the whole job, so it must get terms that are really patched.
    runner.can_use_fast_path(terms, donor)
    clean, corrupted = _unpatched_logit_differences(runner, pairs)
    if request.into:
        sites, scores = patch_paths_into(runner, terms, donor, request.into)
    else:
        attribution = None if request.members else runner.attribution(terms, donor)
        if attribution is not None:
            on_preview(AttributionPreview(heads=sign * attribution, clean=clean, corrupted=corrupted))
        scores = runner.sweep(terms, [frozenset(), *patch_sets], donor, progress_range=(8, 100))

    first_pair = pairs[0]
    queries = sorted({first_pair.first_difference, len(first_pair.clean) - 1})
    return PatchResult(
        layers=hooked_model.n_layers,
        heads=hooked_model.n_heads,
        clean=clean,
        corrupted=corrupted,
        sites=sites,
        effects=sign * (scores[1:] - scores[0]),
        columns=labels,
        tokens=decode_tokens(hooked_model, first_pair.clean),
        queries=queries,
        patterns=attention_patterns(hooked_model, first_pair.clean, queries),
        notes=notes,
    )


def _notes_on_pairs(prompts: PairSource, pairs: Sequence[EncodedPair]) -> Iterator[str]:
    """What the user should know about pairs that they did not write themselves."""
    if isinstance(prompts, ItemPrompts):
        differing = median(sum(map(ne, pair.clean, pair.corrupted)) for pair in pairs)
        length = median(len(pair.clean) for pair in pairs)
        note = (
            f"Each item of {prompts.name} is paired with the nearest one of equal length that has another "
            f"answer. A typical pair differs in {differing:.0f} of its {length:.0f} tokens."
        )
        if 4 * differing > length:
            note += (
                " With so many, the map shows all that tells two items apart, and not one step of the task."
            )
        yield note
    if len(pairs) < (prompts.keep or 0):
        yield f"{prompts.name} has only {len(pairs)} usable pairs."


def _sites_to_patch(
    hooked_model: HookedModel, request: PatchRequest, n_columns: int
) -> tuple[list[str], list[PatchSet]]:
    """The name and the patch set of each row of the result. Path patching finds its own."""
    if request.into:
        return [], []
    if request.members:
        members = _parse_members(hooked_model, request.members)
        random_sets = draw_random_sets(members, hooked_model.components(), RANDOM_SET_COUNT)
        return ["set"] + ["random"] * len(random_sets), [members, *random_sets]
    components = hooked_model.components()
    for layer in range(hooked_model.n_layers):
        components += [Component("stream", layer, column) for column in range(n_columns)]
    return [str(component) for component in components], singleton_sets(components)


def _unpatched_logit_differences(
    runner: PatchRunner, pairs: Sequence[EncodedPair]
) -> tuple[np.ndarray, np.ndarray]:
    """The logit differences on the clean prompts, and on the corrupted ones."""
    terms = [
        logit_difference_term(pair, prompt, prompt)
        for pair in pairs
        for prompt in (pair.clean, pair.corrupted)
    ]
    scores = runner.sweep(terms, [frozenset()], Donor(), progress_range=(0, 3))
    clean, corrupted = scores.reshape(-1, 2).T
    return clean, corrupted


def _parse_members(hooked_model: HookedModel, names: Sequence[str]) -> PatchSet:
    """The heads and MLPs with these names. Refuses any that the model does not have."""
    members = frozenset(map(Component.parse, names))
    if unknown := sorted(members - set(hooked_model.components())):
        raise UserError(
            f"{unknown[0]} is not a head or an MLP of this model, which has {hooked_model.n_layers} layers "
            f"of {hooked_model.n_heads} heads, each counted from 0."
        )
    return members
