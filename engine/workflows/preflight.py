"""What a preflight finds, and how one is asked for. It leaves the study as it is."""

import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from pydantic import ValidationError

from shamrun.engine.core import UserError, digest, state_folder
from shamrun.engine.jobs import JobSpec, JobStatus, Priority, await_jobs, get_executor
from shamrun.engine.protocol import Proposal
from shamrun.engine.study import (
    PREFLIGHT_RESULT_FILE,
    PREFLIGHT_SCRATCH,
    PreflightResult,
    PreflightScore,
    RunReview,
    Study,
    keep_score,
    layout,
    review_run,
)
from shamrun.engine.tasks import GRADER_HASH
from shamrun.engine.views import PreflightSummary, summarize_preflight
from shamrun.engine.workflows.study_jobs import fetch_model


def preflight_study(
    study: Study, review: RunReview, watch: Callable[[JobStatus], None] = lambda _: None
) -> PreflightSummary:
    """Try the reviewed protocol on the model, and keep the base model's scores for the power analysis."""
    result = _preflight_result(study, review.proposal, watch)
    protocol = review.proposal.pinned.protocol
    for name in protocol.tasks:
        if (task := result.tasks.get(name)) and task.answers:
            keep_score(study.path, protocol, name, PreflightScore(score=task.score, items=task.answers))
    return summarize_preflight(study, review, result)


def preflight_saved_protocol(path: Path) -> PreflightSummary:
    """Review and try the protocol that is saved in a study's folder."""
    study = Study.open(path)
    return preflight_study(study, review_run(study))


def _preflight_result(
    study: Study, proposal: Proposal, watch: Callable[[JobStatus], None] = lambda _: None
) -> PreflightResult:
    """As a job that goes ahead of all others. One that found no problem is not made again."""
    pinned = proposal.pinned
    tried = pinned.model_dump(
        mode="json", exclude={"protocol": {"seeds", "power", "estimand", "decision", "circuits"}}
    )
    key = digest([str(study.path.resolve()), tried, GRADER_HASH, pinned.invariants_here()])
    folder = state_folder() / "trials" / key[:24]
    if (kept := _read(folder)) and not kept.problems:
        return kept
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700, parents=True)
    try:
        trial = Study(folder, (), study.path.resolve()).freeze(proposal)
        spec = JobSpec(
            key=key,
            kind="preflight",
            title="preflight",
            function="shamrun.engine.job_functions.preflight:run_preflight",
            arguments={"path": str(folder), "original": str(trial.home)},
            study=str(trial.home),
            priority=Priority.INTERACTIVE,
            total=len(pinned.outcome_items) + 2,
            memory=fetch_model(trial),
        )
        with closing(await_jobs(get_executor(), [spec])) as states:
            for _, job in states:
                watch(job)
    finally:
        for temporary in (layout.frozen_folder(folder), folder / PREFLIGHT_SCRATCH):
            shutil.rmtree(temporary, ignore_errors=True)
    if (found := _read(folder)) is None:
        raise UserError("The preflight left no result. See `shamrun queue log`.")
    return found


def _read(folder: Path) -> PreflightResult | None:
    with suppress(OSError, ValidationError):
        return PreflightResult.model_validate_json((folder / PREFLIGHT_RESULT_FILE).read_bytes())
    return None
