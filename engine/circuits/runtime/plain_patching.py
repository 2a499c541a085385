"""Activation patching by its definition: one complete forward pass per patch set.

``fast_patching`` gives the same numbers, and each job first checks it against this module. Models for which
it is not correct take this path. The donor is the run that the patched activations are taken from.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from shamrun.engine.circuits.components import EMBED, NORM, UNEMBED, Component, PatchSet
from shamrun.engine.circuits.runtime.experiment import Donor, ScoredSequence, ScoreTerm
from shamrun.engine.circuits.runtime.hooked_model import Activations, HookedModel, PlacedHook, Site


@torch.no_grad()
def sweep(
    hooked_model: HookedModel,
    terms: Sequence[ScoreTerm],
    patch_sets: Sequence[PatchSet],
    donor: Donor,
    stop_if_preempted: Callable[[], None],
) -> Float[Tensor, "patch_sets terms"]:
    """Score every term under every patch set."""
    sequences = [sequence for term in terms for sequence in term]
    tokens = pad_right(hooked_model, [sequence.tokens for sequence in sequences])
    columns = pad_right(
        hooked_model,
        [[sequence.column(position) for position in range(len(sequence.tokens))] for sequence in sequences],
    )
    donor_tokens = pad_right(hooked_model, [sequence.donor for sequence in sequences])
    donor_activations = donor.activations(hooked_model, donor_tokens, hooked_model.logits)
    rows = []
    for patch_set in patch_sets:
        stop_if_preempted()
        hooks = _patch_hooks(hooked_model, patch_set, donor, donor_activations, columns)
        with hooked_model.hooks(hooks), _patch_norm_and_unembed(hooked_model, patch_set, donor):
            log_probs = hooked_model.logits(tokens).log_softmax(dim=-1)
        scores = torch.stack(
            [_score(sequence, row) for sequence, row in zip(sequences, log_probs, strict=True)]
        )
        by_term = scores.split([len(term) for term in terms])
        rows.append(torch.stack([term_scores.sum() for term_scores in by_term]))
    return torch.stack(rows)


def pad_right(hooked_model: HookedModel, rows: Sequence[Sequence[int]]) -> Int[Tensor, "rows positions"]:
    """Stack rows into a tensor on the model's device, with zeros after the shorter ones."""
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(hooked_model.device)


def _score(sequence: ScoredSequence, log_probs: Float[Tensor, "positions vocabulary"]) -> Tensor:
    positions = list(range(sequence.start - 1, len(sequence.tokens) - 1))
    labels = list(sequence.tokens[sequence.start :])
    return sequence.weight * log_probs[positions, labels].sum()


def _patch_hooks(
    hooked_model: HookedModel,
    patch_set: PatchSet,
    donor: Donor,
    donor_activations: Activations,
    columns: Int[Tensor, "rows positions"],
) -> list[PlacedHook]:
    """The hooks that patch the heads, MLPs, residual stream and embedding in a patch set."""
    hooks: list[PlacedHook] = []

    def replace(site: Site, where: Tensor) -> None:
        replacement = donor_activations[site]
        hooks.append((site, lambda activation: torch.where(where[..., None], replacement, activation)))

    everywhere = torch.ones_like(columns, dtype=torch.bool)
    for kind, layer, number in patch_set:
        if kind == "mlp":
            replace((kind, layer), everywhere)
        elif kind == "stream":
            replace((kind, layer), columns == number)
    if EMBED in patch_set:
        replace(("stream", 0), everywhere)
    for layer in {component.layer for component in patch_set if component.kind == "head"}:
        is_patched = [
            float(Component("head", layer, head) in patch_set) for head in range(hooked_model.n_heads)
        ]
        head_mask = torch.tensor([is_patched], device=hooked_model.device)
        hooks += donor.head_hooks(hooked_model, layer, donor_activations["head", layer], head_mask)
    return hooks


@contextmanager
def _patch_norm_and_unembed(hooked_model: HookedModel, patch_set: PatchSet, donor: Donor) -> Iterator[None]:
    """Patch the final norm or the unembedding, by applying the donor's weights to this run's stream."""
    with ExitStack() as stack:
        for component, bridge_name in ((NORM, "ln_final"), (UNEMBED, "unembed")):
            if component in patch_set and component in donor.modules:
                stack.enter_context(
                    getattr(hooked_model.bridge, bridge_name).register_forward_hook(
                        lambda _module, args, _output, replacement=donor.modules[component]: replacement(
                            *args
                        )
                    )
                )
        yield
