"""Starts a study, for the ``run`` command and for the workbench alike.

There are three steps, and the user can be asked between them: review what would be frozen, freeze it, and
queue the jobs.
"""

from dataclasses import dataclass, field
from pathlib import Path

from shamrun.engine.core import UserError
from shamrun.engine.jobs import get_executor
from shamrun.engine.protocol import PinnedProtocol
from shamrun.engine.study import PlannedJob, StaleResult, Study, StudyReview, review_study
from shamrun.engine.workflows.redo import find_stale_results, redo_stale_results
from shamrun.engine.workflows.study_jobs import count_planned_analyses, submit_study


@dataclass(frozen=True)
class StartPreview:
    """What a freeze would do, for the user to read. Two are equal if they ask for the same consent."""

    pinned: PinnedProtocol
    versions: int
    """How many frozen versions the study has now."""
    changes: list[str]
    needs_reason: bool
    """Whether the changes are an amendment, for which the user must give a reason."""
    after_results: bool
    """Whether results already exist, so that the verdict would be marked as not pre-registered."""
    regrades: bool
    """Whether the user asked for this release's graders."""
    work: str = field(compare=False)
    """A description of the jobs that are left to run."""
    diff: str = field(compare=False)
    jobs: list[PlannedJob] = field(compare=False)
    warnings: list[str] = field(compare=False)
    summary: list[str] = field(compare=False)


@dataclass(frozen=True)
class FrozenStudy:
    """A study after its freeze, with the results that would have to be made again."""

    study: Study
    stale: list[StaleResult]


@dataclass(frozen=True)
class QueuedStudy:
    """The jobs that a study has in the queue."""

    job_ids: list[int]
    """The training and eval jobs, which the verdict needs."""
    analyses: int
    """The number of circuit analyses."""
    logout_warning: str | None

    @property
    def job_count(self) -> int:
        """The number of jobs of all kinds."""
        return len(self.job_ids) + self.analyses


class PendingStart:
    """A study that has been reviewed, and is ready to freeze. It holds all the items in memory."""

    def __init__(self, path: Path, regrade: bool = False) -> None:
        self._study = Study.open(path)
        self._review: StudyReview = review_study(self._study, regrade)
        self.preview = StartPreview(
            pinned=self._review.proposal.pinned,
            versions=len(self._study.versions),
            changes=self._review.changes,
            needs_reason=self._review.needs_reason,
            after_results=self._review.after_results,
            regrades=regrade,
            work=self._review.work,
            diff=self._study.diff(self._review.proposal.draft.text),
            jobs=self._review.jobs,
            warnings=self._review.warnings,
            summary=self._review.summary,
        )

    def freeze(self, reason: str | None) -> FrozenStudy:
        """Freeze the protocol, or record its changes as an amendment with this reason."""
        study = self._study.freeze(self._review.proposal, reason)
        return FrozenStudy(study, find_stale_results(study))


def preview_start(path: Path, regrade: bool = False) -> StartPreview:
    """What starting the study would freeze. Nothing is written."""
    return PendingStart(path, regrade).preview


def freeze_if_unchanged(path: Path, agreed: StartPreview, reason: str | None) -> FrozenStudy:
    """Freeze the study after the user has read a preview, unless the study has changed since."""
    pending = PendingStart(path, agreed.regrades)
    if pending.preview != agreed:
        raise UserError("The study changed while you were reading, so nothing was frozen. Try again.")
    return pending.freeze(reason)


def queue_study(path: Path, results_to_redo: list[StaleResult]) -> QueuedStudy:
    """Set these results aside, and queue every job that the frozen study still needs."""
    redo_stale_results(Study.open(path), results_to_redo)
    executor = get_executor()
    job_ids = submit_study(executor, path)
    analyses = count_planned_analyses(executor, path)
    return QueuedStudy(job_ids, analyses, executor.logout_warning() if job_ids or analyses else None)
