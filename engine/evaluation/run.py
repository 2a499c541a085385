"""The jobs that evaluate the baseline, or the checkpoints of some runs, on every outcome."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from shamrun.engine.core import Preempted, Progress, RunId, UserError, locked
from shamrun.engine.evaluation.baselines import identify_environment
from shamrun.engine.grading import OutcomeGrader, Scorer, store_diverged
from shamrun.engine.model import (
    NotFiniteError,
    Sampler,
    adapters,
    ask,
    eval_invariants,
    open_sampler,
    take_probe,
)
from shamrun.engine.protocol import is_function
from shamrun.engine.study import (
    BASE,
    DIVERGED,
    Attempt,
    EvalSlot,
    Setup,
    StoredEval,
    Study,
    current_attempt,
    eval_slot,
    is_planned,
    layout,
    restore,
    set_aside,
    setting_differences,
)

_LOG = logging.getLogger(__name__)
_ALONE = ".evaluate-alone"
"""In a run's folder: a batch with one of its checkpoints gave output that was not finite."""


class DamagedCheckpointError(UserError):
    """The run has been set aside, and must be trained again."""


class _Checkpoint(NamedTuple):
    """A checkpoint that may lack some of its evals."""

    name: str
    attempt: Attempt | None
    """``None`` for the baseline."""
    step: int


_BASELINE = _Checkpoint("the baseline", None, 0)


def evaluate_baseline(study: Study, progress: Progress) -> None:
    _evaluate(study, [_BASELINE], progress)


def evaluate_runs(study: Study, runs: Sequence[RunId], progress: Progress) -> None:
    """Evaluate the checkpoints that have been saved. One model serves them all; its weights are swapped."""
    checkpoints = [
        _Checkpoint(f"{run} step {step}", attempt, step)
        for run in runs
        if (attempt := current_attempt(study.path, study.pinned, run))
        for step in study.protocol.checkpoints[1:]
        if step in attempt.record.weights
    ]
    for each in checkpoints:
        if each.attempt and each.attempt.record.weights[each.step] == DIVERGED:
            for place in _empty_slots(study, each):
                store_diverged(study, place, each.name)
    _evaluate(study, checkpoints, progress)


def _evaluate(study: Study, checkpoints: list[_Checkpoint], progress: Progress) -> None:
    empty = [place for each in checkpoints for place in _empty_slots(study, each)]
    if not empty:
        return
    with open_sampler(study, progress) as sampler, Scorer(study) as scorer:
        progress.report(0, total := sum(bool(_empty_slots(study, each)) for each in checkpoints))
        names = dict.fromkeys(place.outcome for place in empty)
        evaluators = [_OutcomeEvaluator(study, sampler, scorer, name, progress) for name in names]
        for evaluator in evaluators:
            evaluator.prepare([place for place in empty if place.outcome == evaluator.outcome])
        waiting = [each for each in checkpoints if _empty_slots(study, each)]
        progress.report(done := total - len(waiting), total)
        for batch in _batches(waiting, sampler.slots):
            weights = [_weights(each) for each in batch]
            for evaluator in evaluators:
                progress.stop_if_preempted()
                evaluator.evaluate(batch, weights)
            progress.report(done := done + len(batch), total)


