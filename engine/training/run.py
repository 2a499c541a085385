"""The job that trains one run or all the arms of a seed, from step 0 or from the last save."""

from collections.abc import Sequence
from contextlib import ExitStack

from filelock import FileLock

from shamrun.engine.files import digest, next_numbered, now, sweep_drafts
from shamrun.engine.model import adapters
from shamrun.engine.progress import Progress
from shamrun.engine.study.folder import Study
from shamrun.engine.study.records import BASE, Invariants, RunRecord, Sitting, set_aside
from shamrun.engine.study.runs import Attempt, current_attempt, run_folder, run_key
from shamrun.engine.training.loop import train_together
from shamrun.engine.training.order import prompt_order
from shamrun.engine.training.recorder import STARTING_WEIGHTS, Recorder, keep_checkpoint
from shamrun.engine.training.resume import Saved, read_state
from shamrun.engine.training.setup import TrainingSetup
from shamrun.engine.words import RunId


def train(study: Study, runs: Sequence[RunId], progress: Progress) -> bool:
    """Train what is left of these runs, which are of one seed. Return whether there was anything to do."""
    with ExitStack() as locks:
        for run in sorted(runs):
            locks.enter_context(FileLock(run_folder(study.path, run) / ".lock"))
        attempts = {run: current_attempt(study.path, study.pinned, run) for run in runs}
        left = {
            run: attempt for run, attempt in attempts.items() if not (attempt and attempt.record.finished)
        }
        if left:
            _train(study, left, progress)
            study.note_trained()
        return bool(left)


def _train(study: Study, earlier: dict[RunId, Attempt | None], progress: Progress) -> None:
    training, runs = study.protocol.training, list(earlier)
    with TrainingSetup(study, runs[0].seed, len(runs), progress) as setup:
        order = prompt_order(setup.items, training.steps * training.prompts_per_step, runs[0].seed)
        start = {
            STARTING_WEIGHTS: adapters.values_hash(adapters.weights_of(setup.trained)),
            "prompt order": digest(order),
        }
        trainers = []
        for run in runs:
            attempt, saved = _resume_or_begin(study, run, earlier[run], start)
            step = saved.step if saved else 0
            attempt.record.sittings.append(
                Sitting(started=now(), from_step=step, invariants=setup.invariants)
            )
            attempt.save()
            sweep_drafts(attempt.path)
            rewarder = setup.rewarder(run.arm)
            if saved:
                keep_checkpoint(attempt, setup.trained, saved.adapter, step)
                rewarder.faulty = sum(row.faulty for row in saved.log)
            if not attempt.record.finished:
                recorder = Recorder(attempt, saved, rewarder, progress)
                tracking = {"report_to": list(training.report_to), "run_name": f"{study.path.name}/{run}"}
                trainers.append(setup.trainer(order, rewarder, recorder, attempt.path, **tracking))
        train_together(trainers, setup.engine, progress)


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
        sittings=[],
    )
    return Attempt(next_numbered(run_folder(study.path, run)), record), None
