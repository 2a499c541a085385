"""What a sweep is given: sequences, how they are scored, and where patched activations come from."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from jaxtyping import Float
from torch import Tensor, nn

from shamrun.engine.circuits.components import NORM, UNEMBED, Component
from shamrun.engine.circuits.runtime.hooked_model import Activations, Hook, HookedModel, ModelWeights


@dataclass(frozen=True)
class ScoredSequence:
    """A prompt and a continuation. It scores ``weight`` times the continuation's log-probability."""

    tokens: tuple[int, ...]
    start: int
    """Where the continuation begins."""
    donor: tuple[int, ...]
    """For each token: the donor's token or, where the donor is a table, its row."""
    weight: float = 1.0
    columns: tuple[int, ...] = ()
    """For each token of the prompt: its column of the residual stream's map, or -1."""

    def column(self, position: int) -> int:
        return self.columns[position] if position < len(self.columns) else -1


Term = Sequence[ScoredSequence]
"""One number, the sum of its spans' scores. A logit difference has two spans, weighted 1 and -1."""


@dataclass(frozen=True)
class Donor:
    """By default the same model, run on the spans' donor tokens."""

    table: Activations | None = None
    weights: ModelWeights | None = None
    trained: frozenset[Component] = frozenset()
    """The components whose weights differ between the donor and the recipient."""
    modules: dict[object, nn.Module] = field(default_factory=dict)
    """Copies of the donor's own: each layer's output projection, the final norm and the unembedding."""

    @classmethod
    def model(cls, hooked_model: HookedModel, weights: ModelWeights) -> "Donor":
        """Another model, for the one that the lens now is."""
        recipient, before = hooked_model.weights, hooked_model.fingerprints()
        hooked_model.swap(weights)
        trained = frozenset(
            part for part, found in hooked_model.fingerprints().items() if found != before[part]
        )
        modules: dict[object, nn.Module] = {
            c.layer: hooked_model.projection(c.layer) for c in trained if c.kind == "head"
        }
        modules |= {
            end: module
            for end, module in ((NORM, hooked_model.norm), (UNEMBED, hooked_model.unembed))
            if end in trained
        }
        donor = cls(weights=weights, trained=trained, modules=copy.deepcopy(modules))
        hooked_model.swap(recipient)
        return donor

    def activations(
        self, hooked_model: HookedModel, keys: Tensor, run: Callable[[Tensor], object]
    ) -> Activations:
        if self.table is not None:
            return {site: rows[keys] for site, rows in self.table.items()}
        recipient = hooked_model.weights
        hooked_model.swap(self.weights or recipient)
        with hooked_model.recording() as recorded, torch.no_grad():
            run(keys)
        hooked_model.swap(recipient)
        return recorded

    def head_hooks(
        self,
        hooked_model: HookedModel,
        layer: int,
        theirs: Float[Tensor, "#batch tokens heads d"],
        share: Float[Tensor, "#batch heads"],
    ) -> list[tuple[tuple[str, int], Hook]]:
        """Give each head this share of the donor's output.

        Between two models that is more than the donor's ``z``, since a head's rows of the output
        projection are its own weights too. Each head has an equal part of the projection's bias.
        """
        mask = share[:, None, :, None]
        if (project := self.modules.get(layer)) is None:
            return [(("head", layer), lambda z: torch.lerp(z, theirs, mask))]
        moved = share.mean(dim=1)[:, None, None]
        nothing = theirs.new_zeros(1, 1, theirs[0, 0].numel())
        biases = torch.lerp(project(nothing), hooked_model.projection(layer)(nothing), moved)
        return [
            (("head", layer), lambda z: z * (1 - mask)),
            (("attention", layer), lambda out: out + project((theirs * mask).flatten(2)) - biases),
        ]
