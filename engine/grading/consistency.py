"""Checks that the current grader gives the stored scores, by regrading a fixed sample of stored completions.

A grader's scores can change with no change to its source: through a variable, a file, a package or a model
that it calls. So a grader is identified by its behaviour. Evals that were scored with the same behaviour
share a name, ``EvalRecord.grading``.

A grader may also be noisy, as an LLM judge is. To tell a change from noise, the sample is regraded in several
passes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shamrun.engine.core import digest
from shamrun.engine.grading.scorer import EVAL_CALL_SIZE, Scorer
from shamrun.engine.protocol import is_user_function
from shamrun.engine.study import EvalSlot, GraderChange, StoredEval, Study, stored_answers, take_inventory
from shamrun.engine.tasks import PARSED_STATUSES

_CALLS_PER_EVAL = 7
"""The size of one eval's sample, in calls of the grader."""
_ROUNDING_TOLERANCE = 0.01
"""A smaller change in one answer's score is rounding, as in a reward model."""
_HARMLESS_SHARE = 0.005
"""So few changed answers cannot change a verdict, and may be a judge's rare noise."""
_STANDARD_ERRORS = 4
"""By how many standard errors the total score may move through noise."""
_USUAL_PASSES = 3
_MAX_PASSES = 12
_MAX_DOUBTFUL_CHANGES = 3
"""So few changed grades may be a judge's rare noise, which shows only in more than the usual passes."""
_BASELINES = ""
"""Stands in place of an arm's name for the baseline evals."""


class GraderIdentity(NamedTuple):
    """The name of a grader's behaviour, and how it differs from the behaviour that the study began with."""

    name: str
    change: GraderChange | None = None


class _RegradedSample(NamedTuple):
    """Grades with a column per sampled answer. Row 0 is the stored grades, and each later row a new pass."""

    scores: np.ndarray
    is_parsed: np.ndarray


def identify_grader(study: Study, scorer: Scorer, outcome: str) -> GraderIdentity:
    """Identify the current grader of an outcome.

    It gets the name of the stored evals whose scores it reproduces, or a new name if there are none.
    """
    first_change = None
    for name, evals in _representative_evals(study, outcome).items():
        change = detect_grader_change(study, scorer, evals)
        if change is None:
            return GraderIdentity(name, evals[0].record.grader_change)
        first_change = first_change or change
    if first_change is None:
        return GraderIdentity("first")
    return GraderIdentity(digest(first_change.description)[:12], first_change)


def detect_grader_change(
    study: Study, scorer: Scorer, evals: Sequence[StoredEval], calls: int = _CALLS_PER_EVAL
) -> GraderChange | None:
    """Describe how the current grader differs from the stored scores of these evals.

    Returns ``None`` if rounding and its own noise explain the difference.
    ``calls`` is the sample size per eval.
    """
    outcome = evals[0].record.outcome
    samples = {result.name: _regrade_sample(study, scorer, result, calls) for result in evals}
    pooled = _RegradedSample(
        scores=np.hstack([_to_usual_passes(sample.scores) for sample in samples.values()]),
        is_parsed=np.hstack([_to_usual_passes(sample.is_parsed) for sample in samples.values()]),
    )
    for name, sample in (*samples.items(), (f"the evals of {outcome}", pooled)):
        if _differs_beyond_noise(sample):
            scores, changed = sample.scores, _changed_answers(sample)
            # The grader's new name is the hash of this text, so its wording must not change.
            description = (
                f"on {len(changed)} stored answers of {name}, the grader now gives {scores[1:].mean():.1%} "
                f"where it gave {scores[0].mean():.1%}, and {changed.sum()} grades change"
            )
            # shamrun's own code decides what is parsed, also for a grader of the user's.
            parsed_score_changed = (changed & sample.is_parsed.all(axis=0)).any()
            is_users = is_user_function(study.protocol.tasks[outcome].grader) and parsed_score_changed
            return GraderChange(description=description, is_users=bool(is_users))
    return None


def _representative_evals(study: Study, outcome: str) -> dict[str, list[StoredEval]]:
    """For each grader's name, oldest first: a baseline, and the last checkpoint of each arm's newest run.

    Evals that have been regraded since are included, so that a grader is recognized when it is restored.
    """
    inventory = take_inventory(study.path, study.pinned)
    evals_by_arm = {_BASELINES: inventory.all_baselines[outcome]}
    for cell, result in inventory.results.items():
        if cell.outcome == outcome and result not in evals_by_arm[_BASELINES]:
            evals_by_arm.setdefault(cell.run.arm, []).append(result)
    by_grader_and_arm: dict[str, dict[str, StoredEval]] = {}
    for arm, results in evals_by_arm.items():
        for result in results:
            for stored in reversed(EvalSlot.of(result).results()):
                if not stored.record.diverged:
                    by_grader_and_arm.setdefault(stored.grading, {})[arm] = stored
    return {name: list(by_arm.values()) for name, by_arm in by_grader_and_arm.items()}


