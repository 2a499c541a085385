"""Puts a study's missing jobs on the queue, and follows them."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from shamrun.engine import hub
from shamrun.engine.circuits import plans, queueing
from shamrun.engine.circuits.inquiries import Checkpoint, Mediation, Patching
from shamrun.engine.errors import UserError
from shamrun.engine.files import digest
from shamrun.engine.model import sizing
from shamrun.engine.protocol import backends
from shamrun.engine.protocol.versions import Pinned
from shamrun.engine.queue.client import Queue
from shamrun.engine.queue.jobs import Job, Priority, Request
from shamrun.engine.queue.launch import Launch
from shamrun.engine.queue.listing import Listing
from shamrun.engine.study.evals import eval_key
from shamrun.engine.study.folder import Study
from shamrun.engine.study.inventory import Inventory, take_inventory
from shamrun.engine.study.plan import KINDS, plan, runs_in_one_job
from shamrun.engine.study.runs import run_key
from shamrun.engine.words import JOBS_MODULE, RunId

_PLANNED = "planned"


@dataclass(frozen=True)
class Standing:
    """A study's jobs, among all that the queue holds."""

    listing: Listing
    jobs: list[Job]


def submit(queue: Queue, path: Path) -> list[int]:
    """Queue what a frozen study lacks, and return the ids of the jobs that its verdict needs.

    Evals whose completions are stored are graded here and now, since they need no model and no GPU.
    """
    planned = time.time()
    study = Study.open(path.resolve())
    pinned, name = study.pinned, str(study.path)
    possible = {_key(name, pinned, kind, run) for kind in KINDS for run in pinned.protocol.run_ids}
    queue.withdraw(name, KINDS, {*possible, _key(name, pinned, "eval", None)}, "an amendment outdated it")
    with suppress(OSError):  # a copy that is read-only
        study.migrate_copies()
    if len(study.versions) > 1:
        from shamrun.engine.grading.evals import regrade_amended  # it needs pandas, which is slow to import

        regrade_amended(study)
    with suppress(OSError):
        _finish_without_a_model(study)
    inventory = take_inventory(study.path, pinned)
    ids = _submit_runs(queue, study, inventory, planned)
    _submit_circuits(queue, study, inventory, planned)
    return ids


def _finish_without_a_model(study: Study) -> None:
    """Do what an eval job does last, in case that job was killed or came from an earlier release."""
    if not any((study.path / "runs").glob("*")):
        return
    # These need pandas, which is slow to import.
    from shamrun.engine.grading.other_keys import grade_against_other_keys
    from shamrun.engine.study.sequential import stop_if_final

    stop_if_final(study)
    if not plan(take_inventory(study.path, study.pinned)):
        grade_against_other_keys(study)


def make_ready(study: Study) -> int:
    """Fetch the model here, where the user's token is. Return the GPU memory that its jobs wait for."""
    model, pinned = study.protocol.model, study.pinned
    backends.require_runnable(pinned)
    folder = hub.fetch(model.name, pinned.model_revision, study.home, model.remote_code)
    return sizing.memory_to_start(folder, pinned.dtype_here(), pinned.backend)


def circuits_left(queue: Queue, path: Path) -> int:
    """How many of the analyses that the protocol names are still to run."""
    name = str(path.resolve())
    return sum(
        job.study == name and job.kind.startswith(_PLANNED) and job.is_active
        for job in queue.listing(None).jobs
    )


def _submit_circuits(queue: Queue, study: Study, inventory: Inventory, planned: float) -> None:
    """They run only when nothing else can, so no verdict ever waits for one."""
    name = str(study.path)
    inquiries = [each for each in plans.planned(study) if set(_runs_of(each)) <= set(inventory.run_ids)]
    queue.withdraw(
        name,
        queueing.kinds(_PLANNED),
        [queueing.job_key(inquiry, _PLANNED) for inquiry in inquiries],
        "an amendment outdated it",
    )
    missing = [
        inquiry
        for inquiry in inquiries
        if not (queueing.is_answered(inquiry) or queueing.has_diverged(inquiry))
    ]
    left = {(job.kind, run) for job in plan(inventory) for run in job.runs}

    def needs(inquiry: Patching | Mediation) -> tuple[str, ...]:
        wanted = ((kind, run) for run in _runs_of(inquiry) for kind in KINDS)
        keys = (_key(name, study.pinned, kind, run) for kind, run in wanted if (kind, run) in left)
        return tuple(dict.fromkeys(keys))

    requests = queueing.requests(missing, Priority.SPECULATIVE, _PLANNED)
    if chained := [replace(request, needs=needs(i)) for request, i in zip(requests, missing, strict=True)]:
        queue.submit(chained, Launch.here(JOBS_MODULE), planned)


def _runs_of(inquiry: Patching | Mediation) -> list[RunId]:
    models = [inquiry.model, *([inquiry.placebo] if inquiry.kind == "mediate" else [])]
    return [model.run for model in models if isinstance(model, Checkpoint) and model.step]


def _submit_runs(queue: Queue, study: Study, inventory: Inventory, planned: float) -> list[int]:
    pinned, name = study.pinned, str(study.path)
    if not (jobs := plan(inventory)):
        return []
    memory = make_ready(study)
    if study.protocol.sources:
        from shamrun.engine.grading.marker import freeze_imports

        freeze_imports(study)

    def needs(runs: tuple[RunId, ...]) -> tuple[str, ...]:
        untrained = (run for run in runs if not inventory.is_trained(run))
        return tuple(dict.fromkeys(_key(name, pinned, "train", run) for run in untrained))

    requests = [
        Request(
            key=_key(name, pinned, job.kind, job.runs[0] if job.runs else None),
            kind=job.kind,
            title=str(job),
            function=f"{JOBS_MODULE}:execute",
            arguments=job.arguments(study.path),
            study=name,
            needs=needs(job.runs) if job.kind == "eval" else (),
            total=job.units,
            memory=memory,
        )
        for job in jobs
    ]
    return queue.submit(requests, Launch.here(JOBS_MODULE), planned)


def follow(queue: Queue, path: Path, ids: list[int]) -> Iterator[Standing]:
    """Yield the state of submitted jobs until the study lacks nothing, or none of them can go on."""
    name = str(path.resolve())
    rounds_in_vain = 0
    while ids:
        wanted = set(ids)
        for listing in queue.watch(min(ids)):
            jobs = [job for job in listing.jobs if job.id in wanted and job.study == name]
            yield Standing(listing, jobs)
            if listing.is_over(jobs):
                break
        # Jobs that an amendment has withdrawn have successors, which the next submission finds.
        if (trouble := listing.trouble(jobs)) and (
            listing.mode == "stopped" or not any(j.withdrawn for j in jobs)
        ):
            raise UserError(trouble)
        # The folder has the last word: the queue may have been deleted, or a result damaged meanwhile.
        rounds_in_vain += not trouble and len(jobs) == len(ids)
        if rounds_in_vain > 3:
            raise UserError(
                f"The jobs of {path} end well but leave results missing. See `shamrun queue log`."
            )
        ids = submit(queue, path)


def _key(study: str, pinned: Pinned, kind: str, run: RunId | None) -> str:
    """Changes exactly when an amendment changes what the job would do."""
    runs = runs_in_one_job(pinned, kind, run) if run else ()
    training = [[each, run_key(pinned, each), pinned.protocol.checkpoints] for each in runs]
    outcomes = pinned.outcome_items if kind == "eval" else {}
    evals = {outcome: eval_key(pinned, outcome) for outcome in outcomes} or None
    return digest([study, training, evals])
