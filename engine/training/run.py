"""The job that trains one run or all the arms of a seed, from step 0 or from the last save."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack

from shamrun.engine.core import (
    Progress,
    RunId,
    digest,
    locked,
    next_numbered_folder,
    remove_partial_files,
    utc_now,
)
from shamrun.engine.model import adapters
from shamrun.engine.study import (
    BASE,
    Attempt,
    Invariants,
    RunRecord,
    Segment,
    Setup,
    Study,
    current_attempt,
    differences,
    layout,
    restore,
    run_folder,
    run_key,
    set_aside,
    stale_attempts,
)
from shamrun.engine.training.loop import train_together
from shamrun.engine.training.order import prompt_order
from shamrun.engine.training.probe import take_training_probe
from shamrun.engine.training.recorder import STARTING_WEIGHTS, Recorder, keep_checkpoint
from shamrun.engine.training.resume import Saved, read_state
from shamrun.engine.training.setup import TrainingSetup

_LOG = logging.getLogger(__name__)


def train(study: Study, runs: Sequence[RunId], progress: Progress) -> bool:
    """Train what is left of these runs, which are of one seed. Return whether there was anything to do."""
    with ExitStack() as locks:
        for run in sorted(runs):
            locks.enter_context(locked(run_folder(study.path, run) / layout.LOCK_FILE, progress))
        attempts = {run: current_attempt(study.path, study.pinned, run) for run in runs}
        if left := [run for run, attempt in attempts.items() if not (attempt and attempt.record.finished)]:
            _train(study, left, progress)
        return bool(left)


def _train(study: Study, runs: list[RunId], progress: Progress) -> None:
    training = study.protocol.training
    with TrainingSetup(study, runs[0].seed, len(runs), progress) as setup:
        order = prompt_order(setup.items, training.steps * training.prompts_per_step, runs[0].seed)
        start = {
            STARTING_WEIGHTS: adapters.values_hash(adapters.weights_of(setup.trained)),
            "prompt order": digest(order),
        }
        probe = take_training_probe(study, setup, run_folder(study.path, runs[0]))
        setup.pretrained.require_unchanged()
        recorders = {}
        for run in runs:
            earlier = _matching_attempt(study, run, Setup(setup.invariants | start, probe))
            if earlier and earlier.record.finished:
                continue
            attempt, saved = _resume_or_begin(study, run, earlier, start)
            step = saved.step if saved else 0
            attempt.record.segments.append(
                Segment(started=utc_now(), from_step=step, invariants=setup.invariants, probe=probe)
            )
            attempt.save()
            remove_partial_files(attempt.path)
            reward_function = setup.reward_function(run.arm)
            if saved:
                keep_checkpoint(attempt, setup.trained, saved.adapter, step)
                reward_function.faulty = sum(row.faulty for row in saved.log)
            if not attempt.record.finished:
                recorder = Recorder(study, setup.pretrained, attempt, saved, reward_function, progress)
                tracking = {"report_to": list(training.report_to), "run_name": f"{study.path.name}/{run}"}
                recorders[setup.trainer(order, reward_function, recorder, attempt.path, **tracking)] = (
                    recorder
                )
        train_together([*recorders], setup.engine, progress, lambda each: recorders[each].end_as_diverged())


def _matching_attempt(study: Study, run: RunId, today: Setup) -> Attempt | None:
    """The furthest attempt that was made in today's environment, even if it had been set aside.

    An unfinished attempt from another environment is set aside. It goes on if that environment comes back.
    """
    while (current := current_attempt(study.path, study.pinned, run)) and not current.record.finished:
        if not (found := [each for setup in current.setups for each in differences(setup, today)]):
            break
        reason = f"{found[0].name} was {found[0].first[:48]} and is now {found[0].second[:48]}"
        _LOG.warning(f"{run} cannot go on from its last save, since {reason}.")
        set_aside(current.path, reason, until_it_matches=True)
    stale = stale_attempts(study.path, study.pinned, run)
    matching = [each for each in stale if not any(differences(setup, today) for setup in each.setups)]
    best = max([*filter(None, [current]), *matching], key=lambda each: len(each.log()), default=None)
    if best and best is not current:
        _LOG.info(f"An earlier attempt at {run} matches this environment, and counts again.")
        if current:
            set_aside(current.path, "an earlier attempt was further", until_it_matches=True)
        restore(best.path)
    return best


def _resume_or_begin(
    study: Study, run: RunId, earlier: Attempt | None, start: Invariants
) -> tuple[Attempt, Saved | None]:
    if earlier:
        saved = read_state(earlier.resume_path)
        if (saved.step if saved else 0) >= max(earlier.record.weights):
            return earlier, saved
        set_aside(earlier.path, "its optimizer state was lost or damaged, so it could not be resumed")
    record = RunRecord(
        arm=run.arm,
        seed=run.seed,
        key=run_key(study.pinned, run),
        checkpoints=list(study.protocol.checkpoints),
        weights={0: BASE},
        start=start,
        segments=[],
    )
    return Attempt(next_numbered_folder(run_folder(study.path, run)), record), None
