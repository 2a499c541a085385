"""The reasons for which a gain is not promoted, whatever its gates say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from shamrun.engine.core import join_names, pluralize
from shamrun.engine.verdict.levels import FEWEST_SEEDS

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
    fix: str

    def __str__(self) -> str:
        return f"{self.reason} {self.fix}"

    @property
    def voids_gates(self) -> bool:
        """Whether the gates are too unsound even to reject on."""
        return self.kind in ("one_seed", "missing", "invariant", "diverged")


def seed_blockers(seeds: Mapping[str, int]) -> list[Blocker]:
    """``seeds`` has the number of each arm that trains."""
    fix = f"Run every arm at {FEWEST_SEEDS} seeds or more; in a protocol, that is `seeds: [0, 1, 2]`."
    if lone := [arm for arm, count in seeds.items() if count < 2]:
        reason = (
            f"There is only one seed of {join_names(lone)}, so a lucky run cannot be told from an effect."
        )
        return [Blocker("one_seed", reason, fix)]
    if few := [arm for arm, count in seeds.items() if count < FEWEST_SEEDS]:
        reason = f"There are only two seeds of {join_names(few)}. Two lucky runs can look like a real gain."
        return [Blocker("few_seeds", reason, fix)]
    return []


def shape_blockers(controls: int, checkpoints: int) -> list[Blocker]:
    """What is known from the shape of a study, before anything has run."""
    found = []
    if not controls:
        fix = "Add an outcome that the training should not affect."
        found.append(Blocker("no_control", "There is no negative control.", fix))
    if checkpoints < FEWEST_CHECKPOINTS:
        reason = f"With {pluralize(checkpoints, 'checkpoint')} there is no trajectory to judge."
        fix = f"Evaluate at least {FEWEST_CHECKPOINTS} checkpoints, step 0 among them."
        found.append(Blocker("few_checkpoints", reason, fix))
    return found


def no_placebo(why: str, fix: str = "Add an arm with a shuffled or random reward.") -> Blocker:
    return Blocker("no_placebo", f"There is no working placebo: {why}.", fix)


def missing(gaps: Sequence[str], fix: str) -> list[Blocker]:
    more = f"; and {len(gaps) - 4} more" if len(gaps) > 4 else ""
    return [Blocker("missing", f"Results are missing: {'; '.join(gaps[:4])}{more}.", fix)] if gaps else []
