"""Trains one run or all the arms of a seed, from step 0 or from the last save."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack

from shamrun.engine.core import (
    Progress,
    RunId,
    digest,
    file_lock,
    next_numbered_folder,
    remove_partial_files,
    utc_now,
)
from shamrun.engine.model import adapters
from shamrun.engine.study import (
    BASE_WEIGHTS_HASH,
    Invariants,
    JobSetup,
    RunAttempt,
    RunRecord,
    Segment,
    Study,
    current_attempt,
    layout,
    run_folder,
    run_key,
    set_aside,
    setup_differences,
    stale_attempts,
    undo_set_aside,
)
from shamrun.engine.training.loop import train_together
from shamrun.engine.training.order import prompt_order
from shamrun.engine.training.probe import take_training_probe
from shamrun.engine.training.recorder import STARTING_WEIGHTS, RunRecorder, save_planned_checkpoint
from shamrun.engine.training.resume import ResumeState, read_resume_state
from shamrun.engine.training.setup import TrainingSetup
from shamrun.engine.training.trainer import SharedPromptTrainer

_LOG = logging.getLogger(__name__)


def train_runs(study: Study, runs: Sequence[RunId], progress: Progress, pause_at: int | None = None) -> bool:
    """Train runs that share one seed and their settings. Return whether any was unfinished.

    At the step ``pause_at`` they are saved, and ``Preempted`` is raised.
    """
    with ExitStack() as locks:
        for run in sorted(runs):
            locks.enter_context(file_lock(run_folder(study.path, run) / layout.LOCK_FILE, progress))
        attempts = {run: current_attempt(study.path, study.pinned, run) for run in runs}
        unfinished = [run for run, attempt in attempts.items() if not (attempt and attempt.record.finished)]
        if unfinished:
            _train_unfinished(study, unfinished, progress, pause_at)
        return bool(unfinished)


def _train_unfinished(study: Study, runs: list[RunId], progress: Progress, pause_at: int | None) -> None:
    """Load the model, take the probe, make a trainer for each run, and train them all."""
    arm_study = study.for_arm(runs[0].arm)
    training = arm_study.protocol.training
    seed = runs[0].seed
    with TrainingSetup(arm_study, seed, len(runs), progress) as setup:
        order = prompt_order(setup.items, training.steps * training.prompts_per_step, seed)
        start_invariants = {
            STARTING_WEIGHTS: adapters.hash_tensors(adapters.weights_of(setup.trainable_model)),
            "prompt order": digest(order),
        }
        probe = take_training_probe(arm_study, setup, run_folder(study.path, runs[0]))
        setup.pretrained.require_unchanged()
        recorders: dict[SharedPromptTrainer, RunRecorder] = {}
        for run in runs:
            earlier = _choose_attempt(study, run, JobSetup(setup.invariants | start_invariants, probe))
            if earlier and earlier.record.finished:
                continue
            attempt, resume_state = _resume_or_begin(study, run, earlier, start_invariants)
            step = resume_state.step if resume_state else 0
            attempt.record.segments.append(
                Segment(started=utc_now(), from_step=step, invariants=setup.invariants, probe=probe)
            )
            attempt.save()
            remove_partial_files(attempt.path)
            reward_function = setup.make_reward_function(run.arm)
            if resume_state:
                # The last job may have stopped after it saved the state and before it saved the checkpoint.
                save_planned_checkpoint(attempt, setup.trainable_model, resume_state.weights, step)
                reward_function.total_faulty = sum(step_log.faulty for step_log in resume_state.log)
            if attempt.record.finished:
                continue
            recorder = RunRecorder(
                study=study,
                pretrained=setup.pretrained,
                attempt=attempt,
                resume_state=resume_state,
                reward_function=reward_function,
                progress=progress,
                pause_at=pause_at,
            )
            tracking = {"report_to": list(training.report_to), "run_name": f"{study.path.name}/{run}"}
            trainer = setup.make_trainer(order, reward_function, recorder, attempt.path, **tracking)
            recorders[trainer] = recorder
        train_together(
            list(recorders), setup.engine, progress, lambda trainer: recorders[trainer].end_as_diverged()
        )


def _choose_attempt(study: Study, run: RunId, environment: JobSetup) -> RunAttempt | None:
    """Choose the attempt to continue: the one with most steps among those made in this job's environment.

    An attempt that had been set aside is restored if it is chosen.
    """
    current = _set_aside_until_one_matches(study, run, environment)
    candidates = [current] if current else []
    for attempt in stale_attempts(study.path, study.pinned, run):
        if not any(setup_differences(setup, environment) for setup in attempt.setups):
            candidates.append(attempt)
    best = max(candidates, key=lambda attempt: len(attempt.log()), default=None)
    if best and best is not current:
        _LOG.info(f"An earlier attempt at {run} matches this environment, so it is used again.")
        if current:
            set_aside(current.path, "an earlier attempt was further", until_it_matches=True)
        undo_set_aside(best.path)
    return best


def _set_aside_until_one_matches(study: Study, run: RunId, environment: JobSetup) -> RunAttempt | None:
    """Set aside unfinished attempts from other environments, and return the attempt that is then current.

    Such an attempt can continue if its environment comes back.
    """
    while True:
        current = current_attempt(study.path, study.pinned, run)
        if current is None or current.record.finished:
            return current
        changes = [change for setup in current.setups for change in setup_differences(setup, environment)]
        if not changes:
            return current
        reason = f"{changes[0].name} was {changes[0].first[:48]} and is now {changes[0].second[:48]}"
        _LOG.warning(f"{run} cannot continue from its last save, since {reason}.")
        set_aside(current.path, reason, until_it_matches=True)


def _resume_or_begin(
    study: Study, run: RunId, earlier: RunAttempt | None, start_invariants: Invariants
) -> tuple[RunAttempt, ResumeState | None]:
    """Return the earlier attempt with its saved state, or a new attempt if that one cannot be resumed."""
    if earlier:
        resume_state = read_resume_state(earlier.resume_path)
        saved_step = resume_state.step if resume_state else 0
        last_checkpoint_step = max(earlier.record.weights)
        if saved_step >= earlier.record.trained_steps.get(last_checkpoint_step, last_checkpoint_step):
            return earlier, resume_state
        set_aside(earlier.path, "its optimizer state was lost or damaged, so it could not be resumed")
    record = RunRecord(
        arm=run.arm,
        seed=run.seed,
        key=run_key(study.pinned, run),
        checkpoints=list(study.protocol.checkpoints),
        weights={0: BASE_WEIGHTS_HASH},
        start=start_invariants,
        segments=[],
        trained_steps={
            step: own for step, own in study.protocol.trained_steps(run.arm).items() if own != step
        },
    )
    return RunAttempt(next_numbered_folder(run_folder(study.path, run)), record), None
