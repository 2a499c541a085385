"""What circuit discovery tests, and what it cannot show."""

from shamrun.engine.circuits.descriptions import INTERVENTION, MethodDescription

DISCOVERY_DESCRIPTION = MethodDescription(
    "Discovery",
    INTERVENTION,
    "which edges tell the two prompts apart?",
    "parts that both prompts need, or that the circuit is the only one",
)
