"""The jobs that train a study's runs and evaluate its checkpoints."""

import logging
import os
from pathlib import Path

from transformers.utils.logging import disable_progress_bar

from shamrun.engine.core import ENVIRONMENT_LOST, Progress, RunId, UserError, machine
from shamrun.engine.evaluation import DamagedCheckpointError, evaluate_baseline, evaluate_runs
from shamrun.engine.grading import grade_against_other_keys
from shamrun.engine.jobs import get_executor
from shamrun.engine.protocol import is_function
from shamrun.engine.study import JOB_KINDS, Study, runs_in_one_job, stop_if_final, take_inventory
from shamrun.engine.training import UselessRewardError, train
from shamrun.engine.workflows import require_trained

disable_progress_bar()
machine.libraries()  # fixes the versions on record as those just imported


def run_study_job(progress: Progress, path: str, kind: str, arm: str | None, seed: int) -> None:
    """Do what is left of one job of a study, under the protocol now in force."""
    try:
        _execute(Study.open(Path(path)), progress, kind, arm, seed)
    except UselessRewardError:
        if waiting := _waiting_jobs(path):
            get_executor().cancel(waiting)
        raise
    except (OSError, UserError):
        Study(Path(path), ()).require_in_place()
        raise


def _waiting_jobs(path: str) -> list[int]:
    jobs = get_executor().listing(None).jobs
    return [job.id for job in jobs if job.study == path and job.kind in JOB_KINDS and job.state == "queued"]


def _has_stopped(study: Study) -> bool:
    """Whether a sequential study's verdict is final. If so, its other jobs are taken off the queue."""
    if stopped := stop_if_final(study):
        get_executor().drop(_waiting_jobs(str(study.path)), "not needed, since the verdict is final")
    return stopped


def _require_environment(study: Study) -> None:
    """Only the user's own functions and trackers may depend on variables that the queue does not store."""
    training, tasks = study.protocol.training, study.protocol.tasks.values()
    needs_it = training.calls_functions or training.report_to or any(is_function(t.grader) for t in tasks)
    if needs_it and ENVIRONMENT_LOST in os.environ:
        raise UserError(
            "The environment variables that this job was queued with are gone, probably because the machine "
            "restarted. Set those that your functions read, and then run the study again. No work is lost."
        )


def _execute(study: Study, progress: Progress, kind: str, arm: str | None, seed: int) -> None:
    _require_environment(study)
    if arm is None:
        evaluate_baseline(study, progress)
    elif not _has_stopped(study) and (run := RunId(arm, seed)) in study.protocol.run_ids:
        if kind == "train":
            train(study, _needed_with(study, kind, run), progress)
        else:
            _evaluate(study, _needed_with(study, kind, run), progress)
            grade_against_other_keys(study)
            _has_stopped(study)


def _needed_with(study: Study, kind: str, run: RunId) -> tuple[RunId, ...]:
    """The runs of this one's job that the study needs."""
    needed = take_inventory(study.path, study.pinned).run_ids
    return tuple(each for each in runs_in_one_job(study.pinned, kind, run) if each in needed)


def _evaluate(study: Study, runs: tuple[RunId, ...], progress: Progress) -> None:
    """Evaluate the runs. One that was damaged or set aside after training needs a new training job first."""
    require_trained(study, runs)
    try:
        evaluate_runs(study, runs, progress)
    except DamagedCheckpointError as error:
        logging.getLogger(__name__).warning(error)
        require_trained(study, runs)
        raise
