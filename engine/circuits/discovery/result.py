"""The stored result of circuit discovery."""

from pydantic import BaseModel

from shamrun.engine.circuits.storage import StoredResult


class Edge(BaseModel):
    sender: str
    receiver: str
    effect: float | None
    """The share of the gap that cutting it lost. ``None`` if time ran out before it was tested."""
    estimate: float


class DiscoveryResult(StoredResult):
    edges: list[Edge]
    possible: int
    tested: int
    faithfulness: float
    """The share of the gap that is left with every other edge cut."""
    prompts: int
    seconds: float
