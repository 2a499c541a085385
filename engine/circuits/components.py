"""The components of a transformer that can be patched, and how their names are written."""

import random
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from shamrun.engine.core import UserError

ComponentKind = Literal["head", "mlp", "stream", "embed", "norm", "unembed"]
_NAME_PATTERN = re.compile(r"L(\d{1,4})(?:H(\d{1,4})|(MLP)|@(\d{1,4}))", re.IGNORECASE)


class Component(NamedTuple):
    """One patchable part of a model, such as the head ``L9H10``, the MLP ``L9MLP`` or ``embed``.

    The kind ``stream`` is the residual stream as it enters a layer, at one column of tokens (``L9@2``).
    """

    kind: ComponentKind
    layer: int = 0
    number: int = 0
    """The index of the head or, for the residual stream, of the column of tokens."""

    def __str__(self) -> str:
        suffixes = {"head": f"H{self.number}", "mlp": "MLP", "stream": f"@{self.number}"}
        if self.kind in suffixes:
            return f"L{self.layer}{suffixes[self.kind]}"
        return self.kind

    @classmethod
    def parse(cls, name: str) -> "Component":
        """Parse a component's name, in upper or lower case."""
        if match := _NAME_PATTERN.fullmatch(name):
            layer, head, mlp, column = match.groups()
            if head:
                return cls("head", int(layer), int(head))
            if mlp:
                return cls("mlp", int(layer))
            return cls("stream", int(layer), int(column))
        for component in NON_LAYER_COMPONENTS:
            if name.lower() == component.kind:
                return component
        raise UserError(f"{name} is not a component. Write a head as L9H10, and an MLP as L9MLP.")


EMBED = Component("embed")
NORM = Component("norm")
UNEMBED = Component("unembed")
NON_LAYER_COMPONENTS = (EMBED, NORM, UNEMBED)
"""The components outside the layers: the embedding, the final norm and the unembedding."""
PatchSet = frozenset[Component]
"""Components that are patched together."""


def singleton_sets(components: Iterable[Component]) -> list[PatchSet]:
    """One patch set per component, so that each is patched by itself."""
    return [frozenset([component]) for component in components]


class Receiver(NamedTuple):
    """The input at which an edge ends: ``L9H9.q``, ``L5MLP`` or ``logits``."""

    component: Component
    port: str = ""
    """Which input of a head: ``q``, ``k`` or ``v``. Empty for other components."""

    def __str__(self) -> str:
        if self == LOGITS:
            return "logits"
        return f"{self.component}.{self.port}" if self.port else str(self.component)

    @classmethod
    def parse(cls, name: str) -> "Receiver":
        """Parse a receiver's name, in upper or lower case."""
        component_name, _, port = name.lower().partition(".")
        if component_name == "logits" and not port:
            return LOGITS
        receiver = cls(Component.parse(component_name), port)
        is_head_input = receiver.component.kind == "head" and port in ("q", "k", "v")
        is_mlp_input = receiver.component.kind == "mlp" and not port
        if not (is_head_input or is_mlp_input or receiver == LOGITS):
            raise UserError(f"No edge ends at {name}. Write L9H9.q, L9H9.k, L9H9.v, L9MLP or logits.")
        return receiver


LOGITS = Receiver(UNEMBED)


RANDOM_SET_COUNT = 39
"""How many random sets a set of components is compared with."""


def draw_random_sets(members: PatchSet, candidates: Sequence[Component], count: int) -> list[PatchSet]:
    """Draw sets from ``candidates`` that have as many components of each kind as ``members``."""
    rng = random.Random(0)
    sizes = sorted(Counter(component.kind for component in members).items())
    by_kind = {kind: [component for component in candidates if component.kind == kind] for kind, _ in sizes}
    return [
        frozenset(component for kind, size in sizes for component in rng.sample(by_kind[kind], size))
        for _ in range(count)
    ]