def _regrade_sample(study: Study, scorer: Scorer, result: StoredEval, calls: int) -> _RegradedSample:
    """Regrade a sample of an eval's answers, in as many passes as are needed.

    The sample consists of complete calls of the grader, as the eval made them, spread evenly over the eval.
    """
    all_rows = result.samples()
    call_of_row = np.arange(len(all_rows)) // EVAL_CALL_SIZE
    sampled_calls = np.linspace(0, call_of_row[-1], calls).round()
    is_sampled = np.isin(call_of_row, sampled_calls) & all_rows["score"].notna().to_numpy()
    rows = all_rows[is_sampled]
    answers = stored_answers(study, result, rows)
    call_starts = np.flatnonzero(np.diff(call_of_row[is_sampled])) + 1
    batches = [
        [answers[index] for index in indices] for indices in np.split(np.arange(len(rows)), call_starts)
    ]

    scores = [rows["score"].to_numpy(float)]
    is_parsed = [rows["status"].isin(PARSED_STATUSES).to_numpy()]
    sample = _RegradedSample(np.array(scores), np.array(is_parsed))
    while _needs_another_pass(sample):
        scorer.reset_fault_limit(10 * len(all_rows))  # a few faults prove nothing, and many stop the job
        grades = [grade for batch in batches for grade in scorer.grades(batch)]
        # An answer with a fault keeps its stored grade.
        is_fault = np.array([grade.status == "fault" for grade in grades], dtype=bool)
        scores.append(np.where(is_fault, scores[0], [grade.score for grade in grades]))
        is_parsed.append(np.where(is_fault, is_parsed[0], [grade.parsed for grade in grades]).astype(bool))
        sample = _RegradedSample(np.array(scores), np.array(is_parsed))
    return sample


def _needs_another_pass(sample: _RegradedSample) -> bool:
    """Whether to regrade again. Passes after the first serve only to tell a change from noise."""
    passes = len(sample.scores) - 1
    if passes == 0:
        return True
    changed_count = int(_changed_answers(sample).sum())
    if passes == 1:
        return changed_count > 0
    if passes < _USUAL_PASSES:
        return True
    is_doubtful = _HARMLESS_SHARE * sample.scores.shape[1] < changed_count <= _MAX_DOUBTFUL_CHANGES
    return passes < _MAX_PASSES and is_doubtful and _count_noisy_answers(sample) == 0


def _to_usual_passes(rows: np.ndarray) -> np.ndarray:
    """The stored row and the usual number of passes. The last pass stands in for any that were not needed."""
    last = len(rows) - 1
    indices = [min(index, last) for index in range(_USUAL_PASSES)]
    return rows[[*indices, last]]


def _count_noisy_answers(sample: _RegradedSample) -> int:
    """Count the answers on which the new passes disagree with each other."""
    return int((np.ptp(sample.scores[1:], axis=0) > _ROUNDING_TOLERANCE).sum())


def _changed_answers(sample: _RegradedSample) -> np.ndarray:
    """For each answer, whether every new pass differs from the stored grade."""
    score_differs = abs(sample.scores[1:] - sample.scores[0]) > _ROUNDING_TOLERANCE
    parsing_differs = sample.is_parsed[1:] != sample.is_parsed[0]
    changed: np.ndarray = (score_differs | parsing_differs).all(axis=0)
    return changed


def _differs_beyond_noise(sample: _RegradedSample) -> bool:
    """Whether too many grades have changed, or the total score has moved too far, for noise to explain it."""
    stored, new = sample.scores[0], sample.scores[1:]
    if len(new) == 1:  # the first pass found no change
        return False
    harmless_count = _HARMLESS_SHARE * len(stored)
    if _changed_answers(sample).sum() > harmless_count + 2 * _count_noisy_answers(sample):
        return True
    total_change = abs((new.mean(axis=0) - stored).sum())
    standard_error = math.sqrt(new.var(axis=0, ddof=1).sum() * (1 + 1 / len(new)))
    return bool(total_change > 2 * harmless_count + _STANDARD_ERRORS * standard_error)
