"""The fast path of activation patching. It gives the numbers of ``plain_patching`` with far less work.

Each patch set starts at its first layer, and runs only on the tokens that a patch can affect. The keys and
values of earlier tokens are cached from one unpatched pass. Patch sets run side by side as a batch, and
each joins it at its own layer. Only the scored positions are unembedded, and where possible only for the
scored tokens. ``PackRun`` does this work.
"""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from shamrun.engine.circuits.components import PatchSet
from shamrun.engine.circuits.runtime.experiment import Donor, ScoreTerm
from shamrun.engine.circuits.runtime.hooked_model import HookedModel
from shamrun.engine.circuits.runtime.pack_run import OutputPatch, PackRun, PatchMasks


@torch.no_grad()
def sweep(
    hooked_model: HookedModel,
    terms: Sequence[ScoreTerm],
    patch_sets: Sequence[PatchSet],
    donor: Donor,
    stop_if_preempted: Callable[[], None],
    memory_budget: int,
) -> Float[Tensor, "patch_sets terms"]:
    """Score every term under every patch set, in batches of at most about ``memory_budget`` bytes."""
    run = PackRun(hooked_model, terms, donor, memory_budget)
    start_layers = [run.start_layer(patch_set) for patch_set in patch_sets]
    # The other patch sets can change nothing, so they get the unpatched scores.
    rows_to_run = [
        row
        for row, patch_set in enumerate(patch_sets)
        if start_layers[row] < hooked_model.n_layers or patch_set & donor.modules.keys()
    ]

    def batch_order(row: int) -> tuple[int, bool]:
        # Within a layer, patches of the stream come first, so that the rest can skip that layer's attention.
        only_heads_and_mlps = all(component.kind in ("head", "mlp") for component in patch_sets[row])
        return start_layers[row], only_heads_and_mlps

    rows_to_run.sort(key=batch_order)
    scores = run.unpatched_scores().repeat(len(patch_sets), 1)
    for first in range(0, len(rows_to_run), run.batch_size):
        stop_if_preempted()
        rows = rows_to_run[first : first + run.batch_size]
        scores[rows] = run.patched_scores(run.build_masks([patch_sets[row] for row in rows]))
    return scores


def attribution(
    hooked_model: HookedModel, terms: Sequence[ScoreTerm], donor: Donor, memory_budget: int
) -> Float[Tensor, "layers heads"]:
    """Attribution patching: a first-order estimate of what patching each head adds to the terms' sum."""
    run = PackRun(hooked_model, terms, donor, memory_budget)
    head_mask = torch.zeros(
        1, hooked_model.n_layers, hooked_model.n_heads, device=hooked_model.device, requires_grad=True
    )
    masks = PatchMasks(
        start_layers=[0],
        heads=head_mask,
        mlps=head_mask.new_zeros(1, hooked_model.n_layers),
        streams={},
        outputs=[OutputPatch()],
    )
    with torch.enable_grad():
        total = run.patched_scores(masks).sum()
    return torch.autograd.grad(total, head_mask)[0][0]
