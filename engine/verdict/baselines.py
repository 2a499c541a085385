"""Checks that all arms started from the same scores, for a table in which each run has its own step 0."""

from collections.abc import Iterator

import numpy as np

from shamrun.engine.core import MAIN, TARGET
from shamrun.engine.verdict.blockers import Blocker
from shamrun.engine.verdict.intervals import compare_main
from shamrun.engine.verdict.levels import DESCRIPTIVE_LEVEL
from shamrun.engine.verdict.scores import Scores


def baseline_blockers(scores: Scores) -> Iterator[Blocker]:
    """A blocker for each outcome and placebo whose scores at step 0 differ too much from main's.

    The gap is too large if it exceeds the width of its 90% interval. On the target it is also too large if
    main starts clearly lower, by enough to explain main's lead.
    """
    if MAIN not in scores.seeds:
        return
    for outcome in scores.outcomes.values():
        at_first_step, at_last_step = np.eye(len(outcome.steps))[[0, -1]]
        for placebo in scores.placebos:
            gap = compare_main(outcome, at_first_step, placebo, DESCRIPTIVE_LEVEL)
            lead = compare_main(outcome, at_last_step - at_first_step, placebo, DESCRIPTIVE_LEVEL)
            is_large = abs(gap.estimate) > gap.high - gap.low
            explains_lead = outcome.name == TARGET and gap.high < 0 and 0 < lead.low <= -gap.estimate
            if is_large or explains_lead:
                yield Blocker(
                    "invariant",
                    f"At step 0, before any training, main differs from {placebo} on {outcome.name} "
                    f"by {gap}.",
                    "Score the same starting model in the same way for every run, or give one "
                    "baseline for all.",
                )
