"""Puts a study's missing jobs on the queue, and follows them."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shamrun.engine import hub, machine
from shamrun.engine.errors import UserError
from shamrun.engine.files import digest
from shamrun.engine.protocol.versions import Pinned
from shamrun.engine.queue.client import Queue
from shamrun.engine.queue.jobs import Job, Request
from shamrun.engine.queue.launch import Launch
from shamrun.engine.queue.listing import Listing
from shamrun.engine.study.evals import eval_key
from shamrun.engine.study.folder import Study
from shamrun.engine.study.inventory import take_inventory
from shamrun.engine.study.plan import plan
from shamrun.engine.study.runs import run_key
from shamrun.engine.words import RunId

_JOBS = "shamrun.engine.jobs"
_KINDS = ("train", "eval")


@dataclass(frozen=True)
class Standing:
    """A study's jobs, among all that the queue holds."""

    listing: Listing
    jobs: list[Job]


def submit(queue: Queue, path: Path) -> list[int]:
    """Queue what a frozen study lacks, and return those jobs' ids. Submitting twice adds nothing."""
    planned = time.time()
    study = Study.open(path.resolve())
    pinned, name = study.pinned, str(study.path)
    possible = {_key(name, pinned, kind, run) for kind in _KINDS for run in pinned.protocol.run_ids}
    queue.withdraw(name, _KINDS, {*possible, _key(name, pinned, "eval", None)}, "an amendment outdated it")
    inventory = take_inventory(study.path, pinned)
    if not (jobs := plan(inventory)):
        return []
    # The download happens here, where the user's token is, and not while a job holds the GPU.
    memory = _least_memory(hub.fetch(pinned.protocol.model.name, pinned.model_revision, study.path), pinned)
    requests = [
        Request(
            key=_key(name, pinned, job.kind, job.run),
            kind=job.kind,
            title=str(job),
            function=f"{_JOBS}:execute",
            arguments=job.arguments(study.path),
            study=name,
            needs=(_key(name, pinned, "train", job.run),)
            if job.kind == "eval" and job.run and not inventory.is_trained(job.run)
            else (),
            total=job.units,
            memory=memory,
        )
        for job in jobs
    ]
    return queue.submit(requests, Launch.here(_JOBS), planned)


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
    training = [run, run_key(pinned, run), pinned.protocol.checkpoints] if run else None
    evals = (
        {outcome: eval_key(pinned, outcome) for outcome in pinned.outcome_items} if kind == "eval" else None
    )
    return digest([study, training, evals])


def _least_memory(model: Path, pinned: Pinned) -> int:
    """A floor: the weights, a quarter more, and the CUDA context. Only trying shows the rest."""
    config = json.loads((model / "config.json").read_bytes())
    stored = 4 if (config.get("dtype") or config.get("torch_dtype") or "float32") == "float32" else 2
    loaded = (
        4 if machine.resolve_dtype(pinned.protocol.model.dtype, machine.visible_gpu()) == "float32" else 2
    )
    weights = sum(file.stat().st_size for file in model.glob("*.safetensors")) * loaded / stored
    return int(1.25 * weights + 1.5 * 1024**3)
