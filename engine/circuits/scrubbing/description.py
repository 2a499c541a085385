"""What causal scrubbing tests, and what it cannot show."""

from shamrun.engine.circuits.descriptions import INTERVENTION, MethodDescription

SCRUBBING_DESCRIPTIONS = {
    2: MethodDescription(
        "Resample ablation",
        INTERVENTION,
        "do these parts suffice?",
        "what they mean; give the nodes features for that",
    ),
    3: MethodDescription(
        "Causal scrubbing",
        "rung 3 (counterfactual)",
        "do the nodes depend on only these features?",
        "that it is the only such hypothesis, or that the features are the model's own",
    ),
}
"""By the hypothesis's rung in Pearl's causal hierarchy: 2 without features, and 3 with them."""


def hypotheses_tried_sentence(count: int) -> str:
    """A warning that says how many hypotheses have been tried on a task."""
    tried = "1 hypothesis has" if count == 1 else f"{count} hypotheses have"
    return (
        f"{tried} been tried on this task, all on the same prompts. The more you try, the less a pass means."
    )
