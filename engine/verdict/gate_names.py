"""The names and defaults of the four gates. This module imports no numerical library."""

from typing import Final, Literal

DEFAULT_E_VALUE_THRESHOLD: Final = 1.25
"""The E-value that gate (d) must exceed."""
GateName = Literal["placebo", "negative_control", "trajectory", "e_value"]
"""Gates (a) to (d), in that order."""
GATE_TITLES: dict[GateName, str] = {
    "placebo": "placebo",
    "negative_control": "negative control",
    "trajectory": "trajectory",
    "e_value": "E-value",
}
GATES_BY_PRIORITY: tuple[GateName, ...] = ("placebo", "trajectory", "e_value", "negative_control")
"""If several gates are inconclusive, the first of them in this order explains the verdict."""
BASELINE_LABEL: Final = "its baseline"
"""What messages call the comparison of main with no other arm."""
