"""What a mediation analysis measures, and what it cannot show."""

from shamrun.engine.circuits.descriptions import INTERVENTION, MethodDescription

REQUIRED_SHARE = 0.8
"""The share of the gap between the two models that a set of components must carry."""
ANSWER_MEASURE = "probability of the right answer"
REASONED_ANSWER_MEASURE = "probability of the trained model's answer, given its reasoning"
REASONING_MEASURE = "log-probability per token of the trained model's reasoning"
MEDIATION_DESCRIPTION = MethodDescription(
    "Mediation",
    INTERVENTION,
    "which parts carry the gain?",
    "that they were changed, or that no other set carries it too",
)
