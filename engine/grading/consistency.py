"""Checks that today's grader gives the stored scores, by grading a fixed sample of stored completions again.

A grader's scores can change with no change to its source: through a variable, a file, a package or a model
that it calls. Evals that one grader would score alike share a name, ``EvalRecord.grading``.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shamrun.engine.core import digest
from shamrun.engine.grading.scorer import EVAL_CALL_SIZE, Scorer
from shamrun.engine.protocol import is_function
from shamrun.engine.study import EvalSlot, GraderChange, StoredEval, Study, stored_answers, take_inventory
from shamrun.engine.tasks import PARSED

CALLS_FOR_EACH_EVAL = 7
_ROUNDING = 0.01
"""A smaller change in one answer's score is rounding, as in a reward model."""
_HARMLESS_SHARE = 0.005
"""So few changed answers cannot sway a verdict, and may be a judge's rare noise."""
_STANDARD_ERRORS = 4
_PASSES, _MOST_PASSES, _FEW_CHANGES = 3, 12, 3
"""A few changed grades may be the rare noise of a judge, which only shows in many passes."""


class Grading(NamedTuple):
    """The name of a grader's behaviour, and how it differs from the behaviour that the study began with."""

    name: str
    change: GraderChange | None = None


class _Regraded(NamedTuple):
    """The sampled answers of one eval: a row for the stored grades, and one for each new pass."""

    scores: np.ndarray
    is_parsed: np.ndarray


def identify_grader(study: Study, scorer: Scorer, outcome: str) -> Grading:
    """The name of the stored evals whose scores today's grader repeats, or a new name if there are none."""
    first_change = None
    for name, evals in _samples_by_grading(study, outcome).items():
        if (change := grader_change(study, scorer, evals)) is None:
            return Grading(name, evals[0].record.grader_change)
        first_change = first_change or change
    return Grading(digest(first_change.description)[:12], first_change) if first_change else Grading("first")


def grader_change(
    study: Study, scorer: Scorer, evals: Sequence[StoredEval], calls: int = CALLS_FOR_EACH_EVAL
) -> GraderChange | None:
    """How today's grader differs from the stored scores of these evals, beyond rounding and its own noise."""
    found = {each.name: _regrade_sample(study, scorer, each, calls) for each in evals}
    together = _Regraded(
        *(np.hstack([*map(_with_all_passes, parts)]) for parts in zip(*found.values(), strict=True))
    )
    for name, sample in (*found.items(), (f"the evals of {evals[0].record.outcome}", together)):
        if _differs(sample):
            scores, changed = sample.scores, _changed(sample)
            description = (
                f"on {len(changed)} stored answers of {name}, the grader now gives {scores[1:].mean():.1%} "
                f"where it gave {scores[0].mean():.1%}, and {changed.sum()} grades change"
            )
            # What is parsed is decided by shamrun's own code, also for a grader of the user's.
            in_values = (changed & sample.is_parsed.all(axis=0)).any()
            is_users = is_function(study.protocol.tasks[evals[0].record.outcome].grader) and in_values
            return GraderChange(description=description, is_users=bool(is_users))
    return None


def _samples_by_grading(study: Study, outcome: str) -> dict[str, list[StoredEval]]:
    """For each grading, oldest first: a baseline, and the last checkpoint of the newest run of each arm.

    Evals that have been regraded since are included, so that a grader is known again when it is restored.
    """
    inventory = take_inventory(study.path, study.pinned)
    places = {"": inventory.all_baselines[outcome]}
    for cell, result in inventory.results.items():
        if cell.outcome == outcome and result not in places[""]:
            places.setdefault(cell.run.arm, []).append(result)
    chosen: dict[str, dict[str, StoredEval]] = {}
    for arm, results in places.items():
        for result in results:
            for each in reversed(EvalSlot.of(result).results()):
                if not each.record.diverged:
                    chosen.setdefault(each.grading, {})[arm] = each
    return {name: [*by_arm.values()] for name, by_arm in chosen.items()}


def _regrade_sample(study: Study, scorer: Scorer, result: StoredEval, calls: int) -> _Regraded:
    """The sample consists of whole calls of the grader, as the eval made them, spread evenly over it."""
    samples = result.samples()
    call_of_row = np.arange(len(samples)) // EVAL_CALL_SIZE
    chosen = np.linspace(0, call_of_row[-1], calls).round()
    is_chosen = np.isin(call_of_row, chosen) & samples["score"].notna().to_numpy()
    rows = samples[is_chosen]
    answers = stored_answers(study, result, rows)
    parts = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(call_of_row[is_chosen])) + 1)
    scores, is_parsed = [rows["score"].to_numpy(float)], [rows["status"].isin(PARSED).to_numpy()]
    found = _Regraded(np.array(scores), np.array(is_parsed))
    while _needs_another_pass(found):
        scorer.allow_for(10 * len(samples))  # a few faults prove nothing, and many stop the job
        grades = [grade for part in parts for grade in scorer.grades([answers[k] for k in part])]
        is_fault = np.array([grade.status == "fault" for grade in grades], dtype=bool)
        scores.append(np.where(is_fault, scores[0], [grade.score for grade in grades]))
        is_parsed.append(np.where(is_fault, is_parsed[0], [grade.parsed for grade in grades]).astype(bool))
        found = _Regraded(np.array(scores), np.array(is_parsed))
    return found


def _needs_another_pass(sample: _Regraded) -> bool:
    """Passes after the first only tell a change from the grader's own noise."""
    passes, changed = len(sample.scores) - 1, int(_changed(sample).sum())
    if passes < _PASSES:
        return passes == 0 or changed > 0 or passes > 1
    is_doubtful = _HARMLESS_SHARE * sample.scores.shape[1] < changed <= _FEW_CHANGES
    return passes < _MOST_PASSES and is_doubtful and not _noisy(sample)


def _with_all_passes(rows: np.ndarray) -> np.ndarray:
    """The stored row and the usual number of passes. The last pass stands in for any that were not needed."""
    return rows[[min(k, len(rows) - 1) for k in range(_PASSES)] + [-1]]


def _noisy(sample: _Regraded) -> int:
    """The number of answers on which the new passes disagree."""
    return int((np.ptp(sample.scores[1:], axis=0) > _ROUNDING).sum())


def _changed(sample: _Regraded) -> np.ndarray:
    """The answers whose stored grade no new pass repeats."""
    scores, is_parsed = sample
    changed: np.ndarray = ((abs(scores[1:] - scores[0]) > _ROUNDING) | (is_parsed[1:] != is_parsed[0])).all(
        axis=0
    )
    return changed


def _differs(sample: _Regraded) -> bool:
    stored, new = sample.scores[0], sample.scores[1:]
    if len(new) == 1:
        return False
    harmless, noisy = _HARMLESS_SHARE * len(stored), _noisy(sample)
    if _changed(sample).sum() > harmless + 2 * noisy:
        return True
    standard_error = math.sqrt(new.var(axis=0, ddof=1).sum() * (1 + 1 / len(new)))
    return bool(abs((new.mean(axis=0) - stored).sum()) > 2 * harmless + _STANDARD_ERRORS * standard_error)
