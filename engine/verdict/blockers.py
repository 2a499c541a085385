"""The reasons for which a gain is not promoted, whatever its gates say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from shamrun.engine.verdict.levels import FEWEST_SEEDS
from shamrun.engine.words import counted, listed

Kind = Literal[
    "one_seed",
    "few_seeds",
    "no_key",
    "no_placebo",
    "format",
    "no_control",
    "few_checkpoints",
    "missing",
    "invariant",
    "faults",
    "diverged",
]
FEWEST_CHECKPOINTS = 4


@dataclass(frozen=True)
class Blocker:
    kind: Kind
    reason: str
    mend: str

    def __str__(self) -> str:
        return f"{self.reason} {self.mend}"

    @property
    def voids_gates(self) -> bool:
        """Whether the gates are too unsound even to reject on."""
        return self.kind in ("one_seed", "missing", "invariant", "diverged")


def seed_blockers(seeds: Mapping[str, int]) -> list[Blocker]:
    """``seeds`` has the number of each arm that trains."""
    fix = f"Run every arm at {FEWEST_SEEDS} seeds or more; in a protocol, that is `seeds: [0, 1, 2]`."
    if lone := [arm for arm, count in seeds.items() if count < 2]:
        reason = f"There is only one seed of {listed(lone)}, so a lucky run cannot be told from an effect."
        return [Blocker("one_seed", reason, fix)]
    if few := [arm for arm, count in seeds.items() if count < FEWEST_SEEDS]:
        reason = f"There are only two seeds of {listed(few)}. Two lucky runs can look like a real gain."
        return [Blocker("few_seeds", reason, fix)]
    return []


def shape_blockers(controls: int, checkpoints: int) -> list[Blocker]:
    """What is known from the shape of a study, before anything has run."""
    found = []
    if not controls:
        mend = "Add an outcome that the training should not affect."
        found.append(Blocker("no_control", "There is no negative control.", mend))
    if checkpoints < FEWEST_CHECKPOINTS:
        reason = f"With {counted(checkpoints, 'checkpoint')} there is no trajectory to judge."
        mend = f"Evaluate at least {FEWEST_CHECKPOINTS} checkpoints, step 0 among them."
        found.append(Blocker("few_checkpoints", reason, mend))
    return found


def no_placebo(why: str, mend: str = "Add an arm with a shuffled or random reward.") -> Blocker:
    return Blocker("no_placebo", f"There is no working placebo: {why}.", mend)


def missing(gaps: Sequence[str], mend: str) -> list[Blocker]:
    more = f"; and {len(gaps) - 4} more" if len(gaps) > 4 else ""
    return [Blocker("missing", f"Results are missing: {'; '.join(gaps[:4])}{more}.", mend)] if gaps else []
