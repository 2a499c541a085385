"""Activation patching as it is defined: one whole forward pass for each edit.

``fast.py`` gives the same numbers, and is checked against this before each use. Models that it cannot
serve take this path.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from shamrun.engine.circuits.components import EMBED, NORM, UNEMBED, Component, PatchSet
from shamrun.engine.circuits.runtime.experiment import Donor, ScoredSequence, Term
from shamrun.engine.circuits.runtime.hooked_model import Activations, Hook, HookedModel


@torch.no_grad()
def sweep(
    hooked_model: HookedModel,
    terms: Sequence[Term],
    edits: Sequence[PatchSet],
    donor: Donor,
    pause: Callable[[], None],
) -> Float[Tensor, "edits terms"]:
    spans = [span for term in terms for span in term]
    tokens = padded(hooked_model, [span.tokens for span in spans])
    columns = padded(hooked_model, [[*map(span.column, range(len(span.tokens)))] for span in spans])
    theirs = donor.activations(
        hooked_model, padded(hooked_model, [span.donor for span in spans]), hooked_model.logits
    )
    rows = []
    for edit in edits:
        pause()
        with (
            hooked_model.hooked(_hooks(hooked_model, edit, donor, theirs, columns)),
            _ends(hooked_model, edit, donor),
        ):
            log_probabilities = hooked_model.logits(tokens).log_softmax(dim=-1)
        scores = iter(_score(span, row) for span, row in zip(spans, log_probabilities, strict=True))
        rows.append(torch.stack([torch.stack([next(scores) for _ in term]).sum() for term in terms]))
    return torch.stack(rows)


def padded(hooked_model: HookedModel, rows: Sequence[Sequence[int]]) -> Int[Tensor, "rows positions"]:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(hooked_model.device)


def _score(span: ScoredSequence, log_probabilities: Float[Tensor, "positions vocabulary"]) -> Tensor:
    places = range(span.start - 1, len(span.tokens) - 1)
    return span.weight * log_probabilities[[*places], [*span.tokens[span.start :]]].sum()


def _hooks(
    hooked_model: HookedModel,
    edit: PatchSet,
    donor: Donor,
    theirs: Activations,
    columns: Int[Tensor, "rows positions"],
) -> list[tuple[tuple[str, int], Hook]]:
    hooks: list[tuple[tuple[str, int], Hook]] = []

    def replace(site: tuple[str, int], value: Tensor, where: Tensor) -> None:
        hooks.append((site, lambda own: torch.where(where[..., None], value, own)))

    everywhere = torch.ones_like(columns, dtype=torch.bool)
    for kind, layer, number in edit:
        if kind == "mlp":
            replace((kind, layer), theirs[kind, layer], everywhere)
        elif kind == "stream":
            replace((kind, layer), theirs[kind, layer], columns == number)
    if EMBED in edit:
        replace(("stream", 0), theirs["stream", 0], everywhere)
    for layer in {component.layer for component in edit if component.kind == "head"}:
        chosen = [[float(Component("head", layer, head) in edit) for head in range(hooked_model.heads)]]
        hooks += donor.head_hooks(
            hooked_model, layer, theirs["head", layer], torch.tensor(chosen, device=hooked_model.device)
        )
    return hooks


def _ends(hooked_model: HookedModel, edit: PatchSet, donor: Donor) -> ExitStack:
    """Moving the final norm or the unembedding means applying the donor's weights to this run's stream."""
    stack = ExitStack()
    for end, name in ((NORM, "ln_final"), (UNEMBED, "unembed")):
        if end in edit and (module := donor.modules.get(end)) is not None:
            own = getattr(hooked_model.bridge, name)
            stack.enter_context(own.register_forward_hook(lambda _, given, __, module=module: module(*given)))
    return stack
