"""The stored result of causal scrubbing."""

from pydantic import BaseModel

from shamrun.engine.circuits.storage import Array, StoredResult


class Interchange(BaseModel):
    trials: int
    right: int
    changing: int
    """The trials in which the hypothesis expects another answer than the prompt's own."""
    right_changing: int


class ScrubResult(StoredResult):
    """For each prompt, the KL from the model's next-token distribution to another."""

    prompts: list[str]
    top_tokens: list[list[str]]
    """The model's likeliest token, and the scrubbed model's."""
    kl: Array
    kl_empty: Array
    kl_kept: Array
    """With the kept components, and no node."""
    kl_floor: Array | None
    """To the whole model on a donor that agrees on every feature of the hypothesis."""
    kl_random: Array
    logit_differences: Array
    """The model's, the scrubbed model's and the empty hypothesis's."""
    without_donor: dict[str, float]
    """By node, the share of its draws that found only the prompt itself. No name is the random prompts."""
    interchanges: dict[str, Interchange]
