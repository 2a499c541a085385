"""The stored result of causal scrubbing."""

from pydantic import BaseModel

from shamrun.engine.circuits.storage import Array, StoredResult


class InterchangeCounts(BaseModel):
    """The counts of one node's interchange interventions, which give it its value from another prompt."""

    trials: int
    right: int
    """The trials in which the model gave the answer that the hypothesis predicts."""
    changing: int
    """The trials in which the hypothesis predicts an answer other than the prompt's own."""
    right_changing: int
    """The trials that are both right and changing."""


class NodeTestScores(StoredResult):
    """The scores of a scrub without one node, or without one feature of a node, for each prompt."""

    node: str
    feature: str | None
    kl: Array
    logit_difference: Array


class ScrubResult(StoredResult):
    """The result of a scrub for each prompt.

    Each ``kl`` field is the KL divergence from the model's next-token distribution to another one. A donor
    is another prompt, whose activations replace a prompt's own.
    """

    prompts: list[str]
    top_tokens: list[list[str]]
    """For each prompt: the model's likeliest token, and the scrubbed model's."""
    kl: Array
    """To the scrubbed model."""
    kl_empty: Array
    """To the empty hypothesis, which is the model on a random prompt."""
    kl_kept: Array
    """To the model with only the kept components, and every other node scrubbed away."""
    kl_floor: Array | None
    """To the whole model on a donor that agrees on all features, or NaN without one. ``None`` at rung 2."""
    kl_random: Array
    """Random hypotheses by prompts: to the model as each random hypothesis scrubs it."""
    logit_differences: Array
    """A row each for the model, the scrubbed model, the empty hypothesis and the kept components alone."""
    without_donor: dict[str, float]
    """By node, the share of prompts for which it found no donor. The random prompts have no name."""
    interchanges: dict[str, InterchangeCounts]
    """By node, for the nodes that have features."""
    has_donors: list[bool] | None = None
    """For each prompt, whether all of its draws found a donor. The other prompts are left out."""
    random_logit_differences: Array | None = None
    """Random hypotheses by prompts."""
    node_tests: list[NodeTestScores] | None = None
    """``None`` in a result of study format 1, which also lacks the two fields above and the kept row."""
