"""The stored result of circuit discovery."""

from pydantic import BaseModel

from shamrun.engine.circuits.storage import StoredResult


class DiscoveredEdge(BaseModel):
    """One edge of a discovered circuit, from a component's output to another's input."""

    sender: str
    receiver: str
    effect: float | None
    """The share of the gap that is lost when the edge is cut. ``None`` if time ran out before its test."""
    estimate: float
    """The same share, as estimated by attribution."""


class DiscoveryResult(StoredResult):
    """The edges that survived pruning."""

    edges: list[DiscoveredEdge]
    possible: int
    """The number of edges in the full model."""
    tested: int
    """The number of edges that got an exact test."""
    faithfulness: float
    """The share of the gap that remains when all edges outside the circuit are cut."""
    prompts: int
    seconds: float
