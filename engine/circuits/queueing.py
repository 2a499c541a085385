"""Inquiries as jobs."""

from collections.abc import Generator, Sequence
from contextlib import suppress
from pathlib import Path

from shamrun.engine import hub, machine
from shamrun.engine.circuits.inquiries import DivergedError, Inquiry, Model, NotReadyError, Published
from shamrun.engine.errors import UserError
from shamrun.engine.files import digest
from shamrun.engine.model import sizing
from shamrun.engine.queue.awaiting import await_jobs
from shamrun.engine.queue.client import Queue
from shamrun.engine.queue.jobs import Job, Priority, Request
from shamrun.engine.queue.launch import Launch
from shamrun.engine.queue.listing import Listing
from shamrun.engine.words import JOBS_MODULE


def published(name: str) -> Published:
    """Pin a model that the user names, and download it here, where their token is."""
    if (folder := Path(name).expanduser()).is_dir():
        name = str(folder.resolve())
    pinned = hub.pin(name, None, Path.cwd(), None)
    hub.fetch(name, pinned, Path.cwd())
    return Published(name=name, revision=pinned)


def is_answered(inquiry: Inquiry) -> bool:
    with suppress(NotReadyError):
        return inquiry.result() is not None
    return False


def has_diverged(inquiry: Inquiry) -> bool:
    """Whether it is about a checkpoint that its run never reached."""
    try:
        inquiry.key()
    except NotReadyError as error:
        return isinstance(error, DivergedError)
    return False


def kinds(origin: str) -> list[str]:
    """A job's kind says who wanted it, so that each can withdraw its own, and what its pace is like."""
    return [f"{origin} {kind}" for kind in ("patch", "mediate", "scrub")]


def job_key(inquiry: Inquiry, origin: str) -> str:
    """Two that want the same thing each have a job. The second to run finds the result, and ends at once."""
    return digest([origin, inquiry.model_dump(mode="json")])


def requests(inquiries: Sequence[Inquiry], priority: Priority, origin: str) -> list[Request]:
    """For inquiries on one model or study."""
    if not inquiries:
        return []
    base = _base(inquiries[0]).subject()
    machine.usable_gpu()
    memory = sizing.memory_to_start(hub.fetch(base.name, base.revision, base.anchor), "float32")
    return [
        Request(
            key=job_key(inquiry, origin),
            kind=f"{origin} {inquiry.kind}",
            title=title(inquiry),
            function="shamrun.engine.circuits.jobs:execute",
            arguments={"inquiry": inquiry.model_dump_json()},
            study=str(inquiry.model.study) if inquiry.model.study else None,
            priority=priority,
            total=100,
            memory=memory,
        )
        for inquiry in inquiries
    ]


def title(inquiry: Inquiry) -> str:
    return f"{inquiry.kind} {(inquiry.placebo if inquiry.kind == 'mediate' else None) or inquiry.model}"


def await_answers(queue: Queue, inquiries: Sequence[Inquiry]) -> Generator[tuple[Listing, Job], None, None]:
    """Queue what is not yet answered ahead of all else, and yield the job that is next until all are done.

    If the caller stops waiting, the jobs are cancelled. Their finished pieces are kept.
    """
    for inquiry in inquiries:
        inquiry.key()  # refuses what the study does not have
    wanted = requests(
        [inquiry for inquiry in inquiries if not is_answered(inquiry)], Priority.INTERACTIVE, "asked"
    )
    if not wanted:
        return
    yield from await_jobs(queue, wanted, Launch.here(JOBS_MODULE))
    if not all(map(is_answered, inquiries)):
        raise UserError("The study or the queue changed while this ran. Run the command again.")


def _base(inquiry: Inquiry) -> Model:
    if inquiry.kind == "mediate":
        return inquiry.base
    return (
        inquiry.model
        if isinstance(inquiry.model, Published)
        else inquiry.model.model_copy(update={"step": 0})
    )
