"""The functions that the queue calls. Importing this imports torch, so only a job's process does."""

import logging
import os
from pathlib import Path

from transformers.utils.logging import disable_progress_bar

import shamrun.engine.circuits.jobs  # noqa: F401 (so that a warm process is warm for a scrub too)
from shamrun.engine import machine
from shamrun.engine.errors import UserError
from shamrun.engine.evaluation.run import DamagedCheckpointError, evaluate_baseline, evaluate_runs
from shamrun.engine.progress import ENVIRONMENT_LOST, GaveWay, Progress
from shamrun.engine.protocol.task import is_function
from shamrun.engine.queue.client import Queue
from shamrun.engine.study.folder import Study
from shamrun.engine.study.plan import KINDS, runs_in_one_job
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
        _cancel_waiting_jobs(path)
        raise
    except (OSError, UserError):
        Study(Path(path), ()).require_in_place()
        raise


def _cancel_waiting_jobs(path: str) -> None:
    queue = Queue()
    own = [job for job in queue.listing(None).jobs if job.study == path and job.kind in KINDS]
    if waiting := [job.id for job in own if job.state == "queued"]:
        queue.cancel(waiting)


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
    elif (run := RunId(arm, seed)) in study.protocol.run_ids:
        if kind == "train":
            _train(study, run, progress)
        else:
            _evaluate(study, runs_in_one_job(study.pinned, kind, run), progress)


def _train(study: Study, run: RunId, progress: Progress) -> bool:
    """Return whether there was anything left to do."""
    return train(study, runs_in_one_job(study.pinned, "train", run), progress)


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