class _OutcomeEvaluator:
    """Evaluates checkpoints on one outcome. It is made while the sampler still holds the base model."""

    def __init__(
        self, study: Study, sampler: Sampler, scorer: Scorer, outcome: str, progress: Progress
    ) -> None:
        self._study, self._sampler, self.outcome, self._progress = study, sampler, outcome, progress
        self._items, decoding = study.items(study.pinned.outcome_items[outcome]), study.protocol.decoding
        invariants = eval_invariants(sampler, self._items, decoding)
        self._setup = Setup(invariants, take_probe(sampler, self._items, decoding))
        self._environment = identify_environment(study, sampler, outcome, self._setup)
        self._grader = OutcomeGrader(study, scorer, outcome)

    def prepare(self, empty: list[EvalSlot]) -> None:
        """Take back the evals that were set aside and match, and see that this environment has a baseline."""
        self._progress.stop_if_preempted()
        self._study.require_in_place()
        for place in (eval_slot(self._study.path, self._study.pinned, self.outcome), *empty):
            matching = [*filter(self._matches, place.stale_results())]
            if matching and self._is_empty(place):
                restore(matching[0].path)
        if change := self._grader.grading.change:
            _LOG.warning(f"The grader has changed: {change.description}.")
        # A change in shamrun's own graders is no choice of the user's, so it needs no consent.
        is_builtin = not is_function(self._study.protocol.tasks[self.outcome].grader)
        if is_builtin or (change and not change.is_users):
            self._grader.regrade_others(self._progress)
        self.evaluate([_BASELINE], [None])

    def evaluate(self, checkpoints: list[_Checkpoint], weights: list[adapters.Weights | None]) -> None:
        """Evaluate the checkpoints in one batch. Those with identical weights have one slot, and one eval."""
        study = self._study
        study.require_in_place()  # or locking would make its old folder anew
        wanted: dict[EvalSlot, int] = {}
        for k, each in enumerate(checkpoints):
            if is_planned(study.pinned, self.outcome, each.attempt, each.step):
                wanted.setdefault(
                    eval_slot(study.path, study.pinned, self.outcome, each.attempt, each.step), k
                )
        with ExitStack() as locks:
            for place in sorted(wanted, key=lambda place: place.path):
                locks.enter_context(locked(place.path / layout.LOCK_FILE, self._progress))
            if wanted := {place: k for place, k in wanted.items() if self._is_empty(place)}:
                chosen = {place: checkpoints[k] for place, k in wanted.items()}
                self._ask_and_store(chosen, [weights[k] for k in wanted.values()])

    def _matches(self, result: StoredEval) -> bool:
        has_other_settings = setting_differences(result.record.invariants, self._setup.invariants)
        return result.environment == self._environment and not has_other_settings

    def _is_empty(self, place: EvalSlot) -> bool:
        if place.is_baseline:
            return not any(map(self._matches, place.results()))
        return place.result() is None

    def _ask_and_store(
        self, checkpoints: dict[EvalSlot, _Checkpoint], weights: list[adapters.Weights | None]
    ) -> None:
        began, sampler = time.monotonic(), self._sampler
        try:
            sampler.use(*weights)
            answers = ask(sampler, self._items, self._study.protocol.decoding)
        except NotFiniteError:
            sampler.pretrained.require_unchanged()
            if not any(weights):
                raise
            self._note_not_finite(checkpoints)
            return
        sampler.pretrained.require_unchanged()
        seconds = (time.monotonic() - began) / len(checkpoints)
        for (place, checkpoint), own in zip(checkpoints.items(), answers, strict=True):
            result = self._grader.store(place, own, checkpoint.name, seconds, self._setup, self._environment)
            count = sum(result.record.faults.values())
            faults = f", {count} not graded" if count else ""
            _LOG.info(f"{result.name}: {result.samples(['score'])['score'].mean():.1%}{faults}")

    def _note_not_finite(self, checkpoints: dict[EvalSlot, _Checkpoint]) -> None:
        """A checkpoint has diverged. If there were several, each is next tried alone."""
        for place, each in checkpoints.items():
            if len(checkpoints) == 1:
                _LOG.warning(f"The output of {each.name} is not finite, so it counts as diverged.")
                store_diverged(self._study, place, each.name)
            elif each.attempt:
                (each.attempt.path / _ALONE).touch()
        if self._study.pinned.backend == "vllm":  # the engine does not survive that, so the job starts over
            raise Preempted


def _batches(checkpoints: list[_Checkpoint], size: int) -> Iterator[list[_Checkpoint]]:
    alone = [each for each in checkpoints if each.attempt and (each.attempt.path / _ALONE).exists()]
    together = [each for each in checkpoints if each not in alone]
    yield from (together[start : start + size] for start in range(0, len(together), size))
    yield from ([each] for each in alone)


def _empty_slots(study: Study, checkpoint: _Checkpoint) -> list[EvalSlot]:
    _, attempt, step = checkpoint
    outcomes = (
        outcome for outcome in study.pinned.outcome_items if is_planned(study.pinned, outcome, attempt, step)
    )
    slots = (eval_slot(study.path, study.pinned, outcome, attempt, step) for outcome in outcomes)
    return [place for place in slots if place.result() is None]


def _weights(checkpoint: _Checkpoint) -> adapters.Weights | None:
    """``None`` is the base model."""
    _, attempt, step = checkpoint
    if attempt is None or attempt.record.weights[step] == BASE:
        return None
    if attempt.is_pruned(step):
        raise UserError(
            f"The target lacks an eval of {checkpoint.name}, whose weights were pruned. Undo "
            "the amendment that "
            "asks for it, or run with --redo-stale to train the run again."
        )
    path = attempt.checkpoint_path(step)
    if (weights := adapters.read_checkpoint(path, attempt.record.weights[step])) is not None:
        return weights
    set_aside(attempt.path, f"its checkpoint at step {step} was lost or damaged")
    raise DamagedCheckpointError(f"{path} is missing or damaged, so its run has to be trained again.")
