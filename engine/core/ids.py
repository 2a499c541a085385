"""The names that every study shares, and the id of a run."""

from typing import Final, NamedTuple

MAIN: Final = "main"
"""The id of the arm that trains on the real reward."""
TARGET: Final = "target"
"""The id of the outcome that the training is meant to improve."""
NO_PLACEBO: Final = "nothing"
"""The name of the comparison that subtracts no placebo from main's gain. No arm may have this name."""


class RunId(NamedTuple):
    """The id of a run, which is one arm at one seed. It is written ``main/0``."""

    arm: str
    seed: int

    def __str__(self) -> str:
        return f"{self.arm}/{self.seed}"
