"""The reasons for which a gain is not promoted, whatever its gates say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from shamrun.engine.words import counted, listed

if TYPE_CHECKING:
    from shamrun.engine.verdict.parsing import FormatGain

Kind = Literal[
    "one_seed",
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


def design_blockers(seeds: Mapping[str, int], controls: int, checkpoints: int) -> list[Blocker]:
    """What is known from the shape of a study, before anything has run."""
    found = []
    if lone := [arm for arm, count in seeds.items() if count < 2]:
        reason = f"There is only one seed of {listed(lone)}, so a lucky run cannot be told from an effect."
        mend = "Run every arm at 3 seeds or more; in a protocol, that is `seeds: [0, 1, 2]`."
        found.append(Blocker("one_seed", reason, mend))
    if not controls:
        mend = "Add an outcome that the training should not affect."
        found.append(Blocker("no_control", "There is no negative control.", mend))
    if checkpoints < FEWEST_CHECKPOINTS:
        reason = f"With {counted(checkpoints, 'checkpoint')} there is no trajectory to judge."
        mend = f"Evaluate at least {FEWEST_CHECKPOINTS} checkpoints, step 0 among them."
        found.append(Blocker("few_checkpoints", reason, mend))
    return found


def no_placebo(why: str, mend: str = "Add an arm with a shuffled or random reward.") -> Blocker:
    return Blocker("no_placebo", f"No placebo trained: {why}.", mend)


def format_blockers(gain: "FormatGain | None", has_format_placebo: bool) -> list[Blocker]:
    if has_format_placebo or not (gain and gain.is_most):
        return []
    reason = f"{gain.share:.0%} of the gain is unparsed answers becoming parsed, and no placebo tests that."
    return [Blocker("format", reason, "Add an arm with `reward: format`.")]


def unlearned_format(gain: "FormatGain | None", leads: "Sequence[FormatGain | None]") -> list[Blocker]:
    """``leads`` are main's over each format placebo. One that never learned the form tests nothing."""
    short = [lead for lead in leads if lead and lead.is_most]
    if not (gain and gain.is_most and leads) or len(short) < len(leads):
        return []
    reason = (
        f"Most of the gain is unparsed answers becoming parsed, and the format placebo did not learn the "
        f"form: {short[0].parsed_before:.0%} of its answers parse, and {short[0].parsed_after:.0%} of main's."
    )
    mend = "Use a prompt or a grader under which the base model's answers parse, or train for longer."
    return [Blocker("format", reason, mend)]


def missing(gaps: Sequence[str], mend: str) -> list[Blocker]:
    more = f"; and {len(gaps) - 4} more" if len(gaps) > 4 else ""
    return [Blocker("missing", f"Results are missing: {'; '.join(gaps[:4])}{more}.", mend)] if gaps else []
