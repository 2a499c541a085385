"""The stored result of activation patching."""

from shamrun.engine.circuits.storage import Array, StoredResult


class AttributionPreview(StoredResult):
    """An estimate of the heads' effects by attribution patching, shown until the exact result is ready."""

    is_preview = True
    heads: Array
    """Layers by heads: the mean raw effect."""
    clean: Array
    """The logit difference on each clean prompt."""
    corrupted: Array


class PatchResult(StoredResult):
    """The effect of each patch on the logit difference, for each pair of prompts.

    An effect is positive if denoising raised the logit difference, or if another method lowered it.
    """

    layers: int
    heads: int
    clean: Array
    """The unpatched logit difference on each clean prompt."""
    corrupted: Array
    sites: list[str]
    """What was patched: the components' names or, for a set, ``set`` and then ``random`` per random set."""
    effects: Array
    """Sites by prompts."""
    columns: list[str]
    """The labels of the residual stream's columns, taken from the first pair's tokens."""
    tokens: list[str]
    """The tokens of the first pair's clean prompt."""
    queries: list[int]
    """The positions in that prompt whose attention patterns are stored."""
    patterns: Array
    """Layers by heads by queries by tokens: the attention patterns on that prompt."""
    notes: list[str]
    """Warnings for the user about the pairs."""
