"""Starting a study in steps, so that a person can agree to each: preview, freeze, queue."""

from dataclasses import dataclass, field
from pathlib import Path

from shamrun.engine.errors import UserError
from shamrun.engine.protocol.versions import Pinned
from shamrun.engine.queue import logout
from shamrun.engine.queue.client import Queue
from shamrun.engine.redoing import find_stale, redo
from shamrun.engine.study.folder import Study
from shamrun.engine.study.plan import Job
from shamrun.engine.study.review import Review, review
from shamrun.engine.study.staleness import Stale
from shamrun.engine.submission import circuits_left, submit


@dataclass(frozen=True)
class Preview:
    """What a freeze would do. Two are equal if agreeing to one is agreeing to the other."""

    pinned: Pinned
    versions: int
    changes: list[str]
    needs_reason: bool
    after_results: bool
    regrades: bool
    """Whether the user asked for this release's graders."""
    work: str = field(compare=False)
    diff: str = field(compare=False)
    jobs: list[Job] = field(compare=False)
    warnings: list[str] = field(compare=False)
    summary: list[str] = field(compare=False)


def preview(path: Path, regrade: bool = False) -> Preview:
    study = Study.open(path)
    return _preview(study, review(study, regrade), regrade)


def freeze(path: Path, agreed: Preview, reason: str | None) -> list[Stale]:
    """Freeze what was previewed and nothing else. Return the results that would have to be redone."""
    study = Study.open(path)
    found = review(study, agreed.regrades)
    if _preview(study, found, agreed.regrades) != agreed:
        raise UserError("The study changed while you were reading, so nothing was frozen. Try again.")
    return find_stale(study.freeze(found.proposal, reason))


def start(path: Path, outdated: list[Stale]) -> tuple[int, str | None]:
    """Set these results aside, and queue what is missing. Return the number of jobs, and any warning."""
    redo(Study.open(path), outdated)
    queue = Queue()
    jobs = len(submit(queue, path)) + circuits_left(queue, path)
    return jobs, f"{logout.DANGER} {mend}" if jobs and (mend := logout.mend()) else None


def _preview(study: Study, found: Review, regrades: bool) -> Preview:
    return Preview(
        found.proposal.pinned,
        len(study.versions),
        found.changes,
        found.needs_reason,
        found.after_results,
        regrades,
        found.work,
        study.diff(found.proposal.draft.text),
        found.jobs,
        found.warnings,
        found.summary,
    )
