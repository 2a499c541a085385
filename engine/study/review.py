"""What a ``run`` would do to a study, worked out before anything is written."""

from dataclasses import dataclass

from shamrun.engine.protocol.pinning import Proposal
from shamrun.engine.study.design import protocol_blockers
from shamrun.engine.study.folder import Study
from shamrun.engine.study.invariants import Stale, stale
from shamrun.engine.study.inventory import take_inventory
from shamrun.engine.study.plan import Job, amount, plan
from shamrun.engine.study.records import set_aside
from shamrun.engine.tasks.graders import GRADER_HASH
from shamrun.engine.verdict.blockers import Blocker
from shamrun.engine.words import counted, listed


@dataclass(frozen=True)
class Review:
    proposal: Proposal
    changes: list[str]
    """What would be amended. Empty before the freeze."""
    after_results: bool
    """Whether it would freeze something that results could have swayed."""
    jobs: list[Job]
    blockers: list[Blocker]
    """Why this design could never be promoted."""

    @property
    def warnings(self) -> list[str]:
        late = ["Results exist, so this marks the verdict as not pre-registered, for good."]
        return late * self.after_results + [f"This design can never be promoted. {b}" for b in self.blockers]

    @property
    def summary(self) -> list[str]:
        pinned, protocol = self.proposal.pinned, self.proposal.pinned.protocol
        trained_on = counted(len(self.proposal.items[pinned.training_items]), "item")
        outcomes = (f"{name} ({size:,} items)" for name, size in self.proposal.sizes.items())
        return [
            f"Model     {protocol.model.name} at {pinned.model_revision[:15]}, through {pinned.backend}",
            f"Training  {trained_on} of {protocol.training.task.source}",
            f"Runs      {listed(protocol.rewards, 9)}, each at {counted(len(protocol.seeds), 'seed')}",
            f"Outcomes  {listed(outcomes, 9)}",
            f"Work      {amount(self.jobs)}",
        ]


def review(study: Study) -> Review:
    proposal = study.propose()
    return Review(
        proposal,
        changes := study.changes(proposal),
        bool(changes or not study.versions) and study.is_late(proposal),
        plan(take_inventory(study.path, proposal.pinned)),
        protocol_blockers(proposal.pinned.protocol),
    )


def stale_here(study: Study) -> list[Stale]:
    """The runs and evals to redo, if this machine is to finish the study with no mismatch."""
    today = study.pinned.invariants_here() | {"grader": GRADER_HASH}
    today |= study.protocol.decoding.recorded("decoding") | study.protocol.declared
    return stale(take_inventory(study.path, study.pinned), today)


def why_stale(outdated: list[Stale]) -> list[str]:
    return [
        f"{listed(entry.name for entry in outdated if entry.reason == reason)}: {reason}"
        for reason in dict.fromkeys(entry.reason for entry in outdated)
    ]


def redo(outdated: list[Stale]) -> None:
    for entry in outdated:
        set_aside(entry.path, entry.reason)
