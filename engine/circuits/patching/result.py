"""The stored result of activation patching."""

from shamrun.engine.circuits.storage import Array, StoredResult


class AttributionPreview(StoredResult):
    """An estimate by attribution, while the exact sweep runs."""

    is_preview = True
    heads: Array
    """Layers by heads: the mean raw effect."""
    clean: Array
    corrupted: Array


class PatchResult(StoredResult):
    """Logit differences. An effect is how far a patch moved one from the run that was patched."""

    layers: int
    heads: int
    clean: Array
    corrupted: Array
    sites: list[str]
    """Each component alone; or, for a set, ``set`` and then ``random`` for each random one."""
    effects: Array
    """Sites by prompts."""
    columns: list[str]
    """The residual stream's columns, by the first pair's tokens."""
    tokens: list[str]
    """The first pair's clean prompt."""
    queries: list[int]
    patterns: Array
    """Layers by heads by queries by tokens: the attention paid on that prompt."""
    notes: list[str]
