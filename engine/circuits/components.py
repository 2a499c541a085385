"""The parts of a network that can be patched, and their names."""

import random
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from shamrun.engine.core import UserError

ComponentKind = Literal["head", "mlp", "stream", "embed", "norm", "unembed"]
_NAME = re.compile(r"L(\d{1,4})(?:H(\d{1,4})|(MLP)|@(\d{1,4}))", re.IGNORECASE)


class Component(NamedTuple):
    kind: ComponentKind
    layer: int = 0
    number: int = 0
    """Which head or, for the residual stream entering a layer, which column of tokens."""

    def __str__(self) -> str:
        suffix = {"head": f"H{self.number}", "mlp": "MLP", "stream": f"@{self.number}"}.get(self.kind)
        return f"L{self.layer}{suffix}" if suffix else self.kind

    @classmethod
    def named(cls, name: str) -> "Component":
        if found := _NAME.fullmatch(name):
            layer, head, mlp, column = found.groups()
            return cls("head" if head else "mlp" if mlp else "stream", int(layer), int(head or column or 0))
        if end := {str(end): end for end in ENDS}.get(name.lower()):
            return end
        raise UserError(f"{name} is not a component. Write a head as L9H10, and an MLP as L9MLP.")


EMBED, NORM, UNEMBED = ENDS = Component("embed"), Component("norm"), Component("unembed")
PatchSet = frozenset[Component]
"""Components that are patched together."""


def each_alone(components: Iterable[Component]) -> list[PatchSet]:
    return [frozenset([component]) for component in components]


class Receiver(NamedTuple):
    """Where an edge ends: ``L9H9.q``, ``L5MLP`` or ``logits``."""

    part: Component
    port: str = ""

    def __str__(self) -> str:
        return "logits" if self == LOGITS else f"{self.part}{'.' * bool(self.port)}{self.port}"

    @classmethod
    def named(cls, name: str) -> "Receiver":
        part, _, port = name.lower().partition(".")
        found = LOGITS if part == "logits" and not port else cls(Component.named(part), port)
        if found != LOGITS and (found.part.kind, port) not in (*(("head", p) for p in "qkv"), ("mlp", "")):
            raise UserError(f"No edge ends at {name}. Write L9H9.q, L9H9.k, L9H9.v, L9MLP or logits.")
        return found


LOGITS = Receiver(UNEMBED)


RANDOM_SETS = 39


def random_sets(members: PatchSet, pool: Sequence[Component], count: int) -> list[PatchSet]:
    """Each has as many components of each kind as ``members``."""
    rng, sizes = random.Random(0), sorted(Counter(part.kind for part in members).items())
    by_kind = {kind: [part for part in pool if part.kind == kind] for kind, _ in sizes}
    return [
        frozenset(part for kind, size in sizes for part in rng.sample(by_kind[kind], size))
        for _ in range(count)
    ]
