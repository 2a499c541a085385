"""The names that every study shares, and the id of a run."""

from typing import Final, NamedTuple

MAIN: Final = "main"
TARGET: Final = "target"
NOTHING: Final = "nothing"
"""What main is compared with when it is compared with no arm. No arm may take this name."""


class RunId(NamedTuple):
    """One arm at one seed, written ``main/0``."""

    arm: str
    seed: int

    def __str__(self) -> str:
        return f"{self.arm}/{self.seed}"
