"""Runs one job. Importing this imports torch."""

from transformers.utils.logging import disable_progress_bar

from shamrun.engine.evaluation.run import evaluate_baseline, evaluate_run
from shamrun.engine.progress import Progress
from shamrun.engine.study.folder import Study
from shamrun.engine.study.plan import Job
from shamrun.engine.training.run import train


def execute(study: Study, job: Job, progress: Progress) -> None:
    disable_progress_bar()
    if job.run is None:
        evaluate_baseline(study, progress)
    elif job.kind == "train":
        train(study, job.run, progress)
    else:
        evaluate_run(study, job.run, progress)
