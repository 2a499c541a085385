"""Measures how much of a gain is only format: unparsed or cut-off answers becoming parsed."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from shamrun.engine.core import MAIN
from shamrun.engine.verdict.blockers import Blocker
from shamrun.engine.verdict.scores import Outcome


@dataclass(frozen=True)
class FormatGain:
    """The part of a gain that comes from answers becoming parsed."""

    parsed_before: float
    """The share of answers that the grader could parse, before the gain."""
    parsed_after: float
    points: float
    """The size of that part, as a difference of rates: 0.1 is 10 points."""
    share: float | None
    """That part divided by the total gain. ``None`` if there is no gain."""

    @property
    def is_most_of_gain(self) -> bool:
        """Whether format explains more than half of the gain."""
        return self.share is not None and self.share > 0.5


def format_gain(target: Outcome, over: str | None = None) -> FormatGain | None:
    """The format part of main's gain from step 0, or ``None`` if the answers' statuses are unknown.

    With an arm's name as ``over``, it is the format part of main's lead over that arm's last checkpoint.

    An item's newly parsed answers count at the accuracy of its parsed answers afterwards. Its newly unparsed
    answers count negatively, at their accuracy before. With one answer per item, that is the share that went
    from unparsed to right, minus the share that went from right to unparsed.
    """
    if MAIN not in target.parsed:
        return None
    # Both arrays have the shape (seeds, 2, items), where the second axis is before and after.
    score = target.arms[MAIN][:, [0, -1]]
    parsed = target.parsed[MAIN].copy()
    if over:
        paired_runs = np.arange(len(score)) % len(target.arms[over])  # repeated, if it has fewer than main
        score[:, 0] = target.arms[over][paired_runs, -1]
        parsed[:, 0] = target.parsed[over][paired_runs, -1]
    accuracy = np.divide(score, parsed, out=np.zeros_like(score), where=parsed > 0)
    newly_parsed = parsed[:, 1] - parsed[:, 0]
    format_part = float((newly_parsed * np.where(newly_parsed > 0, accuracy[:, 1], accuracy[:, 0])).mean())
    gain = round(float((score[:, 1] - score[:, 0]).mean()), 12)
    return FormatGain(
        parsed_before=float(parsed[:, 0].mean()),
        parsed_after=float(parsed[:, 1].mean()),
        points=format_part,
        share=format_part / gain if gain > 0 else None,
    )


def format_blockers(target: Outcome, format_arms: Collection[str], is_ahead: bool) -> list[Blocker]:
    """A blocker if the gain is mostly format, unless main has a real lead over a placebo that learned it.

    ``format_arms`` are the placebos that may have learned the format. ``is_ahead`` is whether main has
    clearly beaten them.
    """
    gain = format_gain(target)
    if gain is None or not gain.is_most_of_gain:
        return []
    cause = f"{min(gain.share or 0, 1):.0%} of the gain is unparsed or cut-off answers becoming parsed"
    if not format_arms:
        return [
            Blocker("format", f"{cause}, and no placebo tests that.", "Add an arm with `reward: format`.")
        ]
    leads = [format_gain(target, over=arm) for arm in format_arms if arm in target.arms]
    has_lead_beyond_format = any(lead and not lead.is_most_of_gain for lead in leads)
    if not is_ahead or has_lead_beyond_format:
        return []
    placebo_parsed = max((lead.parsed_before for lead in leads if lead), default=gain.parsed_before)
    reason = (
        f"{cause}, and no placebo learned the format: at most {placebo_parsed:.0%} of a placebo's answers "
        f"parse, and {gain.parsed_after:.0%} of main's."
    )
    fix = (
        "Use a prompt, a token limit or a grader under which the base model's answers parse, or a format "
        "placebo that trains for longer."
    )
    return [Blocker("format", reason, fix)]
