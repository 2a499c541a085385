"""Blockers: the reasons why a gain is not promoted, whatever its gates say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from shamrun.engine.core import join_names, pluralize
from shamrun.engine.verdict.levels import MIN_SEEDS

BlockerKind = Literal[
    "one_seed",  # an arm that trains has one seed
    "few_seeds",  # an arm has fewer than three runs that count
    "no_key",  # the gain does not depend on the question: it also shows against other items' answer keys
    "no_placebo",  # no placebo trained properly
    "format",  # most of the gain is answers becoming parsed
    "no_control",  # there is no negative control
    "few_checkpoints",  # there are too few checkpoints to show a trajectory
    "missing",  # a planned run or eval is missing
    "invariant",  # the results are not comparable
    "faults",  # the answers that could not be graded might change the result of a gate
    "diverged",  # a run of main diverged
]
MIN_CHECKPOINTS = 4
_MAX_GAPS_NAMED = 4


@dataclass(frozen=True)
class Blocker:
    """One reason why the verdict cannot be "promoted"."""

    kind: BlockerKind
    reason: str
    """What is wrong. Exported scores files store this text, and duplicates are found by comparing it."""
    fix: str
    """What the user can do about it."""

    def __str__(self) -> str:
        return f"{self.reason} {self.fix}"

    @property
    def invalidates_gates(self) -> bool:
        """Whether this blocker makes the gates too unreliable even for a rejection."""
        return self.kind in ("one_seed", "missing", "invariant", "diverged")


def seed_blockers(seeds: Mapping[str, int]) -> list[Blocker]:
    """A blocker if an arm has too few seeds. ``seeds`` has the number of seeds of each arm that trains."""
    fix = f"Run every arm at {MIN_SEEDS} seeds or more; in a protocol, that is `seeds: [0, 1, 2]`."
    if arms := [arm for arm, count in seeds.items() if count < 2]:
        reason = (
            f"There is only one seed of {join_names(arms)}, so a lucky run cannot be told from an effect."
        )
        return [Blocker("one_seed", reason, fix)]
    if arms := [arm for arm, count in seeds.items() if count < MIN_SEEDS]:
        reason = f"There are only two seeds of {join_names(arms)}. Two lucky runs can look like a real gain."
        return [Blocker("few_seeds", reason, fix)]
    return []


def control_and_checkpoint_blockers(controls: int, checkpoints: int) -> list[Blocker]:
    """Blockers for having no control, or too few checkpoints. Both are known before anything has run."""
    blockers = []
    if not controls:
        fix = "Add an outcome that the training should not affect."
        blockers.append(Blocker("no_control", "There is no negative control.", fix))
    if checkpoints < MIN_CHECKPOINTS:
        reason = f"With {pluralize(checkpoints, 'checkpoint')} there is no trajectory to judge."
        fix = f"Evaluate at least {MIN_CHECKPOINTS} checkpoints, step 0 among them."
        blockers.append(Blocker("few_checkpoints", reason, fix))
    return blockers


def no_placebo_blocker(why: str, fix: str = "Add an arm with a shuffled or random reward.") -> Blocker:
    """The blocker for having no working placebo. ``why`` is the clause that ends its reason."""
    return Blocker("no_placebo", f"There is no working placebo: {why}.", fix)


def missing_results_blockers(gaps: Sequence[str], fix: str) -> list[Blocker]:
    """A blocker if any results are missing. ``gaps`` has a clause for each thing that is missing."""
    if not gaps:
        return []
    listed = "; ".join(gaps[:_MAX_GAPS_NAMED])
    if len(gaps) > _MAX_GAPS_NAMED:
        listed += f"; and {len(gaps) - _MAX_GAPS_NAMED} more"
    return [Blocker("missing", f"Results are missing: {listed}.", fix)]
