"""How much of the gain is unparsed or cut-off answers becoming parsed."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from shamrun.engine.core import MAIN
from shamrun.engine.verdict.blockers import Blocker
from shamrun.engine.verdict.scores import Outcome


@dataclass(frozen=True)
class FormatGain:
    """The part of a gain that came with a change in parsing."""

    parsed_before: float
    parsed_after: float
    points: float
    """As a fraction of all items."""
    share: float | None
    """That part over the whole gain; ``None`` where there is no gain."""

    @property
    def is_most(self) -> bool:
        return self.share is not None and self.share > 0.5


def format_gain(target: Outcome, over: str | None = None) -> FormatGain | None:
    """Split main's gain from step 0 or, with an arm's name, its lead over where that arm ended.

    An item's newly parsed answers count at the accuracy of its parsed answers afterwards, and its newly
    unparsed ones count against, at their accuracy before. With one answer an item, that is unparsed-to-right
    minus right-to-unparsed.
    """
    if MAIN not in target.parsed:
        return None
    score, parsed = target.arms[MAIN][:, [0, -1]], target.parsed[MAIN].copy()
    if over:
        rows = np.arange(len(score)) % len(target.arms[over])
        score[:, 0], parsed[:, 0] = target.arms[over][rows, -1], target.parsed[over][rows, -1]
    accuracy = np.divide(score, parsed, out=np.zeros_like(score), where=parsed > 0)
    change = parsed[:, 1] - parsed[:, 0]
    part = float((change * np.where(change > 0, accuracy[:, 1], accuracy[:, 0])).mean())
    gain = round(float((score[:, 1] - score[:, 0]).mean()), 12)
    return FormatGain(
        float(parsed[:, 0].mean()), float(parsed[:, 1].mean()), part, part / gain if gain > 0 else None
    )


def format_blockers(target: Outcome, format_arms: Collection[str], is_ahead: bool) -> list[Blocker]:
    """A gain that is mostly format needs a placebo that learned the format, and a real lead over that one.

    ``format_arms`` are the placebos that may have. ``is_ahead`` is whether main has clearly beaten them.
    """
    if not ((gain := format_gain(target)) and gain.is_most):
        return []
    cause = f"{min(gain.share or 0, 1):.0%} of the gain is unparsed or cut-off answers becoming parsed"
    if not format_arms:
        return [
            Blocker("format", f"{cause}, and no placebo tests that.", "Add an arm with `reward: format`.")
        ]
    leads = [format_gain(target, arm) for arm in format_arms if arm in target.arms]
    if not is_ahead or any(lead and not lead.is_most for lead in leads):
        return []
    best = max((lead.parsed_before for lead in leads if lead), default=gain.parsed_before)
    reason = (
        f"{cause}, and no placebo learned the format: at most {best:.0%} of a placebo's answers parse, and "
        f"{gain.parsed_after:.0%} of main's."
    )
    fix = (
        "Use a prompt, a token limit or a grader under which the base model's answers parse, or a format "
        "placebo that trains for longer."
    )
    return [Blocker("format", reason, fix)]
