"""The inputs of a patching experiment: the sequences to score, and the source of patched activations.

A patch copies activations from one forward pass, the donor, into another, the recipient.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from jaxtyping import Float
from torch import Tensor, nn

from shamrun.engine.circuits.components import NORM, UNEMBED, Component
from shamrun.engine.circuits.runtime.fingerprints import weight_fingerprints
from shamrun.engine.circuits.runtime.hooked_model import Activations, HookedModel, ModelWeights, PlacedHook


@dataclass(frozen=True)
class ScoredSequence:
    """A prompt and a continuation. Its score is ``weight`` times the continuation's log-probability."""

    tokens: tuple[int, ...]
    start: int
    """The position at which the continuation begins."""
    donor: tuple[int, ...]
    """For each token: the token that the donor reads there or, for a table of activations, the row."""
    weight: float = 1.0
    columns: tuple[int, ...] = ()
    """For each token of the prompt: its column in the residual stream's heatmap, or -1."""

    def column(self, position: int) -> int:
        """The column of the token at this position, or -1 if it has none."""
        return self.columns[position] if position < len(self.columns) else -1


ScoreTerm = Sequence[ScoredSequence]
"""Sequences whose scores add up to one number. A logit difference has two, weighted 1 and -1."""


@dataclass(frozen=True)
class Donor:
    """The source of patched activations. By default it is the same model, run on the donor tokens."""

    table: Activations | None = None
    """Fixed activations to look up instead of running a model, as for zero or mean ablation."""
    weights: ModelWeights | None = None
    """The weights of another model to run, as for mediation."""
    trained: frozenset[Component] = frozenset()
    """The components whose weights differ between the donor and the recipient."""
    modules: dict[object, nn.Module] = field(default_factory=dict)
    """Copies of the donor's modules, where trained: output projections by layer, ``NORM`` and ``UNEMBED``."""

    @classmethod
    def from_weights(cls, hooked_model: HookedModel, weights: ModelWeights) -> "Donor":
        """A donor with these weights, for a recipient with the hooked model's current weights."""
        recipient_weights = hooked_model.weights
        recipient_fingerprints = weight_fingerprints(hooked_model)
        hooked_model.swap_weights(weights)
        trained = frozenset(
            component
            for component, fingerprint in weight_fingerprints(hooked_model).items()
            if fingerprint != recipient_fingerprints[component]
        )
        trained_layers = {component.layer for component in trained if component.kind == "head"}
        modules: dict[object, nn.Module] = {layer: hooked_model.projection(layer) for layer in trained_layers}
        if NORM in trained:
            modules[NORM] = hooked_model.norm
        if UNEMBED in trained:
            modules[UNEMBED] = hooked_model.unembed
        donor = cls(weights=weights, trained=trained, modules=copy.deepcopy(modules))
        hooked_model.swap_weights(recipient_weights)
        return donor

    @property
    def is_same_model(self) -> bool:
        """Whether the donor is the recipient's own model, so that the two differ only in their tokens."""
        return self.table is None and self.weights is None

    def activations(
        self, hooked_model: HookedModel, donor_tokens: Tensor, forward: Callable[[Tensor], object]
    ) -> Activations:
        """The donor's activations: rows of its table, or from calling ``forward`` with its weights."""
        if self.table is not None:
            return {site: rows[donor_tokens] for site, rows in self.table.items()}
        recipient_weights = hooked_model.weights
        hooked_model.swap_weights(self.weights or recipient_weights)
        with hooked_model.cache_activations() as cache, torch.no_grad():
            forward(donor_tokens)
        hooked_model.swap_weights(recipient_weights)
        return cache

    def head_hooks(
        self,
        hooked_model: HookedModel,
        layer: int,
        donor_z: Float[Tensor, "#batch tokens heads d_head"],
        head_mask: Float[Tensor, "#batch heads"],
    ) -> list[PlacedHook]:
        """Hooks that patch a layer's heads. The mask is 1 to take a head's output from the donor, or else 0.

        Between two models, patching ``z`` is not enough, since a head's weights include its rows of the
        output projection. Each head also owns an equal part of that projection's bias.
        """
        mask = head_mask[:, None, :, None]
        donor_projection = self.modules.get(layer)
        if donor_projection is None:
            return [(("head", layer), lambda z: torch.lerp(z, donor_z, mask))]
        patched_share = head_mask.mean(dim=1)[:, None, None]
        zero_z = donor_z.new_zeros(1, 1, donor_z[0, 0].numel())
        # Both projections add their full bias below, and subtracting this leaves the right mix of the two.
        extra_bias = torch.lerp(
            donor_projection(zero_z), hooked_model.projection(layer)(zero_z), patched_share
        )
        return [
            (("head", layer), lambda z: z * (1 - mask)),
            (
                ("attn_out", layer),
                lambda out: out + donor_projection((donor_z * mask).flatten(2)) - extra_bias,
            ),
        ]
