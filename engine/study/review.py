"""What a ``run`` would do to a study, worked out before anything is written."""

from dataclasses import dataclass

from shamrun.engine.core import UserError, join_names, pluralize
from shamrun.engine.protocol import Proposal, only_fit_memory
from shamrun.engine.study.design import protocol_blockers
from shamrun.engine.study.folder import Study
from shamrun.engine.study.inventory import take_inventory
from shamrun.engine.study.plan import PlannedJob, describe_work, plan_jobs
from shamrun.engine.study.regrading import find_regrading, has_older_grades
from shamrun.engine.verdict import Blocker


@dataclass(frozen=True)
class RunReview:
    proposal: Proposal
    changes: list[str]
    """What would be amended. Empty before the freeze."""
    after_results: bool
    """Whether it would freeze something that results could have swayed."""
    jobs: list[PlannedJob]
    blockers: list[Blocker]
    """Why this design could never be promoted."""
    regraded: int
    """How many evals would be made from stored completions, with no job."""

    @property
    def needs_reason(self) -> bool:
        """Whether it changes more than how the work is fitted into memory."""
        return not only_fit_memory(self.changes, self.proposal.pinned)

    @property
    def work(self) -> str:
        regrading = f", and {pluralize(self.regraded, 'eval')} to regrade from stored completions"
        at_most = "at most " if self.jobs and self.proposal.pinned.protocol.design.stop_early else ""
        return at_most + describe_work(self.jobs) + (regrading if self.regraded else "")

    @property
    def warnings(self) -> list[str]:
        late = ["Results exist, so this marks the verdict as not pre-registered, for good."]
        never = [f"This design can never be promoted. {blocker}" for blocker in self.blockers]
        return (late if self.after_results else []) + never + self.proposal.warnings

    @property
    def summary(self) -> list[str]:
        pinned, protocol = self.proposal.pinned, self.proposal.pinned.protocol
        trained_on = pluralize(len(self.proposal.items[pinned.training_items]), "item")
        seeds = pluralize(len(protocol.seeds), "seed")
        seeds = f"up to {seeds}, until the verdict is final" if protocol.design.stop_early else seeds
        outcomes = (f"{name} ({size:,} items)" for name, size in self.proposal.sizes.items())
        return [
            f"Model     {protocol.model.name} at {pinned.model_revision[:15]}, through {pinned.backend}",
            f"Training  {trained_on} of {protocol.training.task.source}",
            f"Runs      {join_names(protocol.rewards, 9)}, at {seeds}",
            f"Outcomes  {join_names(outcomes, 9)}",
            f"Work      {self.work}",
        ]


def review_run(study: Study, regrade: bool = False) -> RunReview:
    """With ``regrade``, the evals are to be graded again by this release's built-in graders."""
    if regrade and not (study.versions and has_older_grades(take_inventory(study.path, study.pinned))):
        raise UserError("This release's graders gave every stored score, so there is nothing to regrade.")
    proposal = study.propose(regrade)
    code = {file: proposal.code[name] for file, name in proposal.pinned.code.items()}
    regrading = find_regrading(study, proposal.pinned, proposal.outcomes, code)
    return RunReview(
        proposal,
        changes := study.changes(proposal),
        bool(changes or not study.versions) and study.is_late(proposal),
        plan_jobs(regrading.inventory),
        protocol_blockers(proposal.pinned.protocol),
        len(regrading.sources),
    )
