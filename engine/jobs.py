"""The functions that the queue calls. Importing this imports torch, so only a job's process does."""

import logging
import os
from pathlib import Path

from transformers.utils.logging import disable_progress_bar

import shamrun.engine.circuits.jobs  # noqa: F401 (so that a warm process is warm for a scrub too)
from shamrun.engine import machine
from shamrun.engine.errors import UserError
from shamrun.engine.evaluation.run import DamagedCheckpointError, evaluate_baseline, evaluate_runs
from shamrun.engine.grading.other_keys import grade_against_other_keys
from shamrun.engine.progress import ENVIRONMENT_LOST, GaveWay, Progress
from shamrun.engine.protocol.task import is_function
from shamrun.engine.queue.client import Queue
from shamrun.engine.study.folder import Study
from shamrun.engine.study.inventory import take_inventory
from shamrun.engine.study.plan import KINDS, runs_in_one_job
from shamrun.engine.study.sequential import stop_if_final
from shamrun.engine.training.reward_check import UselessRewardError
from shamrun.engine.training.run import train
from shamrun.engine.words import RunId

disable_progress_bar()
machine.libraries()  # fixes the versions on record as those just imported


def execute(progress: Progress, path: str, kind: str, arm: str | None, seed: int) -> None:
    """Do what is left of one job of a study, under the protocol now in force."""
    try:
        _execute(Study.open(Path(path)), progress, kind, arm, seed)
    except UselessRewardError:
        if waiting := _waiting_jobs(path):
            Queue().cancel(waiting)
        raise
    except (OSError, UserError):
        Study(Path(path), ()).require_in_place()
        raise


def _waiting_jobs(path: str) -> list[int]:
    jobs = Queue().listing(None).jobs
    return [job.id for job in jobs if job.study == path and job.kind in KINDS and job.state == "queued"]


def _has_stopped(study: Study) -> bool:
    """Whether a sequential study's verdict is final. If so, its other jobs are taken off the queue."""
    if stopped := stop_if_final(study):
        Queue().drop(_waiting_jobs(str(study.path)), "not needed, since the verdict is final")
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
            _train(study, run, progress)
        else:
            _evaluate(study, _needed_with(study, kind, run), progress)
            grade_against_other_keys(study)
            _has_stopped(study)


def _needed_with(study: Study, kind: str, run: RunId) -> tuple[RunId, ...]:
    """The runs of this one's job that the study needs."""
    needed = take_inventory(study.path, study.pinned).run_ids
    return tuple(each for each in runs_in_one_job(study.pinned, kind, run) if each in needed)


def _train(study: Study, run: RunId, progress: Progress) -> bool:
    """Return whether there was anything left to do."""
    return train(study, _needed_with(study, "train", run), progress)


def _evaluate(study: Study, runs: tuple[RunId, ...], progress: Progress) -> None:
    """An eval finds its runs trained, unless one has been damaged or set aside since."""
    # A process has room for one vLLM engine, so the job then starts over in another.
    one_engine = study.pinned.backend == "vllm"
    for run in runs:
        if _train(study, run, progress) and one_engine:
            raise GaveWay
    try:
        evaluate_runs(study, runs, progress)
    except DamagedCheckpointError as error:
        logging.getLogger(__name__).warning(error)
        if one_engine:
            raise GaveWay from None
        train(study, runs, progress)
        evaluate_runs(study, runs, progress)
