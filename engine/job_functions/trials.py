"""The jobs of a sweep, which train a trial up to its next checkpoint, and score it there."""

from pathlib import Path

from typing_extensions import override

from shamrun.engine.core import Preempted, Progress
from shamrun.engine.evaluation import evaluate_baseline, evaluate_runs
from shamrun.engine.job_functions.train_and_evaluate import require_environment
from shamrun.engine.study import Trial, current_attempt, open_trial, take_inventory
from shamrun.engine.training import train_runs


class _StepsBetween(Progress):
    """Reports a run's steps as the share that it has done of the way between two checkpoints."""

    def __init__(self, progress: Progress, first: int, last: int) -> None:
        self._progress = progress
        self._first = first
        self._last = last

    @override
    def report(self, done: int, total: int) -> None:
        self._progress.report(max(0, min(done, self._last) - self._first), self._last - self._first)

    @override
    def set_note(self, note: str | None) -> None:
        self._progress.set_note(note)

    @override
    def require_new_process(self) -> None:
        self._progress.require_new_process()

    @override
    def is_preempted(self) -> bool:
        return self._progress.is_preempted()


def train_trial(progress: Progress, path: str, number: int, step: int) -> None:
    """Train a trial until its checkpoint at this step is saved."""
    trial = open_trial(Path(path), number)
    require_environment(trial.study)
    if _is_saved(trial, step):
        return
    previous = max(checkpoint for checkpoint in trial.study.protocol.checkpoints if checkpoint < step)
    try:
        train_runs(trial.study, [trial.run], _StepsBetween(progress, previous, step), pause_at=step)
    except Preempted:
        if not _is_saved(trial, step):
            raise


def evaluate_trial(progress: Progress, path: str, number: int) -> None:
    """Score a trial's saved checkpoints on the validation split."""
    trial = open_trial(Path(path), number)
    study = trial.study
    require_environment(study)
    evaluate_runs(study, [trial.run], progress)
    evaluate_baseline(study, progress)  # still missing only if the run diverged before its first checkpoint
    if take_inventory(study.path, study.pinned).is_complete():
        trial.remove_weights()


def _is_saved(trial: Trial, step: int) -> bool:
    attempt = current_attempt(trial.study.path, trial.study.pinned, trial.run)
    return attempt is not None and step in attempt.record.weights
