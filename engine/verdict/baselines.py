"""Where runs bring their own step 0, checks that they started from the same place."""

from collections.abc import Iterator

import numpy as np

from shamrun.engine.core import MAIN, TARGET
from shamrun.engine.verdict.blockers import Blocker
from shamrun.engine.verdict.intervals import compare
from shamrun.engine.verdict.levels import DESCRIPTIVE_LEVEL
from shamrun.engine.verdict.scores import Scores


def baseline_blockers(scores: Scores) -> Iterator[Blocker]:
    """A gap blocks if it is twice what noise allows or, on the target, if main's lead hangs on it."""
    for outcome in scores.outcomes.values() if MAIN in scores.seeds else ():
        first, last = np.eye(len(outcome.steps))[[0, -1]]
        for placebo in scores.placebos:
            gap, lead = (compare(outcome, w, placebo, DESCRIPTIVE_LEVEL) for w in (first, last - first))
            is_large = abs(gap.estimate) > gap.high - gap.low
            if is_large or (outcome.name == TARGET and gap.high < 0 < lead.low <= -gap.estimate):
                yield Blocker(
                    "invariant",
                    f"At step 0, before any training, main differs from {placebo} on {outcome.name} "
                    f"by {gap}.",
                    "Score the same starting model in the same way for every run, or give one "
                    "baseline for all.",
                )
